// Which back end this file is compiled for, and the qualifiers that follow from it.
//
// The build defines one of KILN_BACKEND_CUDA, KILN_BACKEND_HIP and KILN_BACKEND_EMULATOR. A client
// that compiles the generated files itself needs none of them: its GPU compiler says which.
#pragma once

#if !defined(KILN_BACKEND_CUDA) && !defined(KILN_BACKEND_HIP) && !defined(KILN_BACKEND_EMULATOR)
#if defined(__HIP__) || defined(__HIP_PLATFORM_AMD__)
#define KILN_BACKEND_HIP 1
#elif defined(__CUDACC__)
#define KILN_BACKEND_CUDA 1
#endif
#endif

#if defined(__HIP__) || defined(__CUDACC__)
#define KILN_DEVICE __attribute__((device, always_inline)) inline
#define KILN_HOST_DEVICE __attribute__((host, device, always_inline)) inline
// A register array stays in registers only if every loop over it is unrolled.
#define KILN_UNROLL _Pragma("unroll")
#define KILN_NO_UNROLL _Pragma("unroll 1")
#else
#define KILN_DEVICE inline
#define KILN_HOST_DEVICE inline
#define KILN_UNROLL
#define KILN_NO_UNROLL
#endif

// 1 lets the softmax flush probabilities below 2⁻¹²⁶ to zero, which saves instructions on every
// score. CMake's FMHA_FWD_FAST_EXP2 sets it.
#if !defined(CK_TILE_FMHA_FWD_FAST_EXP2)
#define CK_TILE_FMHA_FWD_FAST_EXP2 0
#elif CK_TILE_FMHA_FWD_FAST_EXP2 != 0 && CK_TILE_FMHA_FWD_FAST_EXP2 != 1
#error "CK_TILE_FMHA_FWD_FAST_EXP2 must be 0 or 1"
#endif

// 0 lets a kernel take all the registers that a single block can have.
#if !defined(CK_TILE_USE_LAUNCH_BOUNDS)
#define CK_TILE_USE_LAUNCH_BOUNDS 1
#elif CK_TILE_USE_LAUNCH_BOUNDS != 0 && CK_TILE_USE_LAUNCH_BOUNDS != 1
#error "CK_TILE_USE_LAUNCH_BOUNDS must be 0 or 1"
#endif

// With 0, AMD's kernels check ranges themselves and use plain loads, or stores.
#if !defined(CK_TILE_USE_AMD_BUFFER_LOAD)
#define CK_TILE_USE_AMD_BUFFER_LOAD 1
#elif CK_TILE_USE_AMD_BUFFER_LOAD != 0 && CK_TILE_USE_AMD_BUFFER_LOAD != 1
#error "CK_TILE_USE_AMD_BUFFER_LOAD must be 0 or 1"
#endif
#if !defined(CK_TILE_USE_AMD_BUFFER_STORE)
#define CK_TILE_USE_AMD_BUFFER_STORE 1
#elif CK_TILE_USE_AMD_BUFFER_STORE != 0 && CK_TILE_USE_AMD_BUFFER_STORE != 1
#error "CK_TILE_USE_AMD_BUFFER_STORE must be 0 or 1"
#endif

// How a bf16 output is rounded.
#define CK_TILE_FLOAT_TO_BFLOAT16_STANDARD 0           // To nearest even.
#define CK_TILE_FLOAT_TO_BFLOAT16_TRUNCATE_WITH_NAN 1  // Towards zero.
#define CK_TILE_FLOAT_TO_BFLOAT16_TRUNCATE 2           // Likewise, with no care for NaN.
#define CK_TILE_FLOAT_TO_BFLOAT16_STANDARD_ASM 3       // As 0.
#if !defined(CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT)
#define CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT CK_TILE_FLOAT_TO_BFLOAT16_STANDARD
#elif CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT < 0 || CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT > 3
#error "CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT must be 0, 1, 2 or 3"
#endif

// How an 8-bit output is rounded.
#define CK_TILE_FLOAT_TO_FP8_STANDARD 0  // To nearest even.
#define CK_TILE_FLOAT_TO_FP8_STOCHASTIC 1
#if !defined(CK_TILE_FLOAT_TO_FP8_DEFAULT)
#define CK_TILE_FLOAT_TO_FP8_DEFAULT CK_TILE_FLOAT_TO_FP8_STANDARD
#elif CK_TILE_FLOAT_TO_FP8_DEFAULT < 0 || CK_TILE_FLOAT_TO_FP8_DEFAULT > 1
#error "CK_TILE_FLOAT_TO_FP8_DEFAULT must be 0 or 1"
#endif

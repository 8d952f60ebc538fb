// Composable Kernel's configuration macros. Any of them may be predefined; docs/configuration.md
// says what each does. Those that Kiln's kernels read get their defaults in kiln/config.hpp.
#pragma once

#include "kiln/config.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are upstream's.
#if !defined(__gfx94__) && \
    (defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__))
#define __gfx94__ 1
#endif
#if !defined(__gfx9__) && (defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx94__))
#define __gfx9__ 1
#endif
#if !defined(__gfx103__) &&                                                  \
    (defined(__gfx1030__) || defined(__gfx1031__) || defined(__gfx1032__) || \
     defined(__gfx1033__) || defined(__gfx1034__) || defined(__gfx1035__) || \
     defined(__gfx1036__) || defined(__gfx10_3_generic__))
#define __gfx103__ 1
#endif
#if !defined(__gfx11__) && defined(__GFX11__)
#define __gfx11__ 1
#endif
#if !defined(__gfx12__) && defined(__GFX12__)
#define __gfx12__ 1
#endif
// NOLINTEND(bugprone-reserved-identifier)

#if defined(__HIP__) && !defined(CK_TILE_DONT_USE_HIP_RUNTIME_HEADERS)
#include <hip/hip_runtime.h>
// HIP 5's header does not compile with a clang that is new enough for Kiln.
#if HIP_VERSION_MAJOR >= 6
#include <hip/hip_fp16.h>
#endif
#endif

// As attributes, the qualifiers and the bounds need no runtime header.
#if defined(__HIP__) || defined(__CUDACC__)
#define KILN_SPACE(...) __attribute__((__VA_ARGS__))
#else
#define KILN_SPACE(...)
#endif

#if !defined(CK_TILE_HOST)
#define CK_TILE_HOST KILN_SPACE(host) inline
#endif
#if !defined(CK_TILE_DEVICE)
#define CK_TILE_DEVICE KILN_SPACE(device) inline
#endif
#if !defined(CK_TILE_HOST_DEVICE)
#define CK_TILE_HOST_DEVICE KILN_SPACE(host, device) inline
#endif
#if !defined(CK_TILE_DEVICE_EXTERN)
#define CK_TILE_DEVICE_EXTERN KILN_SPACE(device)
#endif
#if !defined(CK_TILE_HOST_DEVICE_EXTERN)
#define CK_TILE_HOST_DEVICE_EXTERN KILN_SPACE(host, device)
#endif

#if !defined(CK_TILE_MAX_THREAD_PER_BLOCK)
#define CK_TILE_MAX_THREAD_PER_BLOCK 256
#elif CK_TILE_MAX_THREAD_PER_BLOCK < 1 || CK_TILE_MAX_THREAD_PER_BLOCK > 1024
#error "CK_TILE_MAX_THREAD_PER_BLOCK must be from 1 to 1024"
#endif
#if !defined(CK_TILE_MIN_BLOCK_PER_CU)
#define CK_TILE_MIN_BLOCK_PER_CU 2
#elif CK_TILE_MIN_BLOCK_PER_CU < 1
#error "CK_TILE_MIN_BLOCK_PER_CU must be at least 1"
#endif

// Those two, for a kernel with no bounds of its own: __global__ void CK_TILE_LAUNCH_BOUNDS f().
#if CK_TILE_USE_LAUNCH_BOUNDS && defined(__HIP__)
#define CK_TILE_LAUNCH_BOUNDS                                                  \
  __attribute__((amdgpu_flat_work_group_size(1, CK_TILE_MAX_THREAD_PER_BLOCK), \
                 amdgpu_waves_per_eu(CK_TILE_MIN_BLOCK_PER_CU)))
#elif CK_TILE_USE_LAUNCH_BOUNDS && defined(__CUDACC__)
#define CK_TILE_LAUNCH_BOUNDS \
  __launch_bounds__(CK_TILE_MAX_THREAD_PER_BLOCK, CK_TILE_MIN_BLOCK_PER_CU)
#else
#define CK_TILE_LAUNCH_BOUNDS
#endif

#if !defined(CK_TILE_TIME_KERNEL)
#define CK_TILE_TIME_KERNEL 1
#elif CK_TILE_TIME_KERNEL != 0 && CK_TILE_TIME_KERNEL != 1
#error "CK_TILE_TIME_KERNEL must be 0 or 1"
#endif

#if !defined(CK_TILE_DEBUG_LOG)
#define CK_TILE_DEBUG_LOG 0
#elif CK_TILE_DEBUG_LOG != 0 && CK_TILE_DEBUG_LOG != 1
#error "CK_TILE_DEBUG_LOG must be 0 or 1"
#endif

// The emulator plays several chips in one file, and so has no single default for these two.
#if !defined(CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT)
#if defined(__gfx9__)
#define CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT 1
#elif !defined(KILN_BACKEND_EMULATOR)
#define CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT 0
#endif
#elif CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT != 0 && CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT != 1
#error "CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT must be 0 or 1"
#endif

#if !defined(CK_TILE_BUFFER_RESOURCE_3RD_DWORD) && !defined(KILN_BACKEND_EMULATOR)
#if defined(__GFX9__)
#define CK_TILE_BUFFER_RESOURCE_3RD_DWORD 0x00020000
#elif defined(__gfx1250__)
#define CK_TILE_BUFFER_RESOURCE_3RD_DWORD 0
#elif defined(__gfx11__) || defined(__gfx12__)
#define CK_TILE_BUFFER_RESOURCE_3RD_DWORD 0x31004000
#elif defined(__gfx103__)
#define CK_TILE_BUFFER_RESOURCE_3RD_DWORD 0x31014000
#else
#define CK_TILE_BUFFER_RESOURCE_3RD_DWORD 0xffffffff  // Host code only parses it.
#endif
#endif

#define CK_TILE_ATTENTION_LOGITS_SOFT_CAP_TANH 0
#define CK_TILE_ATTENTION_LOGITS_SOFT_CAP_SOFTSIGN 1
#if !defined(CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT)
#define CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT CK_TILE_ATTENTION_LOGITS_SOFT_CAP_TANH
#elif CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT != 0 && \
    CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT != 1
#error "CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT must be 0 (tanh) or 1 (softsign)"
#endif

#if !defined(CK_TILE_ATTENTION_USE_SOFTSIGN_ASM)
#define CK_TILE_ATTENTION_USE_SOFTSIGN_ASM 0
#elif CK_TILE_ATTENTION_USE_SOFTSIGN_ASM != 0 && CK_TILE_ATTENTION_USE_SOFTSIGN_ASM != 1
#error "CK_TILE_ATTENTION_USE_SOFTSIGN_ASM must be 0 or 1"
#endif

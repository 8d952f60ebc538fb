// Arithmetic on one float for device code that has no target's type, such as a variant's hooks. It
// is that of whichever chip is being compiled for, and needs no device library.
#pragma once

#include "kiln/config.hpp"

#if defined(__CUDACC__)
#include "kiln/arch/sm80/wave.hpp"
#endif

namespace kiln::arch {

// Serves as the Arch of tile/functions.hpp.
#if defined(__CUDACC__)
using Scalar = NvidiaWave;
#else
struct Scalar {
  KILN_DEVICE static float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#if defined(__HIP__)
  KILN_DEVICE static float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
  KILN_DEVICE static float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
#else
  KILN_DEVICE static float exp2(float x) { return __builtin_exp2f(x); }
  KILN_DEVICE static float reciprocal(float x) { return 1.F / x; }
#endif
};
#endif

// The same, but on gfx90a and gfx942 softsign_of() is a set sequence of instructions.
struct PinnedScalar : Scalar {
#if defined(__gfx90a__) || defined(__gfx942__)
  // The compiler does not see the hazards inside. So x must not be an MFMA's result, and a
  // multiplication lies between the reciprocal and its use.
  KILN_DEVICE static float softsign(float x, float gain) {
    float result;
    float divisor;
    asm("v_add_f32_e64 %1, |%3|, 1.0\n\t"
        "v_rcp_f32_e32 %1, %1\n\t"
        "v_mul_f32_e32 %0, %2, %3\n\t"
        "v_mul_f32_e32 %0, %0, %1"
        : "=&v"(result), "=&v"(divisor)
        : "v"(gain), "v"(x));
    return result;
  }
#endif
};

}  // namespace kiln::arch

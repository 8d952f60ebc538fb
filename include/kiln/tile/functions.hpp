// Functions of one float, from the instructions that a target has.
#pragma once

#include "kiln/numeric/basics.hpp"

namespace kiln {

// To about 20 bits. Near zero the formula with an exponential would cancel, and a series takes
// over.
template <class Arch>
KILN_DEVICE float tanh_of(float x) {
  const float square = x * x;
  const float series = Arch::fma(
      Arch::fma(Arch::fma(square, -17.F / 315, 2.F / 15), square, -1.F / 3) * square, x, x);
  const float formula = Arch::fma(Arch::reciprocal(1.F + Arch::exp2(x * (2 * kLog2E))), -2.F, 1.F);
  return square < 0.0625F ? series : formula;
}

// At least as exact as fp16.
template <class Arch>
KILN_DEVICE float rough_tanh_of(float x) {
  if constexpr (requires { Arch::rough_tanh(x); }) {
    return Arch::rough_tanh(x);
  } else {
    return tanh_of<Arch>(x);
  }
}

// The quotient would give NaN for an infinite x, and 0 once the reciprocal underflows.
template <class Arch>
KILN_DEVICE float softsign_of(float x) {
  const float size = __builtin_fabsf(x);
  return size > 0x1p100F ? __builtin_copysignf(1.F, x) : x * Arch::reciprocal(1.F + size);
}

}  // namespace kiln

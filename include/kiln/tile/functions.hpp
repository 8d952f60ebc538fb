// Functions of each element, from the instructions that a target has.
#pragma once

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/register_tile.hpp"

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

// Each x becomes tanh(factor · x), as exact as rough_tanh_of(). Where the wave's products are all
// small a polynomial does, with a relative error of 2.7e-4, and leaves the unit for special
// functions to the softmax. An instruction for tanh takes a share of the columns while the others
// are checked.
template <class Arch, int kRows, int kColumns>
KILN_DEVICE void rough_tanh_of_tile(AccumulatorTile<Arch, kRows, kColumns>& tile, float factor) {
  constexpr int kFirstChecked = requires { Arch::rough_tanh(factor); } ? kColumns * 3 / 8 : 0;
  float sizes[2]{};
  tile.for_each([&](float& x, int, int column) {
    if (column < kFirstChecked) {
      x = rough_tanh_of<Arch>(x * factor);
    } else {
      sizes[column % 2] = Arch::max(sizes[column % 2], __builtin_fabsf(x));
    }
  });
  // The bounds on the factor keep its fifth power a normal number.
  const float limit = factor >= 0x1p-20F && factor <= 0x1p20F ? 0.75F : -1.F;
  if (Arch::any(Arch::max(sizes[0], sizes[1]) * __builtin_fabsf(factor) > limit)) {
    tile.for_each([&](float& x, int, int column) {
      if (column >= kFirstChecked) x = rough_tanh_of<Arch>(x * factor);
    });
    return;
  }
  const float third = factor * factor * factor;
  const float fifth = third * factor * factor;
  tile.for_each([&](float& x, int, int column) {
    if (column < kFirstChecked) return;
    const float square = x * x;
    x *= Arch::fma(square, Arch::fma(square, 0.09964029F * fifth, -0.32788075F * third), factor);
  });
}

// The quotient would give NaN for an infinite x, and 0 once the reciprocal underflows.
template <class Arch>
KILN_DEVICE float softsign_of(float x) {
  const float size = __builtin_fabsf(x);
  return size > 0x1p100F ? __builtin_copysignf(1.F, x) : x * Arch::reciprocal(1.F + size);
}

}  // namespace kiln

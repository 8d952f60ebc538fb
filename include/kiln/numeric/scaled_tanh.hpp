// gain · tanh(factor · x) as a polynomial, where factor · x is small. Its relative error of 2.7e-4
// is within that of NVIDIA's own tanh, and it leaves the unit for special functions to the softmax.
#pragma once

#include "kiln/config.hpp"

namespace kiln {

struct ScaledTanh {
  static constexpr float kLargestSmall = 0.635F;  // Of the values of tanh that is_small() admits.

  float factor;
  float gain;
  // The polynomial is fifth · x · ((x² + centre)² + rest). In this form no step reads three
  // registers, which beside a matrix product would take longer.
  float fifth;
  float centre;
  float rest;
  float reach;

  KILN_HOST_DEVICE static ScaledTanh of(float factor, float gain) {
    const float square = factor * factor;
    const float first = gain * factor;
    // These bounds keep the coefficients normal numbers.
    const bool ordinary =
        square >= 0x1p-32F && square <= 0x1p32F && first >= 0x1p-50F && first <= 0x1p50F;
    // tanh u ≈ u + kThird · u³ + kFifth · u⁵
    constexpr float kThird = -0.32788075F;
    constexpr float kFifth = 0.09964029F;
    constexpr float kCentre = kThird / kFifth / 2;
    return {factor,
            gain,
            kFifth * first * square * square,
            kCentre / square,
            (1 / kFifth - kCentre * kCentre) / (square * square),
            ordinary ? 0.75F : -1.F};
  }

  KILN_DEVICE bool is_ordinary() const { return reach > 0; }
  KILN_DEVICE bool is_small(float size) const { return size * factor <= reach; }

  // `zero` only makes the first step wait.
  template <class Arch>
  KILN_DEVICE float add_polynomial(float x, float addend, float zero) const {
    const float offset = Arch::fma(x, x, centre + zero);
    return Arch::fma(x * Arch::fma(offset, offset, rest), fifth, addend);
  }
};

}  // namespace kiln

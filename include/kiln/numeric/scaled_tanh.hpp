// gain · tanh(factor · x) as a polynomial, where factor · x is small. Its relative error of 2.7e-4
// is within that of NVIDIA's own tanh, and it leaves the unit for special functions to the softmax.
#pragma once

#include "kiln/config.hpp"

namespace kiln {

struct ScaledTanh {
  static constexpr float kLargestSmall = 0.635F;  // Of the values of tanh that is_small() admits.

  float factor;
  float gain;
  float first;
  float third;
  float fifth;
  float reach;

  KILN_HOST_DEVICE static ScaledTanh of(float factor, float gain) {
    const float square = factor * factor;
    const float first = gain * factor;
    // These bounds keep the coefficients normal numbers.
    const bool ordinary =
        square >= 0x1p-32F && square <= 0x1p32F && first >= 0x1p-50F && first <= 0x1p50F;
    return {factor,
            gain,
            first,
            -0.32788075F * first * square,
            0.09964029F * first * square * square,
            ordinary ? 0.75F : -1.F};
  }

  KILN_DEVICE bool is_ordinary() const { return reach > 0; }
  KILN_DEVICE bool is_small(float size) const { return size * factor <= reach; }

  template <class Arch>
  KILN_DEVICE float add_polynomial(float x, float square, float addend) const {
    return Arch::fma(x, Arch::fma(square, Arch::fma(square, fifth, third), first), addend);
  }
};

}  // namespace kiln

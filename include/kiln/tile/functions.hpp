// Functions of one number, from the instructions that a target has.
#pragma once

#include "kiln/numeric/basics.hpp"

namespace kiln {

template <class Arch, class T>
KILN_DEVICE float float_of(T element) {
  if constexpr (sizeof(T) == 2) {
    return Arch::to_float(element);
  } else {
    return element.to_float();
  }
}

// factor · e^(a − b), for a ≤ b. What the exponent loses in rounding grows with it, and is given
// back here. The power is taken in two halves, so that a subnormal result is not flushed.
template <class Arch>
KILN_DEVICE float times_exp_of_difference(float factor, float a, float b) {
  constexpr float kLn2Rest = -0x1.05c61p-29F;  // ln 2 − kLn2
  const float difference = a - b;
  const float b_taken = a - difference;
  const float lost = (a - (difference + b_taken)) + (b_taken - b);
  const float exponent = Arch::multiply(difference, kLog2E);
  const float rest = Arch::fma(-exponent, kLn2Rest, Arch::fma(-exponent, kLn2, difference) + lost);
  const float root = Arch::exp2(exponent / 2);
  return root == 0.F ? 0.F : Arch::fma(factor, rest, factor) * root * root;
}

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

// gain · x / (1 + |x|), for a positive gain. Where that rounds to ±gain, the product would be a
// unit off, and further out 0 or NaN.
template <class Arch>
KILN_DEVICE float softsign_of(float x, float gain = 1.F) {
  const float size = __builtin_fabsf(x);
  float product;
  if constexpr (requires { Arch::softsign(x, gain); }) {
    product = Arch::softsign(x, gain);
  } else {
    product = gain * x * Arch::reciprocal(1.F + size);
  }
  return size > 0x1p25F ? __builtin_copysignf(gain, x) : product;
}

}  // namespace kiln

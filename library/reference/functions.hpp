// Functions of a double, for the CPU and the GPU alike. Device code has no math library.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::reference {

KILN_HOST_DEVICE double magnitude(double x) { return x < 0 ? -x : x; }

KILN_HOST_DEVICE double power_of_two(int exponent) {
  const std::uint64_t bits = static_cast<std::uint64_t>(exponent + 1023) << 52;
  double result = 0;
  __builtin_memcpy(&result, &bits, sizeof(result));
  return result;
}

// That of the value's leading bit, or the format's least. 1024 for infinity and NaN.
KILN_HOST_DEVICE int exponent_of(Format format, double value) {
  std::uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  const int exponent = static_cast<int>((bits >> 52) & 0x7ffU) - 1023;
  return exponent < format.min_exponent ? format.min_exponent : exponent;
}

// To nearest even, as if the format had no largest value.
KILN_HOST_DEVICE double round_to(Format format, double value) {
  const int exponent = exponent_of(format, value);
  if (exponent == 1024) return value;
  // The last place of `shifter` is the format's, so the addition rounds.
  const double shifter = 1.5 * power_of_two(exponent - format.fraction_bits + 52);
  return (value + shifter) - shifter;
}

// For x ≤ 0, with a relative error near 2⁻⁵³·(1 + |x|).
KILN_HOST_DEVICE double exponential(double x) {
  constexpr double kLn2 = 0.6931471805599453094;
  if (!(x > -700)) return x < 0 ? 0 : x;
  const int halvings = static_cast<int>(0.5 - x * (1 / kLn2));
  const double rest = x + halvings * kLn2;
  double series = 1;
  KILN_UNROLL
  for (int term = 13; term > 0; --term) series = 1 + series * (rest * (1.0 / term));
  return series * power_of_two(-halvings);
}

KILN_HOST_DEVICE double hyperbolic_tangent(double x) {
  // Near zero the quotient cancels, and the series is as good as exact.
  if (magnitude(x) < 0x1p-10) return x * (1 - x * x * (1.0 / 3 - x * x * (2.0 / 15)));
  const double e = exponential(-2 * magnitude(x));
  return (x < 0 ? e - 1 : 1 - e) / (1 + e);
}

}  // namespace kiln::reference

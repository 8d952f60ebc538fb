// Functions of a double, good to some 45 bits. Device code has no math library.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln::float64 {

inline constexpr double kLowest = -0x1.fffffffffffffp1023;

// For x ≤ 0.
KILN_DEVICE double exp(double x) {
  constexpr double kLnOf2 = 0.693147180559945309;
  constexpr double kRounder = 0x1.8p52;  // A sum with it holds the nearest integer in its low bits.
  const double rounded = x * (1 / kLnOf2) + kRounder;
  const double rest = x - (rounded - kRounder) * kLnOf2;
  double coefficient = 1.0 / 39916800;  // 1 / 11!
  double series = coefficient;
  KILN_UNROLL
  for (int power = 11; power > 0; --power) {
    coefficient *= power;
    series = series * rest + coefficient;
  }
  return x < -700 ? 0 : series * bit_cast<double>((bit_cast<std::uint64_t>(rounded) + 1023) << 52);
}

// Near zero the quotient would cancel, and a series takes over.
KILN_DEVICE double tanh(double x) {
  const double square = x * x;
  const double series = x + x * square * (-1.0 / 3 + square * (2.0 / 15 - square * (17.0 / 315)));
  const double small = exp(-2 * __builtin_fabs(x));
  return square < 0x1p-10 ? series : __builtin_copysign((1 - small) / (1 + small), x);
}

}  // namespace kiln::float64

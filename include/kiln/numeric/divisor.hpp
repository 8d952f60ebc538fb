// Division by a number that is fixed for a launch, at the cost of a multiplication and a shift.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"

namespace kiln {

// Granlund and Montgomery's method. It is exact for every dividend from 0 to 2³¹ − 1.
class Divisor {
 public:
  Divisor() = default;
  // From 1 up.
  constexpr explicit Divisor(int value) : value_(value) {
    const auto wide = static_cast<std::uint64_t>(value);
    while (1ULL << shift_ < wide) ++shift_;
    multiplier_ = static_cast<std::uint32_t>((((1ULL << shift_) - wide) << 32) / wide + 1);
  }

  KILN_HOST_DEVICE constexpr int value() const { return value_; }

  KILN_HOST_DEVICE constexpr int quotient(int dividend) const {
    const auto bits = static_cast<std::uint32_t>(dividend);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{bits} * multiplier_ >> 32);
    return static_cast<int>((high + bits) >> shift_);
  }

  // For code that takes either a number or a Divisor. The dividend is still below 2³¹.
  KILN_HOST_DEVICE friend constexpr unsigned operator/(unsigned dividend, const Divisor& divisor) {
    return divisor.quotient(static_cast<int>(dividend));
  }

 private:
  int value_ = 1;
  std::uint32_t multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace kiln

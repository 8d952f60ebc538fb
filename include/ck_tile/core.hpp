// The few names of Composable Kernel's core that its attention and FLATMM clients use.
#pragma once

#include <cstdint>

#include "ck_tile/core/config.hpp"

namespace ck_tile {

using index_t = std::int32_t;

// An MX scale: 2^(data − 127), or NaN for 255.
struct e8m0_t {
  std::uint8_t data;
};

// Rounds up. The divisor is positive.
template <class A, class B>
constexpr auto integer_divide_ceil(A dividend, B divisor) {
  return dividend / divisor + (dividend % divisor > 0 ? 1 : 0);
}

// 64 on every target: clients size their steps through the dropout stream by it, and that stream
// is laid out for 64 lanes whatever the chip.
constexpr index_t get_warp_size() { return 64; }

}  // namespace ck_tile

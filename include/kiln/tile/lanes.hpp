// What a wave's lanes work out together.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln {

// Of a ballot that is not empty. The lowest bit's place is its exponent as a float.
KILN_DEVICE int first_lane(std::uint64_t lanes) {
  return (bit_cast<int>(static_cast<float>(lanes & (0 - lanes))) >> 23) - 127;
}

// Arch::shuffle_xor() for 64 bits.
template <class Arch>
KILN_DEVICE std::int64_t shuffle_wide(std::int64_t value, int mask) {
  const auto halves = bit_cast<Words<2>>(value);
  const std::uint32_t low = Arch::shuffle_xor(halves[0], mask);
  return bit_cast<std::int64_t>(Words<2>{low, Arch::shuffle_xor(halves[1], mask)});
}

// Arch::uniform() for 64 bits.
template <class Arch>
KILN_DEVICE std::int64_t uniform_wide(std::int64_t value) {
  const auto halves = bit_cast<Array<int, 2>>(value);
  return bit_cast<std::int64_t>(Array<int, 2>{Arch::uniform(halves[0]), Arch::uniform(halves[1])});
}

// The sum over each group of kLanes adjacent lanes, for all of them.
template <class Arch, int kLanes>
KILN_DEVICE float sum_of_lanes(float value) {
  KILN_UNROLL
  for (int step = 1; step < kLanes; step *= 2) {
    value += bit_cast<float>(Arch::shuffle_xor(bit_cast<std::uint32_t>(value), step));
  }
  return value;
}

// The largest value of each group of adjacent lanes, for all of them. `lanes` is a power of two.
template <class Arch>
KILN_DEVICE float max_of_lanes(float value, int lanes) {
  for (int step = 1; step < lanes; step *= 2) {
    value = max_of(value, bit_cast<float>(Arch::shuffle_xor(bit_cast<std::uint32_t>(value), step)));
  }
  return value;
}

}  // namespace kiln

// Every input type as 16-bit operands of the matrix instructions, with nothing lost. An 8-bit value
// is one bf16. An fp32 one is the sum of three, which lie in three planes of a tile.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/numeric/elements.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln {

template <class T>
using OperandOf = std::conditional_t<sizeof(T) == 2, T, Bf16>;

template <class T>
inline constexpr int kPlanesOf = sizeof(T) == sizeof(float) ? 3 : 1;

// Two floats that are exact in bf16, the first in the low half.
KILN_DEVICE std::uint32_t pack_exact(float low, float high) {
  return bit_cast<std::uint32_t>(low) >> 16 | (bit_cast<std::uint32_t>(high) & 0xffff0000U);
}

// Largest first. That one is cut, as rounding could overflow. The second is rounded, so that the
// third is small and has no preferred sign.
KILN_DEVICE Array<float, 3> split_in_three(float value) {
  const auto high = bit_cast<float>(bit_cast<std::uint32_t>(value) & 0xffff0000U);
  const float rest = value - high;
  const auto middle = bit_cast<float>((bit_cast<std::uint32_t>(rest) + 0x8000U) & 0xffff0000U);
  return {high, middle, rest - middle};
}

// Two values in the high bytes of a word's halves, as fp16 with the same exponent bits. That keeps
// subnormals, and leaves each too small by 2^(15 − its bias). FNUZ's E5M2 does not fit.
template <class T>
KILN_DEVICE Array<Fp16, 2> as_fp16(std::uint32_t high_bytes) {
  if constexpr (T::kType == DataType::kE4m3) {
    const std::uint32_t magnitudes = high_bytes >> 1 & 0x3f803f80U;
    // Only a NaN's ones carry into the exponent's fifth bit.
    const std::uint32_t nans = (magnitudes + 0x00800080U) & 0x40004000U;
    return bit_cast<Array<Fp16, 2>>((high_bytes & 0x80008000U) | magnitudes | nans);
  } else if constexpr (T::kType == DataType::kE4m3Fnuz) {
    const std::uint32_t magnitudes = high_bytes >> 1 & 0x3f803f80U;
    const std::uint32_t signs = high_bytes & 0x80008000U;
    // A NaN has a sign and no magnitude, so nothing carries into its sign's place.
    const std::uint32_t nans = signs & ~(magnitudes + 0x7fff7fffU);
    return bit_cast<Array<Fp16, 2>>(signs | magnitudes | (nans - (nans >> 6)));
  } else {
    return bit_cast<Array<Fp16, 2>>(high_bytes & 0xff00ff00U);
  }
}

template <class Arch, class T>
KILN_DEVICE Array<float, 4> widen_bytes(std::uint32_t word) {
  if constexpr (requires { Arch::template widen<T>(word); }) {
    return Arch::template widen<T>(word);
  } else if constexpr (T::kType != DataType::kE5m2Fnuz) {
    constexpr float kGain = 1 << (15 - T::kBias);
    const Array<Fp16, 2> even = as_fp16<T>(word << 8);
    const Array<Fp16, 2> odd = as_fp16<T>(word);
    return {Arch::to_float(even[0]) * kGain, Arch::to_float(odd[0]) * kGain,
            Arch::to_float(even[1]) * kGain, Arch::to_float(odd[1]) * kGain};
  } else {
    Array<float, 4> values;
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = T{static_cast<std::uint8_t>(word >> i * 8)}.to_float();
    return values;
  }
}

template <class Arch, class T>
KILN_DEVICE Vector operand_vector(const Piece<T>& piece, [[maybe_unused]] int plane) {
  Vector vector;
  KILN_UNROLL
  for (int word = 0; word < 4; ++word) {
    if constexpr (sizeof(T) == 1) {
      const Array<float, 4> values = widen_bytes<Arch, T>(piece[word / 2]);
      vector[word] = pack_exact(values[word % 2 * 2], values[word % 2 * 2 + 1]);
    } else if constexpr (sizeof(T) == 2) {
      vector[word] = piece[word];
    } else {
      vector[word] = pack_exact(split_in_three(bit_cast<float>(piece[2 * word]))[plane],
                                split_in_three(bit_cast<float>(piece[2 * word + 1]))[plane]);
    }
  }
  return vector;
}

// The planes of a tile in shared memory lie one after another.
template <class Tile>
KILN_DEVICE Tile plane_of(Tile first, int plane) {
  first.base += plane * Tile::kBytes;
  return first;
}

}  // namespace kiln

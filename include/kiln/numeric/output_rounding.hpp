// How results are rounded on their way to memory, as the build chose (config.hpp). Operands inside
// a kernel always round to nearest even.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"
#include "kiln/numeric/elements.hpp"

namespace kiln {

// The values are those of CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT, whose 3 is nearest even too.
enum class Bf16Rounding { kNearestEven = 0, kTruncateKeepingNan = 1, kTruncate = 2 };
// And of CK_TILE_FLOAT_TO_FP8_DEFAULT.
enum class Float8Rounding { kNearestEven = 0, kStochastic = 1 };

inline constexpr auto kBf16Rounding =
    static_cast<Bf16Rounding>(CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT % 3);
inline constexpr auto kFloat8Rounding = static_cast<Float8Rounding>(CK_TILE_FLOAT_TO_FP8_DEFAULT);

template <Bf16Rounding kRounding>
KILN_HOST_DEVICE Bf16 round_to_bf16(float value) {
  if constexpr (kRounding == Bf16Rounding::kNearestEven) return Bf16::from_float(value);
  // A NaN whose payload lies wholly in the low half would be cut to infinity.
  const bool keep_nan =
      kRounding == Bf16Rounding::kTruncateKeepingNan && __builtin_isnan(value) != 0;
  return {static_cast<std::uint16_t>(bit_cast<std::uint32_t>(value) >> 16 | (keep_nan ? 1 : 0))};
}

// Stochastic rounding hashes the value and its `place`, so a call gives the same bytes every time.
template <class T, Float8Rounding kRounding>
KILN_HOST_DEVICE T round_to_float8(float value, std::uint32_t place) {
  if constexpr (kRounding == Float8Rounding::kNearestEven) return T::from_float(value);
  std::uint32_t hash = bit_cast<std::uint32_t>(value) + place * 0x9e3779b9U;
  hash = (hash ^ hash >> 16) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  return T::from_float(value, hash ^ hash >> 16);
}

template <class T>
KILN_HOST_DEVICE T round_output(float value, [[maybe_unused]] std::uint32_t place = 0) {
  if constexpr (sizeof(T) == 1) {
    return round_to_float8<T, kFloat8Rounding>(value, place);
  } else if constexpr (T::kType == DataType::kBf16) {
    return round_to_bf16<kBf16Rounding>(value);
  } else {
    return T::from_float(value);
  }
}

}  // namespace kiln

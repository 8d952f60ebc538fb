// fp16 and bf16 as plain bits, with conversions that round to nearest even. Kernels convert with
// the chip's instructions (arch/); these serve the host, the emulator and chips that have none.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

namespace kiln {

struct Fp16 {
  static constexpr DataType kType = DataType::kFp16;
  std::uint16_t bits;

  KILN_HOST_DEVICE static Fp16 from_float(float value) {
    const auto word = bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7fffffffU;
    std::uint32_t result = 0;
    if (magnitude > 0x7f800000U) {
      result = 0x7e00U;
    } else if (magnitude >= 0x477ff000U) {  // 65520 and above round to infinity.
      result = 0x7c00U;
    } else if (magnitude < 0x38800000U) {
      // Below 2⁻¹⁴ fp16 counts in 2⁻²⁴, which is the last place of 0.5f: the addition rounds.
      result = bit_cast<std::uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      const std::uint32_t rebiased = magnitude - ((127U - 15U) << 23);
      result = (rebiased + 0xfffU + ((rebiased >> 13) & 1U)) >> 13;
    }
    return {static_cast<std::uint16_t>(result | ((word >> 16) & 0x8000U))};
  }

  KILN_HOST_DEVICE float to_float() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    std::uint32_t result = (magnitude << 13) + ((127U - 15U) << 23);
    if (magnitude >= 0x7c00U) result |= 0x7f800000U;
    if (magnitude < 0x400U) {
      result = bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return bit_cast<float>(result | ((bits & 0x8000U) << 16));
  }
};

struct Bf16 {
  static constexpr DataType kType = DataType::kBf16;
  std::uint16_t bits;

  KILN_HOST_DEVICE static Bf16 from_float(float value) {
    const auto word = bit_cast<std::uint32_t>(value);
    // The rounding carry would turn some NaNs into infinity or zero.
    const bool is_nan = __builtin_isnan(value) != 0;
    const std::uint32_t rounded = is_nan ? 0x7fff0000U : word + 0x7fffU + ((word >> 16) & 1U);
    return {static_cast<std::uint16_t>(rounded >> 16)};
  }

  KILN_HOST_DEVICE float to_float() const { return bit_cast<float>(std::uint32_t{bits} << 16); }
};

// Two values in one register, the first in the low half.
template <class T>
KILN_HOST_DEVICE std::uint32_t pack_pair(float low, float high) {
  return T::from_float(low).bits | (std::uint32_t{T::from_float(high).bits} << 16);
}

}  // namespace kiln

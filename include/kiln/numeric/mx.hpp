// The numbers of the MX formats: FP6 and FP4 elements, E8M0 scales, and the rules that set a scale.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/packed_weight.hpp"

namespace kiln {

// A code in the low bits of a byte. Every code is finite, so conversions saturate, even a NaN.
template <DataType kFormat>
struct TinyFloat {
  static constexpr DataType kType = kFormat;
  static constexpr int kFractionBits = kType == DataType::kE2m3 ? 3 : 1;
  static constexpr float kLargest = kType == DataType::kE2m3 ? 7.5F : 6.F;

  std::uint8_t bits;

  // To nearest even.
  KILN_HOST_DEVICE static TinyFloat from_float(float value) {
    const float magnitude = min_of(float{kLargest}, __builtin_fabsf(value));
    // The last place of this number is the step between subnormals, so the addition rounds.
    constexpr float kAnchor = 1 << kDroppedBits;
    const std::uint32_t subnormal =
        bit_cast<std::uint32_t>(magnitude + kAnchor) - bit_cast<std::uint32_t>(float{kAnchor});
    const std::uint32_t rebiased = bit_cast<std::uint32_t>(magnitude) - kRebias;
    const std::uint32_t normal =
        (rebiased + (1U << kDroppedBits) / 2 - 1 + (rebiased >> kDroppedBits & 1U)) >> kDroppedBits;
    const std::uint32_t sign = bit_cast<std::uint32_t>(value) >> 31 << kSignBit;
    return {static_cast<std::uint8_t>(sign | (magnitude < 1.F ? subnormal : normal))};
  }

  KILN_HOST_DEVICE float to_float() const {
    const std::uint32_t code = bits & ((1U << kSignBit) - 1);
    const float magnitude = code < 1U << kFractionBits
                                ? static_cast<float>(code) / (1 << kFractionBits)
                                : bit_cast<float>((code << kDroppedBits) + kRebias);
    return (bits >> kSignBit & 1U) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr int kSignBit = kFractionBits + 2;
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr std::uint32_t kRebias = 126U << 23;
};

using E2m3 = TinyFloat<DataType::kE2m3>;
using E2m1 = TinyFloat<DataType::kE2m1>;

// 2^(bits − 127), or NaN.
struct E8m0 {
  static constexpr std::uint8_t kOne = 127;
  static constexpr std::uint8_t kNan = 255;

  std::uint8_t bits;

  // What a value adds to the search for a scale. As integers, NaN and infinity are the largest.
  KILN_HOST_DEVICE static std::uint32_t magnitude_bits(float value) {
    return bit_cast<std::uint32_t>(value) & 0x7fffffffU;
  }

  // For a block of T, from the greatest of its magnitude_bits(). A block of zeros gets the least
  // scale, and one that is not finite gets NaN.
  template <class T>
  KILN_HOST_DEVICE static E8m0 for_block(std::uint32_t largest, MxScaleRule rule) {
    constexpr std::uint32_t kFraction = 0x7fffffU;
    if (largest >> 23 == kNan) return {kNan};
    const auto limit = bit_cast<std::uint32_t>(float{T::kLargest});
    const bool grows = rule == MxScaleRule::kRoundUp && (largest & kFraction) > (limit & kFraction);
    const int exponent = static_cast<int>(largest >> 23) - static_cast<int>(limit >> 23);
    return {static_cast<std::uint8_t>(max_of(kOne + exponent + (grows ? 1 : 0), 0))};
  }

  // One of the values of the block that for_block() gave this scale. Under NaN they are zeros.
  template <class T>
  KILN_HOST_DEVICE T quantize(float value) const {
    if (bits == kNan) return {};
    return T::from_float(value * bit_cast<float>((2U * kOne - bits) << 23));
  }

  // The least scale is a subnormal float.
  KILN_HOST_DEVICE float to_float() const {
    const bool is_end = bits == 0 || bits == kNan;
    return bit_cast<float>(std::uint32_t{bits} << 23 | (is_end ? 1U << 22 : 0));
  }
};

}  // namespace kiln

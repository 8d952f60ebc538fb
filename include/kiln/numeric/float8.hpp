// The 8-bit formats as plain bits. OCP's and the FNUZ ones are distinct types: the same byte means
// twice as much in the first, and their special values differ.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

namespace kiln {

// Conversions saturate: all that is too large, infinity included, becomes kLargest. NaN stays NaN.
template <DataType kFormat>
struct Float8 {
  static constexpr DataType kType = kFormat;
  // Its one NaN takes the place of −0, and it has no infinity.
  static constexpr bool kFnuz = kType == DataType::kE4m3Fnuz || kType == DataType::kE5m2Fnuz;
  static constexpr int kFractionBits =
      kType == DataType::kE4m3 || kType == DataType::kE4m3Fnuz ? 3 : 2;
  static constexpr int kBias = (64 >> kFractionBits) - (kFnuz ? 0 : 1);
  static constexpr float kLargest = kFractionBits == 2 ? 57344.F : (kFnuz ? 240.F : 448.F);
  static constexpr float kSmallestNormal = 2.F / static_cast<float>(1 << kBias);

  std::uint8_t bits;

  // To nearest even.
  KILN_HOST_DEVICE static Float8 from_float(float value) {
    const float magnitude = saturated(value);
    // The last place of this number is the step between subnormals, so the addition rounds.
    constexpr float kAnchor = kSmallestNormal * (1 << kDroppedBits);
    const std::uint32_t subnormal =
        bit_cast<std::uint32_t>(magnitude + kAnchor) - bit_cast<std::uint32_t>(float{kAnchor});
    const std::uint32_t rebiased = bit_cast<std::uint32_t>(magnitude) - kRebias;
    const std::uint32_t normal =
        (rebiased + kDroppedMask / 2 + (rebiased >> kDroppedBits & 1U)) >> kDroppedBits;
    return with_sign_of(value, magnitude < kSmallestNormal ? subnormal : normal);
  }

  // To either neighbour, with chances that keep the mean if the low bits of `random` are uniform.
  KILN_HOST_DEVICE static Float8 from_float(float value, std::uint32_t random) {
    const float magnitude = saturated(value);
    const std::uint32_t unrounded =
        magnitude < kSmallestNormal
            ? static_cast<std::uint32_t>(magnitude * (0x1p23F / kSmallestNormal))
            : bit_cast<std::uint32_t>(magnitude) - kRebias;
    return with_sign_of(value, (unrounded + (random & kDroppedMask)) >> kDroppedBits);
  }

  KILN_HOST_DEVICE float to_float() const {
    const std::uint32_t code = bits & 0x7fU;
    float magnitude = code < 1U << kFractionBits
                          ? static_cast<float>(code) * (kSmallestNormal / (1 << kFractionBits))
                          : bit_cast<float>((code << kDroppedBits) + kRebias);
    if (kType == DataType::kE5m2 && code == 0x7cU) magnitude = kInfinity;
    if (is_nan()) magnitude = __builtin_nanf("");
    return bit_cast<float>(bit_cast<std::uint32_t>(magnitude) | (bits & 0x80U) << 24);
  }

  KILN_HOST_DEVICE bool is_nan() const {
    if constexpr (kFnuz) return bits == 0x80U;
    return (bits & 0x7fU) > (kType == DataType::kE5m2 ? 0x7cU : 0x7eU);
  }

 private:
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr std::uint32_t kDroppedMask = (1U << kDroppedBits) - 1;
  static constexpr std::uint32_t kRebias = (127U - kBias) << 23;

  KILN_HOST_DEVICE static float saturated(float value) {
    return min_of(float{kLargest}, __builtin_fabsf(value));
  }

  KILN_HOST_DEVICE static Float8 with_sign_of(float value, std::uint32_t code) {
    const std::uint32_t sign = kFnuz && code == 0 ? 0 : bit_cast<std::uint32_t>(value) >> 31 << 7;
    constexpr std::uint32_t kNan = kFnuz ? 0x80U : 0x7fU;
    return {static_cast<std::uint8_t>(__builtin_isnan(value) != 0 ? kNan : code | sign)};
  }
};

using E4m3 = Float8<DataType::kE4m3>;
using E5m2 = Float8<DataType::kE5m2>;
using E4m3Fnuz = Float8<DataType::kE4m3Fnuz>;
using E5m2Fnuz = Float8<DataType::kE5m2Fnuz>;

}  // namespace kiln

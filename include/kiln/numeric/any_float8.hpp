// An 8-bit format that is known only at run time. One run of instructions reads all four.
#pragma once

#include <cstdint>

#include "kiln/numeric/float8.hpp"

namespace kiln {

class AnyFloat8 {
 public:
  KILN_HOST_DEVICE explicit AnyFloat8(DataType type) {
    const bool e4m3 = type == DataType::kE4m3 || type == DataType::kE4m3Fnuz;
    const bool fnuz = type == DataType::kE4m3Fnuz || type == DataType::kE5m2Fnuz;
    const int bias = (e4m3 ? E4m3::kBias : E5m2::kBias) + (fnuz ? 1 : 0);
    shift_ = 23 - (e4m3 ? E4m3::kFractionBits : E5m2::kFractionBits);
    rebias_ = (127U - bias) << 23;
    last_finite_ = fnuz ? 0x7fU : (e4m3 ? 0x7eU : 0x7bU);
    lone_nan_ = fnuz ? 0x80U : 0x100U;
  }

  // As Float8::to_float().
  KILN_HOST_DEVICE float to_float(std::uint32_t byte) const {
    const std::uint32_t code = byte & 0x7fU;
    const auto as_normal = bit_cast<float>((code << shift_) + rebias_);
    // The second is the value of a subnormal, and larger than the first for all others.
    const float magnitude =
        min_of(as_normal, 2 * as_normal - bit_cast<float>(rebias_ + (1U << 23)));
    std::uint32_t bits = bit_cast<std::uint32_t>(magnitude) | (byte & 0x80U) << 24;
    if (code > last_finite_) bits |= 0x7f800000U;
    return bit_cast<float>(byte == lone_nan_ ? 0x7fc00000U : bits);
  }

 private:
  int shift_;
  std::uint32_t rebias_;
  std::uint32_t last_finite_;
  std::uint32_t lone_nan_;
};

}  // namespace kiln

#include "kiln/reference/format.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

namespace kiln::reference {
namespace {

float magnitude_of(Format format, int code) {
  const int one = 1 << format.fraction_bits;
  const int exponent = code / one;
  const int fraction = code % one;
  if (exponent == 0x7fff / one) {
    return fraction == 0 ? std::numeric_limits<float>::infinity()
                         : std::numeric_limits<float>::quiet_NaN();
  }
  const int significand = exponent == 0 ? fraction : one + fraction;
  return std::ldexp(static_cast<float>(significand),
                    format.min_exponent + std::max(exponent - 1, 0) - format.fraction_bits);
}

std::vector<float> tabulate(DataType type) {
  std::vector<float> values(0x10000);
  for (int code = 0; code < 0x8000; ++code) {
    values[code] = magnitude_of(format_of(type), code);
    values[code + 0x8000] = -values[code];
  }
  return values;
}

}  // namespace

Format format_of(DataType type) {
  switch (type) {
    case DataType::kFp16: return {.fraction_bits = 10, .min_exponent = -14};
    case DataType::kBf16: return {.fraction_bits = 7, .min_exponent = -126};
    default: break;
  }
  throw std::invalid_argument("dtype: the reference does not know this data type");
}

std::span<const float> values_of(DataType type) {
  static const std::vector<float> fp16 = tabulate(DataType::kFp16);
  static const std::vector<float> bf16 = tabulate(DataType::kBf16);
  return type == DataType::kFp16 ? fp16 : bf16;
}

double unit_in_last_place(DataType type, double value) {
  const Format format = format_of(type);
  return std::ldexp(1.0, std::max(std::ilogb(value), format.min_exponent) - format.fraction_bits);
}

}  // namespace kiln::reference

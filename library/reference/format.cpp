#include "kiln/reference/format.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <vector>

#include "functions.hpp"

namespace kiln::reference {
namespace {

using FloatLimits = std::numeric_limits<float>;

int sign_bit(DataType type) { return 1 << (bits_of(type) - 1); }

// Past the largest value comes infinity, unless the type has none, and then NaN.
std::vector<float> tabulate(DataType type) {
  const Format format = format_of(type);
  const int one = 1 << format.fraction_bits;
  const int sign = sign_bit(type);
  std::vector<float> values(2 * sign);
  for (int code = 0; code < sign; ++code) {
    const int exponent = code / one;
    const int fraction = code % one;
    const double value =
        std::ldexp(exponent == 0 ? fraction : one + fraction,
                   format.min_exponent + std::max(exponent - 1, 0) - format.fraction_bits);
    const float special = fraction == 0 ? FloatLimits::infinity() : FloatLimits::quiet_NaN();
    values[code] = value <= format.largest ? static_cast<float>(value) : special;
    values[code + sign] = -values[code];
  }
  if (is_fnuz(type)) values[sign] = FloatLimits::quiet_NaN();
  return values;
}

template <DataType kType>
std::span<const float> table() {
  static const std::vector<float> values = tabulate(kType);
  return values;
}

// Codes count up by one unit in the last place, so the code past the largest is infinity's.
int code_of(DataType type, float value) {
  const int sign = sign_bit(type);
  if (std::isnan(value)) return is_fnuz(type) ? sign : sign - 1;
  const Format format = format_of(type);
  const double limit = bytes_of(type) == 1 ? format.largest : power_of_two(2 - format.min_exponent);
  const double size = std::min<double>(std::abs(value), limit);
  const int exponent = exponent_of(format, size);
  const auto units =
      static_cast<int>(round_to(format, size) * power_of_two(format.fraction_bits - exponent));
  const int code = ((exponent - format.min_exponent) << format.fraction_bits) + units;
  return std::signbit(value) && !(is_fnuz(type) && code == 0) ? sign + code : code;
}

}  // namespace

Format format_of(DataType type) {
  switch (type) {
    case DataType::kFp16: return {10, -14, 65504};
    case DataType::kBf16: return {7, -126, 0x1.fep127F};
    case DataType::kFp32: return {23, -126, FloatLimits::max()};
    case DataType::kE4m3: return {3, -6, 448};
    case DataType::kE5m2: return {2, -14, 57344};
    case DataType::kE4m3Fnuz: return {3, -7, 240};
    case DataType::kE5m2Fnuz: return {2, -15, 57344};
    case DataType::kE2m3: return {3, 0, 7.5};
    case DataType::kE2m1: return {1, 0, 6};
  }
  throw std::invalid_argument("dtype: the reference does not know this data type");
}

std::span<const float> values_of(DataType type) {
  switch (type) {
    case DataType::kFp16: return table<DataType::kFp16>();
    case DataType::kBf16: return table<DataType::kBf16>();
    case DataType::kE4m3: return table<DataType::kE4m3>();
    case DataType::kE5m2: return table<DataType::kE5m2>();
    case DataType::kE4m3Fnuz: return table<DataType::kE4m3Fnuz>();
    case DataType::kE5m2Fnuz: return table<DataType::kE5m2Fnuz>();
    case DataType::kE2m3: return table<DataType::kE2m3>();
    case DataType::kE2m1: return table<DataType::kE2m1>();
    case DataType::kFp32: break;
  }
  throw std::invalid_argument("dtype: only types of up to 16 bits have a table of values");
}

float decode(DataType type, const void* element) {
  if (bytes_of(type) == 1) return values_of(type)[*static_cast<const std::uint8_t*>(element)];
  if (bytes_of(type) == 2) {
    std::uint16_t code = 0;
    std::memcpy(&code, element, sizeof(code));
    return values_of(type)[code];
  }
  float value = 0;
  std::memcpy(&value, element, sizeof(value));
  return value;
}

void encode(DataType type, float value, void* element) {
  if (type == DataType::kFp32) {
    std::memcpy(element, &value, sizeof(value));
  } else {
    const int code = code_of(type, value);
    std::memcpy(element, &code, bytes_of(type));  // Every host is little-endian.
  }
}

double unit_in_last_place(DataType type, double value) {
  const Format format = format_of(type);
  return power_of_two(exponent_of(format, value) - format.fraction_bits);
}

}  // namespace kiln::reference

// Arrays and integer helpers for device code, which cannot call the standard library's.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"

namespace kiln {

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLowestFloat = -0x1.fffffep127F;
inline constexpr float kSmallestNormalFloat = 0x1p-126F;
inline constexpr float kLog2E = 1.44269504088896341F;
inline constexpr float kLn2 = 0.693147180559945309F;

template <class T, int kSize>
struct Array {
  T data[kSize];

  KILN_HOST_DEVICE constexpr T& operator[](int index) { return data[index]; }
  KILN_HOST_DEVICE constexpr const T& operator[](int index) const { return data[index]; }
};

// 32-bit registers, whatever they hold.
template <int kCount>
using Words = Array<std::uint32_t, kCount>;

// The widest access of every target: 16 bytes, or eight 16-bit elements.
using Vector = Words<4>;
inline constexpr int kVectorElements = 8;

template <class To, class From>
KILN_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
KILN_HOST_DEVICE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}

template <class T>
KILN_HOST_DEVICE constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}

template <class T>
KILN_HOST_DEVICE constexpr T clamp_to(T value, T low, T high) {
  return min_of(max_of(value, low), high);
}

template <class T>
KILN_HOST_DEVICE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
KILN_HOST_DEVICE constexpr T round_up(T a, T multiple) {
  return ceil_div(a, multiple) * multiple;
}

}  // namespace kiln

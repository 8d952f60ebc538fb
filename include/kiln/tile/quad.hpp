// Four adjacent elements of a row in global memory, and their way to and from floats.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/output_rounding.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

inline constexpr int kQuadElements = 4;
using Quad = Array<float, kQuadElements>;

template <class T>
struct alignas(kQuadElements * sizeof(T)) QuadOf : Array<T, kQuadElements> {
  // Whether one access moves it, in a row that has `columns` from there on.
  KILN_DEVICE static bool is_whole(const T* address, int columns) {
    return columns >= kQuadElements &&
           reinterpret_cast<std::uintptr_t>(address) % sizeof(QuadOf) == 0;
  }
};

// The row has `columns` from there on, `stride` apart. What lies past them reads as zero.
template <class T>
KILN_DEVICE QuadOf<T> load_quad(const T* address, int columns, std::int64_t stride = 1) {
  if (stride == 1 && QuadOf<T>::is_whole(address, columns)) {
    return *reinterpret_cast<const QuadOf<T>*>(address);
  }
  QuadOf<T> quad{};
  KILN_UNROLL
  for (int i = 0; i < kQuadElements; ++i) {
    if (i < columns) quad[i] = address[i * stride];
  }
  return quad;
}

template <class T>
KILN_DEVICE void store_quad(T* address, int columns, const QuadOf<T>& quad,
                            std::int64_t stride = 1) {
  if (stride == 1 && QuadOf<T>::is_whole(address, columns)) {
    *reinterpret_cast<QuadOf<T>*>(address) = quad;
    return;
  }
  KILN_UNROLL
  for (int i = 0; i < kQuadElements; ++i) {
    if (i < columns) address[i * stride] = quad[i];
  }
}

template <class Arch, class T>
KILN_DEVICE Quad widen_quad(const QuadOf<T>& quad) {
  Quad values;
  KILN_UNROLL
  for (int i = 0; i < kQuadElements; ++i) {
    if constexpr (sizeof(T) == 2) {
      values[i] = Arch::to_float(quad[i]);
    } else {
      values[i] = quad[i].to_float();
    }
  }
  return values;
}

// `place` seeds stochastic rounding.
template <class Arch, class T>
KILN_DEVICE QuadOf<T> round_quad(const Quad& values, [[maybe_unused]] std::uint32_t place = 0) {
  if constexpr (sizeof(T) == 2) {
    return bit_cast<QuadOf<T>>(Words<2>{pack_output<Arch, T>(values[0], values[1]),
                                        pack_output<Arch, T>(values[2], values[3])});
  } else if constexpr (kFloat8Rounding == Float8Rounding::kNearestEven &&
                       requires { Arch::template narrow<T>(values); }) {
    return bit_cast<QuadOf<T>>(Arch::template narrow<T>(values));
  } else {
    QuadOf<T> quad;
    KILN_UNROLL
    for (int i = 0; i < kQuadElements; ++i) quad[i] = round_output<T>(values[i], place + i);
    return quad;
  }
}

}  // namespace kiln

// A matrix in global memory.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln {

// With a row stride below this, offsets within a tile of up to 256 rows fit 31 bits.
inline constexpr std::int64_t kMaxVectorStride = 1 << 22;
// So this offset, plus any of those, fails every range check.
inline constexpr std::uint32_t kOutOfRange = 0x80000000U;

// A tile takes what it needs from the top left. What lies outside reads as zero and is not written.
template <class T>
struct GlobalTile {
  T* data;
  std::int64_t row_stride;
  int rows;
  int columns;
  // Rows start at multiples of 16 bytes, are whole vectors, and follow one another at a stride from
  // `columns` up to kMaxVectorStride. Otherwise the tile is moved an element at a time.
  bool vectors;

  KILN_DEVICE GlobalTile from_row(int row) const {
    return {data + row * row_stride, row_stride, rows - row, columns, vectors};
  }

  template <class Other>
  KILN_DEVICE GlobalTile<Other> as() const {
    return {reinterpret_cast<Other*>(data), row_stride, rows, columns, vectors};
  }

  KILN_DEVICE Vector gather(int row, int column) const {
    Vector vector{};
    KILN_UNROLL
    for (int i = 0; i < kVectorElements; ++i) {
      if (row < rows && column + i < columns) {
        vector[i / 2] |= std::uint32_t{data[row * row_stride + column + i].bits} << (i % 2 * 16);
      }
    }
    return vector;
  }

  KILN_DEVICE void scatter(int row, int column, const Vector& vector) const {
    KILN_UNROLL
    for (int i = 0; i < kVectorElements; ++i) {
      if (row < rows && column + i < columns) {
        data[row * row_stride + column + i].bits =
            static_cast<std::uint16_t>(vector[i / 2] >> (i % 2 * 16));
      }
    }
  }
};

}  // namespace kiln

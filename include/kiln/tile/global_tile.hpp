// A matrix in global memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/numeric/basics.hpp"

namespace kiln {

// With a row stride below this, offsets within a tile of up to 256 rows fit 31 bits.
inline constexpr std::int64_t kMaxVectorStride = 1 << 22;
// So this offset, plus any of those, fails every range check.
inline constexpr std::uint32_t kOutOfRange = 0x80000000U;

// Eight adjacent elements of a row, which is what a lane moves at a time.
template <class T>
using Piece = Words<kVectorElements * sizeof(T) / sizeof(std::uint32_t)>;

// AMD's instructions add a lane's 32-bit offset in bytes to a base that the wave shares, for free.
template <class T, class Offset>
KILN_DEVICE T& element_at(T* base, Offset offset) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return *reinterpret_cast<T*>(reinterpret_cast<Byte*>(base) + offset);
}

// A tile takes what it needs from the top left. What lies outside reads as zero and is not written.
template <class T>
struct GlobalTile {
  T* data;
  std::int64_t row_stride;
  int rows;
  int columns;
  // Rows are whole pieces, each aligned to its size or to 16 bytes, and follow one another at a
  // stride from `columns` up to kMaxVectorStride. Otherwise the tile is moved an element at a time.
  bool vectors;
  std::int64_t column_stride = 1;  // Only a tile that is gathered may have another.

  KILN_DEVICE GlobalTile from_row(int row) const {
    return {data + row * row_stride, row_stride, rows - row, columns, vectors, column_stride};
  }

  // The same for reading that row alone, which a PagedSource offers too.
  KILN_DEVICE GlobalTile line(int row) const { return from_row(row); }

  KILN_DEVICE GlobalTile from_column(int column) const {
    return {
        data + column * column_stride, row_stride, rows, columns - column, vectors, column_stride};
  }

  template <class Other>
  KILN_DEVICE GlobalTile<Other> as() const {
    return {reinterpret_cast<Other*>(data), row_stride, rows, columns, vectors};
  }

  // If the tile has `vectors`.
  KILN_DEVICE Piece<T> load(int row, int column) const {
    struct alignas(min_of(sizeof(Piece<T>), sizeof(Vector))) Aligned : Piece<T> {};
    Aligned piece{};
    if (row < rows && column < columns) {
      piece =
          *reinterpret_cast<const Aligned*>(data + (row * static_cast<int>(row_stride) + column));
    }
    return piece;
  }

  KILN_DEVICE Piece<T> gather(int row, int column) const {
    constexpr int kPerWord = sizeof(std::uint32_t) / sizeof(T);
    Piece<T> piece{};
    KILN_UNROLL
    for (int i = 0; i < kVectorElements; ++i) {
      if (row < rows && column + i < columns) {
        const std::uint32_t bits = data[row * row_stride + (column + i) * column_stride].bits;
        piece[i / kPerWord] |= bits << (i % kPerWord * 32 / kPerWord);
      }
    }
    return piece;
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

// A GlobalTile whose rows, if it is paged(), are found in two steps: table_entries(), then
// row_at().
template <class Source>
concept PagedSource = requires { Source::kAlwaysPaged; };

}  // namespace kiln

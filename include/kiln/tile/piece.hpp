// A piece of a row in global memory, as floats.
#pragma once

#include <cstdint>

#include "kiln/tile/functions.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln {

using PieceValues = Array<float, kVectorElements>;

template <class T>
inline constexpr int kPieceAlignment = min_of(sizeof(Piece<T>), sizeof(Vector));

// Any row that starts at `data` and has `columns`.
template <class T>
KILN_DEVICE GlobalTile<T> row_at(T* data, int columns) {
  const bool vectors = reinterpret_cast<std::uintptr_t>(data) % kPieceAlignment<T> == 0 &&
                       columns % kVectorElements == 0;
  return {data, 0, 1, columns, vectors};
}

template <class Arch, class T>
KILN_DEVICE PieceValues values_of(const Piece<T>& piece) {
  const auto elements = bit_cast<Array<T, kVectorElements>>(piece);
  PieceValues values;
  KILN_UNROLL
  for (int i = 0; i < kVectorElements; ++i) values[i] = float_of<Arch>(elements[i]);
  return values;
}

// To the tile's first row. What lies past its end is dropped.
template <class T>
KILN_DEVICE void store_piece(const GlobalTile<T>& row, int column, const Piece<T>& piece) {
  struct alignas(kPieceAlignment<T>) Aligned : Piece<T> {};
  if (column >= row.columns) return;
  if (row.vectors) {
    *reinterpret_cast<Aligned*>(row.data + column) = Aligned{piece};
    return;
  }
  const auto elements = bit_cast<Array<T, kVectorElements>>(piece);
  KILN_UNROLL
  for (int i = 0; i < kVectorElements; ++i) {
    if (column + i < row.columns) row.data[column + i] = elements[i];
  }
}

}  // namespace kiln

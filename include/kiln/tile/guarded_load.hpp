// Loads whose range check turns what lies outside a matrix to zero. The matrix is of whole vectors.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln {

// The range that holds the matrix's first rows, as many of them as there are: none or more.
template <class T>
KILN_DEVICE std::uint32_t guarded_bytes(const GlobalTile<T>& matrix, int rows) {
  return min_of(matrix.rows, rows) * static_cast<std::uint32_t>(matrix.row_stride * sizeof(T));
}

// Rows past the end lie outside the range by themselves; columns past the end are sent there.
template <class T>
KILN_DEVICE std::uint32_t guarded_offset(const GlobalTile<T>& matrix, int row, int column) {
  const std::uint32_t element = row * static_cast<std::uint32_t>(matrix.row_stride) + column;
  return column < matrix.columns ? element * std::uint32_t{sizeof(T)} : kOutOfRange;
}

// A matrix's first kRows rows as a left operand, straight from global memory.
template <class Arch, class T, int kRows>
struct GlobalOperand {
  GlobalTile<const T> matrix;

  KILN_DEVICE typename Arch::Fragment fragment(int strip, int step) const {
    const std::uint32_t offset = guarded_offset(matrix, strip * Arch::Lanes::kRows + Arch::a_row(),
                                                step * Arch::kMmaK + Arch::a_column());
    return Arch::load_guarded(matrix.data, guarded_bytes(matrix, kRows), offset);
  }
};

}  // namespace kiln

// A tile in shared memory that waves write for Hopper's products, as a right operand [k][n].
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln {

// All rows' first vectors, then all their second ones, and so on. It needs no swizzle and no
// padding, so it can have any number of vectors to a row.
template <class Arch, class T, int kTileRows, int kTileColumns>
struct ColumnTile {
  using Element = T;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kBytes = kRows * kColumns * sizeof(T);
  static constexpr int kColumnBytes = kRows * sizeof(Vector);
  static_assert(kRows % 16 == 0 && kColumns % kVectorElements == 0);

  std::uint32_t base;

  KILN_DEVICE static constexpr std::uint32_t origin_offset(unsigned row, unsigned column) {
    return column / kVectorElements * kColumnBytes + row * sizeof(Vector);
  }

  // As SharedTile::address().
  KILN_DEVICE std::uint32_t address(int row, int column, int first_row, int first_column) const {
    return base + origin_offset(row, column) + origin_offset(first_row, first_column);
  }
};

}  // namespace kiln

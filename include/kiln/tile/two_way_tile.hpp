// Tiles in shared memory that products read both along and across their rows, and a result's way
// into shared memory as its own transpose.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/tile/register_tile.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

// The right operand of mma_abt(), and in kSlice columns from first_column that of mma_ab(). With no
// transposing read it keeps those columns twice, and one copy fills both layouts.
template <class Arch, class T, int kTileRows, int kTileColumns, int kSlice>
struct TwoWayTile {
  using Element = T;
  using Plain = SharedTile<Arch, T, kTileRows, kTileColumns>;
  using Slice = TransposableTile<Arch, T, kTileRows, kSlice>;
  static constexpr bool kTwice = !Arch::kTransposingLoads && kSlice > 0;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kBytes = Plain::kBytes + (kTwice ? Slice::kBytes : 0);
  static constexpr int kPanelColumns = Plain::kPanelColumns;
  static constexpr int kPatchRows = kTwice ? Slice::kPatchRows : 1;
  static_assert(kSlice == kColumns || kSlice % 64 == 0, "a slice must be whole panels");

  std::uint32_t base;
  int first_column;

  KILN_DEVICE Plain plain() const { return {base}; }
  KILN_DEVICE Slice slice() const {
    return {base + (kTwice ? Plain::kBytes : Plain::origin_offset(0, first_column))};
  }

  KILN_DEVICE std::uint32_t address(int row, int column, int patch_row, int patch_column) const {
    return plain().address(row, column, patch_row, patch_column);
  }

  KILN_DEVICE void store_patch(int row, int column, int patch_row, int patch_column,
                               const Array<Vector, kPatchRows>& patch) const {
    KILN_UNROLL
    for (int i = 0; i < kPatchRows; ++i) {
      // Narrow patches, one below the other, start in the same banks. They take turns at the rows.
      const bool swaps = kTwice && kPanelColumns == 32 && row / kPatchRows % 2 != 0;
      Vector vector;
      KILN_UNROLL
      for (int word = 0; word < 4; ++word) {
        // Both are read first, or the choice would index the registers.
        const std::uint32_t own = patch[i][word];
        const std::uint32_t other = patch[(i ^ 1) % kPatchRows][word];
        vector[word] = swaps ? other : own;
      }
      Arch::store_shared(address(row + (swaps ? i ^ 1 : i), column, patch_row, patch_column),
                         vector);
    }
    if constexpr (kTwice && kSlice == kColumns) {
      slice().store_patch(row, column, patch_row, patch_column, patch);
    } else if constexpr (kTwice) {
      const int in_slice = patch_column + column - first_column;
      if (in_slice >= 0 && in_slice < kSlice) {
        slice().store_patch(row, in_slice, patch_row, 0, patch);
      }
    }
  }
};

// Columns of a TransposableTile, as the rows of a left operand that is read when it is used. Its
// own columns are in the order of a converted result.
template <class Arch, class Tile>
struct TransposedOperand {
  Tile tile;
  int first_column;

  KILN_DEVICE typename Arch::Fragment fragment(int strip, int step) const {
    return Arch::as_left(Arch::load_b_transposed(tile, step * Arch::kMmaK,
                                                 first_column + strip * Arch::Lanes::kRows));
  }
};

// Stores a wave's converted result as the columns of a SharedTile from first_column. They take the
// order that makes the tile a right operand of mma_abt() to a TransposedOperand.
template <class Arch, class T, int kRows, int kColumns, class Tile>
KILN_DEVICE void store_transposed(const Tile& tile, int first_column,
                                  const OperandTile<Arch, T, kRows, kColumns>& source) {
  using Lanes = typename Arch::Lanes;
  using Source = OperandTile<Arch, T, kRows, kColumns>;
  constexpr int kWords = Source::kFragmentWords;
  KILN_UNROLL
  for (int strip = 0; strip < Source::kStrips; ++strip) {
    KILN_UNROLL
    for (int element = 0; element < 2 * Source::kSteps * kWords; ++element) {
      const std::uint32_t word = source.fragment(strip, element / 2 / kWords)[element / 2 % kWords];
      const int row = Lanes::element_column(element);
      const int column = Arch::operand_column(
          RowVector<Arch, kRows>::row(strip * Lanes::kRowsPerLane + Lanes::slot_of(element)));
      Arch::store_shared_scalar(tile.address(Lanes::lane_column(Arch::lane()) + row % 16, column,
                                             row / 16 * 16, first_column),
                                static_cast<std::uint16_t>(word >> element % 2 * 16));
    }
  }
}

}  // namespace kiln

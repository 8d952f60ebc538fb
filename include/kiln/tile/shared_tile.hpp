// Tiles of 16-bit elements in shared memory, laid out so that no access has a bank conflict.
//
// address(row, column, first_row, first_column) takes the part that differs by lane, then the
// origin of the fragment. Kept apart, the origins fold into the instructions' constant offsets.
//
// A tile is filled in patches of kPatchRows × 8 elements, one vector a row.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/numeric/basics.hpp"

namespace kiln {

// Panels of 64 columns (32 if 64 does not divide them), one after another. In a panel's row the
// vectors are permuted by the target's swizzle.
template <class Arch, class T, int kTileRows, int kTileColumns>
struct SharedTile {
  using Element = T;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kBytes = kRows * kColumns * sizeof(T);
  static constexpr int kPanelColumns = kColumns % 64 == 0 ? 64 : 32;
  static constexpr int kPitchBytes = kPanelColumns * sizeof(T);
  static constexpr int kPanelBytes = kRows * kPitchBytes;
  static constexpr int kPatchRows = 1;
  static_assert(kRows % 16 == 0 && kColumns % 32 == 0);

  std::uint32_t base;

  // The offset of a row at which the swizzle starts over, which it does every 16 rows.
  KILN_DEVICE static constexpr std::uint32_t origin_offset(unsigned row, unsigned column) {
    return column / kPanelColumns * kPanelBytes + row * kPitchBytes +
           column % kPanelColumns * sizeof(T);
  }

  // The tile from a row at which the swizzle starts over, and from the start of a panel.
  KILN_DEVICE SharedTile from(int row, int column) const {
    return {base + origin_offset(row, column)};
  }

  KILN_DEVICE std::uint32_t address(int row, int column, int first_row, int first_column) const {
    const int in_panel = first_column % kPanelColumns;
    const std::uint32_t swizzled =
        origin_offset(row, column) ^ (Arch::template swizzle<kPitchBytes>(row) * sizeof(Vector));
    return base + (swizzled ^ origin_offset(0, in_panel)) +
           origin_offset(first_row, first_column - in_panel);
  }

  KILN_DEVICE void store_patch(int row, int column, int first_row, int first_column,
                               const Array<Vector, kPatchRows>& patch) const {
    Arch::store_shared(address(row, column, first_row, first_column), patch[0]);
  }
};

// [row / 4][column][row % 4]: the transpose in small pieces, for a right operand stored [k][n] on
// a target with no transposing read. Transposing once on the way in spares every wave from doing
// so on the way out.
template <class Arch, class T, int kTileRows, int kTileColumns>
struct InterleavedTile {
  using Element = T;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kBytes = kRows * kColumns * sizeof(T);
  static constexpr int kPanelColumns = kColumns % 64 == 0 ? 64 : 32;
  static constexpr int kPatchRows = 4;

  std::uint32_t base;

  // Of four rows from a multiple of 4. first_column is a multiple of the lanes' span of columns.
  KILN_DEVICE std::uint32_t address(int row, int column, int first_row, int first_column) const {
    const std::uint32_t offset = (row * kColumns + column * kPatchRows) * sizeof(T);
    const std::uint32_t origin = (first_row * kColumns + first_column * kPatchRows) * sizeof(T);
    // Lanes write patches 64 bytes apart, so patches 2i and 2i + 1 permute their vectors by i.
    const std::uint32_t swizzle = (offset ^ origin) / 128 % 4 * sizeof(Vector);
    // With the base outside, the origin would become an OR, and each one take a register.
    return ((base + offset) ^ swizzle) + origin;
  }

  KILN_DEVICE void store_patch(int row, int column, int first_row, int first_column,
                               const Array<Vector, kPatchRows>& patch) const {
    KILN_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      const Vector two_columns{Arch::low_halves(patch[0][pair], patch[1][pair]),
                               Arch::low_halves(patch[2][pair], patch[3][pair]),
                               Arch::high_halves(patch[0][pair], patch[1][pair]),
                               Arch::high_halves(patch[2][pair], patch[3][pair])};
      Arch::store_shared(address(row, column + 2 * pair, first_row, first_column), two_columns);
    }
  }
};

// Where the right operand of mma_ab() waits.
template <class Arch, class T, int kRows, int kColumns>
using TransposableTile =
    std::conditional_t<Arch::kTransposingLoads, SharedTile<Arch, T, kRows, kColumns>,
                       InterleavedTile<Arch, T, kRows, kColumns>>;

// A wave's rows of a SharedTile, as a left operand that is read when it is used.
template <class Arch, class Tile>
struct SharedOperand {
  Tile tile;
  int first_row;

  KILN_DEVICE typename Arch::Fragment fragment(int strip, int step) const {
    return Arch::load_a(tile, first_row + strip * Arch::Lanes::kRows, step * Arch::kMmaK);
  }
};

}  // namespace kiln

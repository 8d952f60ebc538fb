// What the gfx12 families share: 16×16 WMMA on waves of 32.
#pragma once

#include "kiln/arch/amd/amd.hpp"
#include "kiln/arch/lane_map.hpp"
#include "kiln/arch/rdna/instructions.hpp"

namespace kiln::arch {

struct Rdna : Amd<32> {
  // WMMA gives a lane half a column of its result, so mma() swaps the operands: it computes the
  // transpose, and the lane gets eight adjacent elements of one row.
  using Lanes = LaneMap<kWaveSize, 16, 8, 2, 16>;
  static constexpr int kMmaN = 16;
  using StripeLanes = Lanes;  // See tile/stripe_tile.hpp.

  // A 128-bit read serves eight adjacent rows at a time from 32 banks, or sixteen from 64. A
  // transposed store writes two adjacent vectors of two rows that are eight apart.
  template <int kPitchBytes>
  KILN_DEVICE static int swizzle(int row) {
    return (kPitchBytes == 128 ? row % 8 : row / 2 % 4) ^ (row / 8 % 2 * 3);
  }

  // Where load_b() must find a result's column, to meet the same one from load_b_transposed().
  KILN_DEVICE static int operand_column(int column) { return column; }

 protected:
  // Sixteen rows by sixteen k. Each half of the wave gets eight adjacent k, as in a result.
  template <class Tile>
  KILN_DEVICE static Vector load_square(const Tile& tile, int row, int k) {
    return load_shared<4>(tile.address(lane() % 16, lane() / 16 * 8, row, k));
  }
};

}  // namespace kiln::arch

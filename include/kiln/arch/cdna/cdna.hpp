// What the CDNA families share: 32×32 MFMA on waves of 64, fed from LDS that is filled through
// registers. docs/architecture.md lists what a target's type provides.
#pragma once

#include "kiln/arch/amd/amd.hpp"
#include "kiln/arch/cdna/instructions.hpp"
#include "kiln/arch/lane_map.hpp"

namespace kiln::arch {

struct Cdna : Amd<64> {
  static constexpr bool kAsyncCopies = false;

  // The product is 32×32×16. MFMA gives a lane one column of its result, so mma() swaps the
  // operands: it computes the transpose, and the lane gets one row.
  using Lanes = LaneMap<kWaveSize, 32, 4, 2, 32>;
  using Fragment = Vector;
  static constexpr int kMmaN = 32;
  static constexpr int kMmaK = 16;

  // Likewise for stripe_mma(), which is 16×16. See tile/stripe_tile.hpp.
  using StripeLanes = LaneMap<kWaveSize, 16, 4, 4, 16>;

  // A product sums over k in any order that both operands share. These two give each half of the
  // wave eight adjacent k, which is one 128-bit read. A result that is fed back as A comes in runs
  // of four instead, and load_b_transposed() follows that.
  KILN_DEVICE static int a_row() { return lane() % 32; }
  KILN_DEVICE static int a_column() { return lane() / 32 * 8; }
  template <class Tile>
  KILN_DEVICE static Fragment load_a(const Tile& tile, int m, int k) {
    return load_shared<4>(tile.address(a_row(), a_column(), m, k));
  }
  template <class Tile>
  KILN_DEVICE static Fragment load_b(const Tile& tile, int n, int k) {
    return load_a(tile, n, k);
  }
  // Where load_b() must find a result's column, to meet the same one from load_b_transposed().
  KILN_DEVICE static int operand_column(int column) {
    return (column & ~12) | (column & 4) << 1 | (column & 8) >> 1;
  }
};

}  // namespace kiln::arch

// Products with at most eight rows, on NVIDIA's matrix instruction of 16 rows by 8 columns.
//
// O is computed transposed, which halves its registers and its instructions. A lane's scores are
// then a right operand just as they lie.
#pragma once

#include <cstdint>

#include "kiln/tile/register_tile.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

// The target, to tiles of eight rows.
template <class Arch>
struct Slimmed : Arch {
  using Lanes = typename Arch::SlimLanes;
};

// A left operand of kDepth columns.
template <class Arch, class T, int kDepth>
class SlimOperand {
  static constexpr int kSteps = kDepth / 2 / Arch::kMmaK;

 public:
  // The later half of the columns lies below the earlier one, in the instruction's spare rows.
  using Folded = SharedTile<Arch, T, 2 * Arch::Lanes::kRows, kDepth / 2>;

  KILN_DEVICE static std::uint32_t address(const Folded& tile, unsigned row, unsigned column) {
    return tile.address(row + column / Folded::kColumns * Arch::Lanes::kRows,
                        column % Folded::kColumns, 0, 0);
  }

  KILN_DEVICE explicit SlimOperand(const Folded& tile) {
    KILN_UNROLL
    for (int step = 0; step < kSteps; ++step)
      steps_[step] = Arch::load_a(tile, 0, step * Arch::kMmaK);
  }

  // This · bᵀ, for 16 rows of b. Each half of b's columns meets both halves of this, and the rows
  // in which they do not match are dropped.
  template <class Tile>
  KILN_DEVICE auto times_transposed(const Tile& b) const {
    float sums[2][8]{};
    KILN_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      KILN_UNROLL
      for (int half = 0; half < 2; ++half) {
        Arch::template mma<T>(sums[half], steps_[step],
                              Arch::load_b(b, 0, half * Folded::kColumns + step * Arch::kMmaK));
      }
    }
    AccumulatorTile<Arch, Arch::Lanes::kRows, Arch::kMmaN> product;
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int upper = i / 2 * 4 + i % 2;
      product.data[0][i] = sums[0][upper] + sums[1][upper + 2];
    }
    return product;
  }

 private:
  typename Arch::Fragment steps_[kSteps];
};

// A result of kColumns columns. Lane 4c + r holds rows 2r and 2r + 1 of columns c, c + 8, and so
// on.
template <class Arch, int kColumns>
class SlimSums {
 public:
  // This += a · b, for 16 rows of b.
  template <class T, class Tile>
  KILN_DEVICE void add_product(const AccumulatorTile<Arch, Arch::Lanes::kRows, Arch::kMmaK>& a,
                               const Tile& b) {
    const float* const own = a.data[0];
    const Words<2> right{Arch::template pack_operand<T>(own[0], own[1]),
                         Arch::template pack_operand<T>(own[2], own[3])};
    KILN_UNROLL
    for (int column = 0; column < kColumns; column += Arch::kMmaN) {
      Arch::template slim_mma<T>(&data_[column / 4], Arch::load_a_transposed(b, 0, column), right);
    }
  }

  KILN_DEVICE void scale_rows(const RowVector<Arch, Arch::Lanes::kRows>& factors) {
    KILN_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      const int holder = (first_row() + odd) * Arch::Lanes::kLanesPerRow;
      const auto factor = bit_cast<float>(
          Arch::shuffle_xor(bit_cast<std::uint32_t>(factors[0]), Arch::lane() ^ holder));
      KILN_UNROLL
      for (int i = odd; i < kElements; i += 2) data_[i] *= factor;
    }
  }

  // As rows of floats in shared memory. A pitch of 16 bytes over a multiple of 64 has no conflicts.
  template <int kPitchBytes>
  KILN_DEVICE void store(std::uint32_t address) const {
    address += first_row() * kPitchBytes + Arch::lane() / 4 * sizeof(float);
    KILN_UNROLL
    for (int i = 0; i < kElements; ++i) {
      Arch::store_shared_scalar(address + i % 2 * kPitchBytes + i / 2 * 8 * sizeof(float),
                                bit_cast<std::uint32_t>(data_[i]));
    }
  }

 private:
  static constexpr int kElements = kColumns * Arch::Lanes::kRows / Arch::kWaveSize;

  KILN_DEVICE static int first_row() { return Arch::lane() % 4 * 2; }

  float data_[kElements]{};
};

}  // namespace kiln

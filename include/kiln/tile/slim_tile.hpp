// Products with at most eight rows, on NVIDIA's matrix instruction of 16 rows by 8 columns.
//
// O is computed transposed, which halves its registers and its instructions. A lane's scores are
// then a right operand just as they lie.
//
// The other operand, b, holds elements of type B. 8-bit ones lie in pairs, and are widened to fp16
// as in paired_mma.hpp.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/tile/paired_mma.hpp"
#include "kiln/tile/register_tile.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

// The target, to tiles of eight rows.
template <class Arch>
struct Slimmed : Arch {
  using Lanes = typename Arch::SlimLanes;
};

// A left operand of kDepth columns.
template <class Arch, class T, class B, int kDepth>
class SlimOperand {
  static constexpr bool kPaired = sizeof(B) == 1;
  static constexpr bool kRescaled = kPaired && T::kType == DataType::kBf16;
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
    for (int step = 0; step < kSteps; ++step) {
      if constexpr (!kPaired) {
        steps_[step] = Arch::load_a(tile, 0, step * Arch::kMmaK);
      } else if (step % 2 == 0) {
        load_even_and_odd_pairs(tile, step);
      }
    }
    if constexpr (kRescaled) factor_ = RowToFp16<Arch, Arch::Lanes::kLanesPerRow>(steps_).factor();
  }

  // This · bᵀ, for 16 rows of b. Each half of b's columns meets both halves of this, and the rows
  // in which they do not match are dropped.
  template <class Tile>
  KILN_DEVICE auto times_transposed(const Tile& b) const {
    float sums[2][8]{};
    Array<Fragment, 2> wide[2];
    KILN_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      KILN_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int column = half * Folded::kColumns + step * Arch::kMmaK;
        if constexpr (kPaired) {
          if (step % 2 == 0)
            wide[half] = widen_fragment<Arch, B, false>(Arch::load_b(b, 0, column / 2));
          Arch::template mma<Fp16>(sums[half], steps_[step], wide[half][step % 2]);
        } else {
          Arch::template mma<T>(sums[half], steps_[step], Arch::load_b(b, 0, column));
        }
      }
    }
    AccumulatorTile<Arch, Arch::Lanes::kRows, Arch::kMmaN> product;
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int upper = i / 2 * 4 + i % 2;
      product.data[0][i] = sums[0][upper] + sums[1][upper + 2];
    }
    if constexpr (kRescaled) product.scale(factor_);
    return product;
  }

 private:
  using Fragment = typename Arch::Fragment;

  // Into this step and the next. Each of a lane's words of b has four channels.
  KILN_DEVICE void load_even_and_odd_pairs(const Folded& tile, int step) {
    KILN_UNROLL
    for (int word = 0; word < 4; ++word) {
      const int row = Arch::lane() / 4 + word % 2 * Arch::Lanes::kRows;
      const Words<2> pairs = Arch::template load_shared<2>(
          tile.address(row, Arch::lane() % 4 * 4, 0, (step + word / 2) * Arch::kMmaK));
      steps_[step][word] = pairs[0];
      steps_[step + 1][word] = pairs[1];
    }
  }

  Array<Fragment, kSteps> steps_;
  float factor_ = 1.F;  // Of the lane's row.
};

// A result of kColumns columns. Lane 4c + r holds rows 2r and 2r + 1 of columns c, c + 8, and so
// on; or of such pairs of columns, if b has pairs.
template <class Arch, class B, int kColumns>
class SlimSums {
  static constexpr bool kPaired = sizeof(B) == 1;
  using T = std::conditional_t<kPaired, Fp16, B>;

 public:
  // This += a · b, for 16 rows of b.
  template <class Tile>
  KILN_DEVICE void add_product(const AccumulatorTile<Arch, Arch::Lanes::kRows, Arch::kMmaK>& a,
                               const Tile& b) {
    const float* const own = a.data[0];
    const Words<2> right{Arch::template pack_operand<T>(own[0], own[1]),
                         Arch::template pack_operand<T>(own[2], own[3])};
    KILN_UNROLL
    for (int column = 0; column < Tile::kColumns; column += Arch::kMmaN) {
      const auto left = Arch::load_a_transposed(b, 0, column);
      if constexpr (kPaired) {
        const auto wide = widen_fragment<Arch, B, true>(left);
        Arch::template slim_mma<T>(&data_[column / 2], wide[0], right);
        Arch::template slim_mma<T>(&data_[column / 2 + 4], wide[1], right);
      } else {
        Arch::template slim_mma<T>(&data_[column / 4], left, right);
      }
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

  // As rows of floats in shared memory. A pitch of 16 bytes over a multiple of 64 spreads them over
  // the banks.
  template <int kPitchBytes>
  KILN_DEVICE void store(std::uint32_t address) const {
    address += first_row() * kPitchBytes + Arch::lane() / 4 * (kPaired ? 2 : 1) * sizeof(float);
    KILN_UNROLL
    for (int i = 0; i < kElements; ++i) {
      const int column = kPaired ? i / 8 * 32 + i / 2 % 2 * 16 + i / 4 % 2 : i / 2 * 8;
      Arch::store_shared_scalar(address + i % 2 * kPitchBytes + column * sizeof(float),
                                bit_cast<std::uint32_t>(data_[i]));
    }
  }

 private:
  static constexpr int kElements = kColumns * Arch::Lanes::kRows / Arch::kWaveSize;

  KILN_DEVICE static int first_row() { return Arch::lane() % 4 * 2; }

  float data_[kElements]{};
};

}  // namespace kiln

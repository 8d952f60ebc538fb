// A wave's stripes of W, which go from global memory straight to the registers that are multiplied.
//
// The registers hold one step. As soon as a chunk has been used, the next step's takes its place,
// so loads are in flight all the time and nothing is copied.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/portable_traits.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/packed_layout.hpp"
#include "kiln/tile/widen_word.hpp"

namespace kiln {

template <class Traits>
class WeightStream {
 public:
  using Arch = typename Traits::Arch;
  using Lanes = typename Traits::Lanes;
  using Chunk = Array<StripeFragment<Arch, Traits::kChunkTurns>, Traits::kStripes>;

  // Columns from `end` on read as zeros.
  KILN_DEVICE WeightStream(const GemmParams& call, const GemmTile& tile, int end)
      : end_(end), type_(call.weight.format.dtype) {
    const PackedLayout layout =
        PackedLayout::of(Traits::kGeneral ? call.weight.layout : WeightLayout::kStripes16,
                         Traits::kWBytes, call.weight.n, call.weight.k);
    column_bytes_ = layout.stripe_rows * Traits::kWBytes;
    second_half_ = static_cast<int>(layout.column_offset(kElements / 2)) * Traits::kWBytes;
    const int first_row = Traits::first_stripe() * kStripeRows;
    KILN_UNROLL
    for (int i = 0; i < Traits::kStripes * kOwnRows; ++i) {
      const int own = Traits::kGeneral ? Lanes::row(Arch::lane(), i % kOwnRows) : 0;
      int row = tile.channel<Traits::kBlockN>(call, first_row + i / kOwnRows * kStripeRows + own);
      if constexpr (!Traits::kGeneral) row &= -kStripeRows;
      rows_[i] =
          static_cast<const char*>(call.weight.data) +
          (tile.rows.group * layout.group_elements() + layout.row_offset(row)) * Traits::kWBytes;
    }
  }

  KILN_DEVICE void load(int step, int chunk) {
    KILN_UNROLL
    for (int stripe = 0; stripe < Traits::kStripes; ++stripe) {
      KILN_UNROLL
      for (int i = 0; i < kLoads * kSlots; ++i) {
        const int vector =
            (chunk * kLoads + i / kSlots) * Lanes::kLanesPerRow + Lanes::member(Arch::lane());
        loaded_[chunk][stripe][i] =
            load_vector(stripe, i % kSlots, step * unsigned{Traits::kBlockK}, vector);
      }
    }
  }

  KILN_DEVICE Chunk operands(int chunk) const {
    if constexpr (Traits::kWGrowth == 1) {
      return loaded_[chunk];
    } else {
      Chunk wide;
      KILN_UNROLL
      for (int stripe = 0; stripe < Traits::kStripes; ++stripe) {
        KILN_UNROLL
        for (int i = 0; i < Traits::kChunkTurns * kSlots; ++i) {
          const int turn = i / kSlots;
          wide[stripe][i] = widen_half<Arch, typename Traits::Operand, Traits::kWType>(
              loaded_[chunk][stripe][turn / 2 * kSlots + i % kSlots], turn % 2, type_);
        }
      }
      return wide;
    }
  }

 private:
  static constexpr int kSlots = Lanes::kRowsPerLane;
  static constexpr int kLoads = Traits::kChunkTurns / Traits::kWGrowth;
  static constexpr int kElements = kVectorBytes / Traits::kWBytes;
  // A specialised instance has whole stripes, and so one address for the wave.
  static constexpr int kOwnRows = Traits::kGeneral ? kSlots : 1;

  KILN_DEVICE Vector load_vector(int stripe, int slot, unsigned first_column, int vector) const {
    const unsigned column = first_column + vector * kElements;
    if constexpr (Traits::kGeneral) {
      const char* const source =
          rows_[stripe * kSlots + slot] + std::int64_t{column} * column_bytes_;
      if constexpr (Traits::kWBytes == 2) return Arch::load_if(source, column < end_);
      // One of the layouts keeps the halves of a vector apart.
      struct alignas(sizeof(Words<2>)) Half : Words<2> {};
      Array<Half, 2> halves{};
      if (column < end_) halves[0] = *reinterpret_cast<const Half*>(source);
      if (column + kElements / 2 < end_)
        halves[1] = *reinterpret_cast<const Half*>(source + second_half_);
      return bit_cast<Vector>(halves);
    } else {
      constexpr int kColumnBytes = kStripeRows * Traits::kWBytes;
      const char* const base = rows_[stripe] + std::int64_t{first_column} * kColumnBytes;
      const std::uint32_t offset =
          (vector * kStripeRows + Lanes::row(Arch::lane(), slot)) * kVectorBytes;
      if constexpr (requires { Arch::load_guarded(base, 0, offset); }) {
        const auto left = static_cast<int>(round_up<unsigned>(end_, kElements) - first_column);
        return Arch::load_guarded(base, clamp_to(left, 0, +Traits::kBlockK) * kColumnBytes, offset);
      } else {
        return Arch::load_if(base + offset, column < end_);
      }
    }
  }

  unsigned end_;
  DataType type_;
  int column_bytes_;
  int second_half_;
  const char* rows_[Traits::kStripes * kOwnRows];
  Array<StripeFragment<Arch, kLoads>, Traits::kStripes> loaded_[Traits::kChunks];
};

}  // namespace kiln

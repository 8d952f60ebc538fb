// Brings a tile's rows of A to shared memory, a step at a time. Each row has an address of its own,
// so gathering a mixture of experts' rows costs nothing more.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/portable_traits.hpp"
#include "kiln/kernel/gemm/row_map.hpp"
#include "kiln/tile/widen_word.hpp"

namespace kiln {

template <class Traits>
class ActivationCopy {
 public:
  using Arch = typename Traits::Arch;
  using Tile = typename Traits::ATile;

  // Columns from `end` on read as zeros.
  KILN_DEVICE ActivationCopy(const GemmParams& call, const RowTile& tile, int end)
      : end_(end), type_(call.a.dtype) {
    KILN_UNROLL
    for (int pass = 0; pass < kRowPasses; ++pass) {
      const std::int64_t row = MappedRow::of(call, tile, own_row() + pass * kPassRows).a;
      rows_[pass] = static_cast<const Bits*>(call.a.data) + row * call.a.row_stride;
    }
  }

  // No wave may use the tile from start() until the barrier that follows finish().
  KILN_DEVICE void start(Tile tile, int step) {
    for_each_vector([&](int pass, int first_vector, Vector& staged) {
      const unsigned column =
          step * unsigned{Traits::kBlockK} + (own_vector() + first_vector) * kElements;
      const Bits* const source = rows_[pass] + column;
      if constexpr (Traits::kGeneral) {
        const bool whole = column + kElements <= end_ &&
                           reinterpret_cast<std::uintptr_t>(source) % kVectorBytes == 0;
        staged = whole ? Arch::load_if(source, true) : gather(rows_[pass], column);
      } else if constexpr (kAsync) {
        Arch::copy_async(tile.address(own_row(), own_vector(), pass * kPassRows, first_vector),
                         source, column < end_);
      } else {
        staged = Arch::load_if(source, column < end_);
      }
    });
    if constexpr (kAsync) Arch::commit_copies();
  }

  KILN_DEVICE void finish(Tile tile) {
    settle();
    if constexpr (kAsync) return;
    for_each_vector([&](int pass, int first_vector, Vector& staged) {
      KILN_UNROLL
      for (int half = 0; half < Traits::kAGrowth; ++half) {
        Arch::store_shared(tile.address(own_row(), own_vector() * Traits::kAGrowth,
                                        pass * kPassRows, first_vector * Traits::kAGrowth + half),
                           operand_of(staged, half));
      }
    });
  }

  // In place of finish(), if the tile is not wanted after all.
  KILN_DEVICE static void settle() {
    // Otherwise the wait for the loads would move up into the products.
    Arch::keep_strict_order();
    if constexpr (kAsync) Arch::wait_copies();
  }

 private:
  using Bits = std::conditional_t<Traits::kABytes == 2, std::uint16_t, std::uint8_t>;
  static constexpr bool kAsync = Arch::kAsyncCopies && Traits::kAGrowth == 1 && !Traits::kGeneral;
  static constexpr int kElements = kVectorBytes / Traits::kABytes;

  // Threads go across 128 bytes, then down the rows, and then on to the next 128 bytes.
  static constexpr int kAcross = Tile::kPanelVectors;
  static constexpr int kPassRows = min_of(Traits::kThreads / kAcross, Traits::kBlockM);
  static constexpr int kPassVectors = Traits::kThreads / kPassRows;
  static constexpr int kRowPasses = Traits::kBlockM / kPassRows;
  static constexpr int kVectorPasses = Traits::kBlockK / kElements / kPassVectors;
  static_assert(Traits::kBlockK % (kElements * kPassVectors) == 0,
                "all threads must have as much of A to copy: raise block_k");
  static_assert(!kAsync || Traits::kStages == 2, "asynchronous copies need two stages");

  KILN_DEVICE static unsigned own_row() {
    return static_cast<unsigned>(Arch::thread_index()) / kAcross % kPassRows;
  }
  KILN_DEVICE static unsigned own_vector() {
    const unsigned thread = Arch::thread_index();
    return thread % kAcross + thread / (kAcross * kPassRows) * kAcross % kPassVectors;
  }

  template <class Visit>
  KILN_DEVICE void for_each_vector(Visit visit) {
    KILN_UNROLL
    for (int i = 0; i < kRowPasses * kVectorPasses; ++i)
      visit(i / kVectorPasses, i % kVectorPasses * kPassVectors, staged_[i]);
  }

  // Past the end the last element is read again, which is quicker than a branch.
  KILN_DEVICE Vector gather(const Bits* row, unsigned column) const {
    Vector vector{};
    if (column >= end_) return vector;
    KILN_UNROLL
    for (int i = 0; i < kElements; ++i) {
      const std::uint32_t bits = row[min_of(column + i, end_ - 1)];
      vector[i * 4 / kElements] |= (column + i < end_ ? bits : 0) << (i * 8 * Traits::kABytes % 32);
    }
    return vector;
  }

  KILN_DEVICE Vector operand_of(const Vector& staged, [[maybe_unused]] int half) const {
    if constexpr (Traits::kAGrowth == 2) {
      return widen_half<Arch, typename Traits::Operand, Traits::kAType>(staged, half, type_);
    } else {
      return staged;
    }
  }

  unsigned end_;
  DataType type_;
  const Bits* rows_[kRowPasses];
  Vector staged_[kRowPasses * kVectorPasses];
};

}  // namespace kiln

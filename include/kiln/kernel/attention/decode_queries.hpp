// Brings the decode kernel's rows of Q to shared memory, as operands for the cache's type.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_work.hpp"
#include "kiln/tile/paired_mma.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

// Against an 8-bit cache the channels are in the order of paired_mma.hpp, and of fp16.
template <class Traits>
class DecodeQueries {
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;

 public:
  using Tile = SharedTile<Arch, typename Traits::Operand, Traits::kBlockM, Traits::kHeadDimQk>;
  using Rows = RowVector<Arch, Traits::kWaveRows>;
  static constexpr bool kRescaled = Traits::kDescaled && Element::kType == DataType::kBf16;
  static constexpr int kBytes = Tile::kBytes + (kRescaled ? Tile::kRows * sizeof(Words<2>) : 0);

  KILN_DEVICE explicit DecodeQueries(std::uint32_t base) : tile_{base} {}

  // By all threads; a barrier must follow. Loads return in order, so meanwhile() starts those of
  // the keys only once the first rows are on their way.
  template <class Meanwhile>
  KILN_DEVICE void load(const DecodeParams& params, const DecodeWork<Traits>& work,
                        Meanwhile meanwhile) const {
    const unsigned thread = Arch::unhoisted_thread_index();
    const int column = thread % kRowLanes * kVectorElements;
    Array<Vector, kPanels> vectors = fetch(params, work, thread / kRowLanes, column);
    meanwhile();
    const int end_row = work.tiles * Traits::kWaveRows;
    KILN_NO_UNROLL
    for (int row = thread / kRowLanes; row < end_row;) {
      if constexpr (kRescaled) rescale(row, vectors);
      KILN_UNROLL
      for (int i = 0; i < kPanels; ++i) store(row, column, i * kPanelColumns, vectors[i]);
      row += Traits::kThreads / kRowLanes;
      if (row < end_row) vectors = fetch(params, work, row, column);
    }
  }

  // As far as L2. It is harmless if the work is wrong.
  KILN_DEVICE static void prefetch(const DecodeParams& params, const DecodeWork<Traits>& work) {
    const unsigned thread = Arch::unhoisted_thread_index();
    const auto row = source_of(params, work, thread % Tile::kRows);
    if (row.rows == 0 || static_cast<int>(thread % Tile::kRows) >= work.rows) return;
    constexpr int kLine = 128 / sizeof(Element);
    KILN_NO_UNROLL
    for (int channel = thread / Tile::kRows * kLine; channel < row.columns;
         channel += Traits::kThreads / Tile::kRows * kLine) {
      Arch::prefetch(row.data + channel);
    }
  }

  // A wave tile as a left operand.
  KILN_DEVICE auto operand(int tile) const {
    const SharedOperand<Arch, Tile> shared{tile_, tile * Traits::kWaveRows};
    if constexpr (Traits::kQInRegisters) {
      OperandTile<Arch, typename Traits::Operand, Traits::kWaveRows, Tile::kColumns> held;
      held.load(shared);
      return held;
    } else {
      return shared;
    }
  }

  // What the tile's products must be multiplied by, if its rows are rescaled.
  KILN_DEVICE Rows factors(int tile) const {
    Rows factors = Rows::filled(1.F);
    KILN_UNROLL
    for (int slot = 0; kRescaled && slot < Rows::kSlots; ++slot) {
      const int row = tile * Traits::kWaveRows + Rows::row(slot);
      factors[slot] = bit_cast<float>(Arch::template load_shared<2>(factor_address(row))[0]);
    }
    return factors;
  }

 private:
  static constexpr int kPanelColumns = Tile::kPanelColumns;
  static constexpr int kPanels = Tile::kColumns / kPanelColumns;
  static constexpr int kRowLanes = kPanelColumns / kVectorElements;

  KILN_DEVICE std::uint32_t factor_address(int row) const {
    return tile_.base + Tile::kBytes + row * sizeof(Words<2>);
  }

  KILN_DEVICE static GlobalTile<const Element> source_of(const DecodeParams& params,
                                                         const DecodeWork<Traits>& work, int row) {
    const ForwardParams& call = params.call;
    const auto [query, head, exists] = work.row(params, row);
    return {static_cast<const Element*>(call.q.data) +
                work.sequence.offset(call.q, head, work.sequence.queries) +
                query * call.q.row_stride,
            0, exists ? 1 : 0, call.head_dim_qk, params.vector_queries};
  }

  KILN_DEVICE static Array<Vector, kPanels> fetch(const DecodeParams& params,
                                                  const DecodeWork<Traits>& work, int row,
                                                  int column) {
    const auto source = source_of(params, work, row);
    Array<Vector, kPanels> vectors{};
    if (source.vectors) {
      KILN_UNROLL
      for (int i = 0; i < kPanels; ++i) vectors[i] = source.load(0, i * kPanelColumns + column);
      return vectors;
    }
    KILN_NO_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      KILN_UNROLL
      for (int i = 1; i < kPanels; ++i) vectors[i - 1] = vectors[i];
      vectors[kPanels - 1] = source.gather(0, panel * kPanelColumns + column);
    }
    return vectors;
  }

  KILN_DEVICE void rescale(int row, Array<Vector, kPanels>& vectors) const {
    const RowToFp16<Arch, kRowLanes> rescaled(vectors);
    if (Arch::thread_index() % kRowLanes == 0) {
      Arch::store_shared_pair(factor_address(row), {bit_cast<std::uint32_t>(rescaled.factor()), 0});
    }
  }

  KILN_DEVICE void store(int row, int column, int first_column, const Vector& vector) const {
    if constexpr (Traits::kDescaled) {
      constexpr int kRun = 2 * Arch::kMmaK;
      KILN_UNROLL
      for (int parity = 0; parity < 2; ++parity) {
        const int place = column / kRun * kRun + parity * Arch::kMmaK + column % kRun / 2;
        Arch::store_shared_pair(tile_.address(row, place, 0, first_column),
                                {vector[parity], vector[parity + 2]});
      }
    } else {
      Arch::store_shared(tile_.address(row, column, 0, first_column), vector);
    }
  }

  Tile tile_;
};

}  // namespace kiln

// Matrix products by a group of four waves, which go on in the background. Each wave holds sixteen
// rows of the result. Until await_products() covers a product, nothing may touch its operands or
// its result.
#pragma once

#include "kiln/tile/column_tile.hpp"
#include "kiln/tile/register_tile.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

template <class Arch, int kColumns>
using GroupAccumulator = AccumulatorTile<Arch, Arch::Lanes::kRows, kColumns>;

template <class Arch, int kColumns>
KILN_DEVICE void pin(GroupAccumulator<Arch, kColumns>& d) {
  d.for_each([](float& value, int, int) { Arch::pin(value); });
}

// Sixteen columns of an operand, from a group's shared tile or from a wave's registers.
template <class Arch, class T, int kRows, int kColumns>
KILN_DEVICE auto columns_of(const SharedTile<Arch, T, kRows, kColumns>& tile, int step) {
  return Arch::MatrixDescriptor::at(tile.base, 16) + tile.origin_offset(0, step * Arch::kMmaK);
}
template <class Arch, class T, int kRows, int kColumns>
KILN_DEVICE const auto& columns_of(const OperandTile<Arch, T, kRows, kColumns>& tile, int step) {
  return tile.fragment(0, step);
}

// A right operand stored [k][n].
template <class Arch, class T, int kRows, int kColumns>
KILN_DEVICE auto rows_of(const SharedTile<Arch, T, kRows, kColumns>& tile) {
  using Tile = SharedTile<Arch, T, kRows, kColumns>;
  static_assert(Tile::kPitchBytes == 128);
  return Arch::MatrixDescriptor::at(tile.base, Tile::kPanelBytes);
}
template <class Arch, class T, int kRows, int kColumns>
KILN_DEVICE auto rows_of(const ColumnTile<Arch, T, kRows, kColumns>& tile) {
  using Tile = ColumnTile<Arch, T, kRows, kColumns>;
  return Arch::MatrixDescriptor::by_vectors_transposed(tile.base, Tile::kColumnBytes);
}

template <class Operand>
inline constexpr int kColumnsOf = Operand::kColumns;
template <class Arch, class T, int kRows, int kColumns>
inline constexpr int kColumnsOf<OperandTile<Arch, T, kRows, kColumns>> = kColumns;

// Starts d = a · bᵀ over the first kDepth columns of both, with as many of b's rows as d has
// columns.
template <int kDepth, class Arch, int kColumns, class A, class B>
KILN_DEVICE void start_abt(GroupAccumulator<Arch, kColumns>& d, const A& a, const B& b) {
  static_assert(B::kRows >= kColumns && B::kPitchBytes == 128);
  Arch::begin_products();
  KILN_UNROLL
  for (int step = 0; step < kDepth / Arch::kMmaK; ++step) {
    Arch::template group_mma<typename B::Element, kColumns, false>(d.data[0], columns_of(a, step),
                                                                   columns_of(b, step), step > 0);
  }
  Arch::commit_products();
}

// Starts d += a · b, with as many of b's rows and columns as a and d have columns. A `fresh` d
// counts as zero. An instruction's result must fit the registers that a block starts with, so d may
// need kPieces.
template <class Arch, int kPieces = 1, int kColumns, class A, class B>
KILN_DEVICE void start_ab_add(GroupAccumulator<Arch, kColumns>& d, const A& a, const B& b,
                              bool fresh = false) {
  static_assert(B::kColumns >= kColumns);
  constexpr int kSteps = kColumnsOf<A> / Arch::kMmaK;
  static_assert(kSteps * Arch::kMmaK <= B::kRows);
  const auto rows = rows_of(b);
  pin<Arch>(d);
  Arch::begin_products();
  KILN_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    KILN_UNROLL
    for (int first = 0; first < kColumns; first += kColumns / kPieces) {
      Arch::template group_mma<typename B::Element, kColumns / kPieces, true>(
          &d.at(0, first), columns_of(a, step), rows + B::origin_offset(step * Arch::kMmaK, first),
          step > 0 || !fresh);
    }
  }
  Arch::commit_products();
}

// Waits until only the latest kPending products are unfinished. d is the result that this frees.
template <int kPending, class Arch, int kColumns>
KILN_DEVICE void await_products(GroupAccumulator<Arch, kColumns>& d) {
  Arch::template wait_products<kPending>();
  pin<Arch>(d);
}

}  // namespace kiln

// Matrix products by all of a block's waves, of operands in global memory that are too wide for
// shared memory, or need planes (widen.hpp). Chunks of them take turns at one place there, and
// other blocks hide the wait for each.
#pragma once

#include <cstdint>

#include "kiln/tile/plane_mma.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/tile_copy.hpp"

namespace kiln {

// A has kRows rows, an equal share for each wave, and B has kDepth.
template <class Arch, class Element, int kRows, int kDepth, int kWaves>
class ChunkedProducts {
  using Operand = OperandOf<Element>;
  static constexpr int kPlanes = kPlanesOf<Element>;
  using AChunk = SharedTile<Arch, Operand, kRows, kPlanes == 1 ? 64 : 32>;
  using BChunk = SharedTile<Arch, Operand, kDepth, AChunk::kColumns>;
  using TransposableChunk = TransposableTile<Arch, Operand, kDepth, 64>;
  template <class Tile, class Source>
  using Copy = TileCopy<Arch, Tile, kWaves * Arch::kWaveSize, Element, Source>;
  template <int kColumns>
  using Accumulator = AccumulatorTile<Arch, kRows / kWaves, kColumns>;

 public:
  using Result = Accumulator<kDepth>;
  // From the start of shared memory.
  static constexpr int kSharedBytes =
      kPlanes * max_of(AChunk::kBytes + BChunk::kBytes, TransposableChunk::kBytes);

  // The wave's rows of a · bᵀ. They pass through `adapt` as a left operand.
  template <class A, class B, class Adapt>
  KILN_DEVICE static Result abt(const A& a, const B& b, int wave_row, Adapt adapt) {
    const AChunk a_chunk{Arch::shared_base()};
    const BChunk b_chunk{a_chunk.base + kPlanes * AChunk::kBytes};
    Result result;
    result.clear();
    KILN_NO_UNROLL
    for (int first = 0; first < b.columns; first += BChunk::kColumns) {
      Copy<AChunk, A> a_copy(a_chunk);
      Copy<BChunk, B> b_copy(b_chunk);
      Arch::sync_block();  // No wave still reads the last chunk.
      a_copy.start(a.from_column(first));
      b_copy.start(b.from_column(first));
      a_copy.finish();
      b_copy.finish();
      Arch::sync_block();
      result.add(0, sum_over_planes<kPlanes, Result>([&](Result& sum, int left, int right) {
                   const SharedOperand<Arch, AChunk> rows{plane_of(a_chunk, left), wave_row};
                   mma_abt(sum, adapt(rows), plane_of(b_chunk, right));
                 }));
    }
    return result;
  }

  // d += a · b, with as many of b's columns as d has.
  template <int kColumns, class B>
  KILN_DEVICE static void add_ab(Accumulator<kColumns>& d, const Result& a, const B& b) {
    using Part = Accumulator<TransposableChunk::kColumns>;
    const auto planes = to_planes<Element>(a);
    const TransposableChunk b_chunk{Arch::shared_base()};
    const int columns = min_of(b.columns, kColumns);
    KILN_NO_UNROLL
    for (int chunk = 0; chunk * TransposableChunk::kColumns < columns; ++chunk) {
      Copy<TransposableChunk, B> copy(b_chunk);
      Arch::sync_block();  // No wave still reads the last chunk.
      copy.start(b.from_column(chunk * TransposableChunk::kColumns));
      copy.finish();
      Arch::sync_block();
      d.add(chunk, sum_over_planes<kPlanes, Part>([&](Part& sum, int left, int right) {
              mma_ab(sum, planes[left], plane_of(b_chunk, right));
            }));
    }
  }
};

}  // namespace kiln

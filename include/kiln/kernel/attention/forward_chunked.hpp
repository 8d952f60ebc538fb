// Forward attention for any type and head size, on any target. It stands in where the tiles of
// PortableForward would not fit: for fp32, and for heads of more than 256.
//
// Q·Kᵀ goes along the head in chunks, and P·V across V in chunks. They take turns at one place in
// shared memory, and other blocks hide the wait for each. A launch gives as many columns of O as
// the registers hold, and the host repeats it for wider heads.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/inputs.hpp"
#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/attention/tile_per_block.hpp"
#include "kiln/tile/plane_mma.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/tile_copy.hpp"

namespace kiln {

template <class Instance>
struct ChunkedTraits : ForwardTraits<Instance> {
  using Whole = ForwardTraits<Instance>;
  static constexpr int kHeadDimV = sizeof(typename Whole::Element) == 2 ? 256 : 128;  // A launch's.
};

template <class Instance>
struct ChunkedForward {
  using Traits = ChunkedTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Operand = OperandOf<Element>;
  static constexpr int kPlanes = kPlanesOf<Element>;
  using QChunk = SharedTile<Arch, Operand, Traits::kBlockM, kPlanes == 1 ? 64 : 32>;
  using KChunk = SharedTile<Arch, Operand, Traits::kBlockN, QChunk::kColumns>;
  using VChunk = TransposableTile<Arch, Operand, Traits::kBlockN, 64>;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kWaves * Arch::kWaveSize;
  static constexpr int kBlocksPerCu = Traits::kBlocksPerCu;
  static constexpr int kSharedBytes =
      kPlanes * max_of(QChunk::kBytes + KChunk::kBytes, VChunk::kBytes);
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "the chunks do not fit: lower block_m");

  using Params = TilePerBlock;

  KILN_DEVICE static void run(const Params& params) {
    Work work;
    if (params.locate<Traits>(work)) attend(params.call, work);
  }

 private:
  using Queries = typename Inputs<Traits>::Matrix;
  using Source = typename Inputs<Traits>::KvMatrix;
  template <class Tile>
  using KvCopy = TileCopy<Arch, Tile, kThreads, Element, Source>;
  static_assert(Traits::kPaged != Feature::kOn, "its copies are not announced");
  template <int kColumns>
  using Accumulator = AccumulatorTile<Arch, Traits::kWaveRows, kColumns>;
  using Scores = Accumulator<Traits::kBlockN>;
  using Output = Accumulator<Traits::kHeadDimV>;

  KILN_DEVICE static void attend(const ForwardParams& params, const Work& work) {
    const int wave_row = Arch::uniform(Arch::thread_index() / Arch::kWaveSize) * Traits::kWaveRows;
    const Inputs<Traits> inputs(params, work);
    WaveProbabilities<Traits> probabilities(params, work, work.first_row + wave_row);
    Output o;
    o.clear();

    KILN_NO_UNROLL
    for (int block = work.last_block; block >= 0;
         block = work.visible_block_after<Traits>(params, block)) {
      Scores s = products(params, work, inputs.queries(), inputs.keys(block), wave_row);
      probabilities.update(params, work, s, block).apply(o);
      add_values(o, s, inputs.values(block));
    }
    probabilities.finish(params, work).store(o);
  }

  KILN_DEVICE static Scores products(const ForwardParams& params, const Work& work,
                                     const Queries& queries, const Source& keys, int wave_row) {
    const QChunk q{Arch::shared_base()};
    const KChunk k{q.base + kPlanes * QChunk::kBytes};
    Scores s;
    s.clear();
    KILN_NO_UNROLL
    for (int first = 0; first < keys.columns; first += KChunk::kColumns) {
      TileCopy<Arch, QChunk, kThreads, Element> q_copy(q);
      KvCopy<KChunk> k_copy(k);
      Arch::sync_block();  // No wave still reads the last chunk.
      q_copy.start(queries.from_column(first));
      k_copy.start(keys.from_column(first));
      q_copy.finish();
      k_copy.finish();
      Arch::sync_block();
      s.add(0, sum_over_planes<kPlanes, Scores>([&](Scores& sum, int left, int right) {
              const SharedOperand<Arch, QChunk> rows{plane_of(q, left), wave_row};
              mma_abt(sum, transformed_queries<Traits>(params, work, rows), plane_of(k, right));
            }));
    }
    return s;
  }

  KILN_DEVICE static void add_values(Output& o, const Scores& probabilities, const Source& values) {
    using Part = Accumulator<VChunk::kColumns>;
    const auto p = to_planes<Element>(probabilities);
    const VChunk v{Arch::shared_base()};
    KILN_NO_UNROLL
    for (int chunk = 0; chunk * VChunk::kColumns < values.columns; ++chunk) {
      KvCopy<VChunk> copy(v);
      Arch::sync_block();  // No wave still reads the last chunk.
      copy.start(values.from_column(chunk * VChunk::kColumns));
      copy.finish();
      Arch::sync_block();
      o.add(chunk, sum_over_planes<kPlanes, Part>([&](Part& sum, int left, int right) {
              mma_ab(sum, p[left], plane_of(v, right));
            }));
    }
  }
};

}  // namespace kiln

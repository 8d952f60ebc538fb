// Forward attention on any target (pipeline v2).
//
// A block takes one tile of query rows, and each of its waves an equal share of them. All waves
// both copy and multiply. Shared memory holds one K and one V tile: V arrives during Q·Kᵀ, and the
// next K during the softmax and P·V. Q stays in shared memory, or passes through K's and V's place
// into registers. A lane holds its share of S, P and O, and on AMD one K or V tile in transit.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/tile/mma.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/tile_copy.hpp"

namespace kiln {

template <class Instance>
struct PortableForward {
  using Traits = ForwardTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using QTile = SharedTile<Arch, Element, Traits::kBlockM, Traits::kHeadDimQk>;
  using KTile = SharedTile<Arch, Element, Traits::kBlockN, Traits::kHeadDimQk>;
  using VTile = TransposableTile<Arch, Element, Traits::kBlockN, Traits::kHeadDimV>;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kWaves * Arch::kWaveSize;
  static constexpr int kBlocksPerCu = Traits::kBlocksPerCu;
  static constexpr int kKOffset = Traits::kQInRegisters ? 0 : QTile::kBytes;
  static constexpr int kSharedBytes =
      max_of(QTile::kBytes, kKOffset + KTile::kBytes + VTile::kBytes);
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "the tiles do not fit: lower block_n");

  struct Params {
    ForwardParams call;
    TileOrder order;
    unsigned first_tile;
  };

  KILN_DEVICE static void run(const Params& params) {
    const auto place = params.order.single(params.first_tile + Arch::block_index());
    Work work;
    if (locate_work<Traits>(params.call, 0, place, work)) attend(params.call, work);
  }

 private:
  KILN_DEVICE static void attend(const ForwardParams& params, const Work& work) {
    const int wave_row = Arch::uniform(Arch::thread_index() / Arch::kWaveSize) * Traits::kWaveRows;
    const int kv_head = work.head / params.heads_per_kv;
    const auto keys = input(params, work, params.k, kv_head, work.keys, params.head_dim_qk);
    const auto values = input(params, work, params.v, kv_head, work.keys, params.head_dim_v);
    const KTile k{Arch::shared_base() + kKOffset};
    const VTile v{k.base + KTile::kBytes};
    TileCopy<Arch, KTile, kThreads> k_copy(k);
    TileCopy<Arch, VTile, kThreads> v_copy(v);

    const auto q = load_queries(params, work, wave_row, [&] {
      k_copy.start(keys.from_row(work.last_block * Traits::kBlockN));
    });
    WaveProbabilities<Traits> probabilities(params, work, work.first_row + wave_row);
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN> s;
    OperandTile<Arch, Element, Traits::kWaveRows, Traits::kBlockN> p;
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kHeadDimV> o;
    o.clear();

    KILN_NO_UNROLL
    for (int block = work.last_block; block >= 0;) {
      k_copy.finish();
      Arch::sync_block();  // K is in, and no wave still reads the last V.
      v_copy.start(values.from_row(block * Traits::kBlockN));
      s.clear();
      mma_abt(s, q, k);

      v_copy.finish();
      Arch::sync_block();  // V is in, and no wave still reads K.
      const int next = work.visible_block_after<Traits>(params, block);
      if (next >= 0) k_copy.start(keys.from_row(next * Traits::kBlockN));
      probabilities.update(params, work, s, block).apply(o);
      p.convert(s);
      mma_ab(o, p, v);
      block = next;
    }
    probabilities.finish(params, work).store(o);
  }

  KILN_DEVICE static GlobalTile<const Element> input(const ForwardParams& params, const Work& work,
                                                     const TensorView<const void>& tensor, int head,
                                                     RowRange rows, int columns) {
    return work.slice<const Element>(tensor, head, rows, columns,
                                     !Traits::kGeneral || params.vector_inputs);
  }

  // Gives the wave's queries as a left operand, and calls start_keys as soon as K's place is free.
  template <class StartKeys>
  KILN_DEVICE static auto load_queries(const ForwardParams& params, const Work& work, int wave_row,
                                       StartKeys start_keys) {
    const SharedOperand<Arch, QTile> shared{{Arch::shared_base()}, wave_row};
    TileCopy<Arch, QTile, kThreads> copy(shared.tile);
    copy.start(input(params, work, params.q, work.head, work.queries, params.head_dim_qk)
                   .from_row(work.first_row));
    if constexpr (Traits::kQInRegisters) {
      copy.finish();
      Arch::sync_block();
      OperandTile<Arch, Element, Traits::kWaveRows, Traits::kHeadDimQk> held;
      held.load(shared);
      transform_queries<Traits>(params, work, held);
      Arch::sync_block();
      start_keys();
      return held;
    } else {
      start_keys();
      copy.finish();  // The main loop's first barrier covers it.
      return shared;
    }
  }
};

}  // namespace kiln

// Forward attention on any target (pipeline v2).
//
// A block takes one tile of query rows, and each of its waves an equal share of them. All waves
// both copy and multiply. Shared memory holds one K and one V tile: V arrives during Q·Kᵀ, and the
// next K during the softmax and P·V. Q stays in shared memory, or passes through K's and V's place
// into registers. A lane holds its share of S, P and O, and on AMD one K or V tile in transit.
// 8-bit inputs become bf16 on their way into shared memory.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/inputs.hpp"
#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/attention/tile_per_block.hpp"
#include "kiln/tile/mma.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/tile_copy.hpp"

namespace kiln {

template <class Instance>
struct PortableForward {
  using Traits = ForwardTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Operand = OperandOf<Element>;
  using QTile = SharedTile<Arch, Operand, Traits::kBlockM, Traits::kHeadDimQk>;
  using KTile = SharedTile<Arch, Operand, Traits::kBlockN, Traits::kHeadDimQk>;
  using VTile = TransposableTile<Arch, Operand, Traits::kBlockN, Traits::kHeadDimV>;
  using Params = TilePerBlock;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kWaves * Arch::kWaveSize;
  static constexpr int kBlocksPerCu = Traits::kBlocksPerCu;
  static constexpr int kKOffset = Traits::kQInRegisters ? 0 : QTile::kBytes;
  static constexpr int kSharedBytes =
      max_of(QTile::kBytes, kKOffset + KTile::kBytes + VTile::kBytes);
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "the tiles do not fit: lower block_n");

  KILN_DEVICE static void run(const Params& params) {
    Work work;
    if (params.locate<Traits>(work)) attend(params.call, work);
  }

 private:
  template <class Tile>
  using KvCopy =
      TileCopy<Arch, Tile, kThreads, typename Traits::KvElement, typename Inputs<Traits>::KvMatrix>;

  KILN_DEVICE static void attend(const ForwardParams& params, const Work& work) {
    const int wave_row = Arch::uniform(Arch::thread_index() / Arch::kWaveSize) * Traits::kWaveRows;
    const int last_block = Arch::uniform(work.last_block);
    const Inputs<Traits> inputs(params, work);
    const KTile k{Arch::shared_base() + kKOffset};
    const VTile v{k.base + KTile::kBytes};
    KvCopy<KTile> k_copy(k);
    KvCopy<VTile> v_copy(v);

    k_copy.announce(inputs.keys(last_block));
    v_copy.announce(inputs.values(last_block));
    const auto q =
        load_queries(params, work, wave_row, [&] { k_copy.start(inputs.keys(last_block)); });
    WaveProbabilities<Traits> probabilities(params, work, work.first_row + wave_row);
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN> s;
    OperandTile<Arch, Operand, Traits::kWaveRows, Traits::kBlockN> p;
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kHeadDimV> o;
    o.clear();

    KILN_NO_UNROLL
    for (int block = last_block; block >= 0;) {
      k_copy.finish();
      Arch::sync_block();  // K is in, and no wave still reads the last V.
      v_copy.start(inputs.values(block));
      const int next = work.visible_block_after<Traits>(params, block);
      k_copy.announce(inputs.keys(max_of(next, 0)));
      s.clear();
      mma_abt(s, q, k);

      v_copy.finish();
      Arch::sync_block();  // V is in, and no wave still reads K.
      k_copy.start_if(next >= 0, inputs.keys(max_of(next, 0)));
      v_copy.announce(inputs.values(max_of(next, 0)));
      probabilities.update(params, work, s, block).apply(o);
      p.convert(s);
      mma_ab(o, p, v);
      block = next;
    }
    probabilities.finish(params, work).store(o);
  }

  // Gives the wave's queries as a left operand, and calls start_keys as soon as K's place is free.
  template <class StartKeys>
  KILN_DEVICE static auto load_queries(const ForwardParams& params, const Work& work, int wave_row,
                                       StartKeys start_keys) {
    const SharedOperand<Arch, QTile> shared{{Arch::shared_base()}, wave_row};
    TileCopy<Arch, QTile, kThreads, Element> copy(shared.tile);
    copy.start(Inputs<Traits>(params, work).queries());
    if constexpr (Traits::kQInRegisters) {
      copy.finish();
      Arch::sync_block();
      OperandTile<Arch, Operand, Traits::kWaveRows, Traits::kHeadDimQk> held;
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

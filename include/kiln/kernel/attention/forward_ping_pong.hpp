// Forward attention on gfx950 (pipeline v3).
//
// A block takes one tile of query rows with eight waves, two to an execution unit. One of the two
// multiplies while the other does its softmax, and at each barrier they swap: the later four waves
// pass one barrier more at the start, and so stay half a step behind.
//
// Step i multiplies block i's K and block i − 1's V, which lie together in one of three stages of
// shared memory. All waves copy a share of the stage two steps ahead, through no register. A lane
// holds its share of Q, S, P and O.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/inputs.hpp"
#include "kiln/kernel/attention/ping_pong_stages.hpp"
#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/attention/tile_per_block.hpp"
#include "kiln/tile/guarded_load.hpp"
#include "kiln/tile/mma.hpp"

namespace kiln {

template <class Instance>
struct PingPongForward {
  using Traits = ForwardTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Stages = PingPongStages<Traits>;
  using Params = TilePerBlock;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kWaves * Arch::kWaveSize;
  static constexpr int kBlocksPerCu = Traits::kBlocksPerCu;
  static constexpr int kSharedBytes = Stages::kBytes;
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "the stages do not fit: lower block_n");
  static_assert(Traits::kWaves == 8);

  KILN_DEVICE static void run(const Params& params) {
    Work work;
    if (params.locate<Traits>(work)) attend(params.call, work);
  }

 private:
  KILN_DEVICE static void attend(const ForwardParams& params, const Work& work) {
    const int wave = Arch::uniform(Arch::thread_index() / Arch::kWaveSize);
    const bool trails = wave >= Traits::kWaves / 2;
    const int wave_row = wave * Traits::kWaveRows;
    const auto q = load_queries(params, work, wave_row);
    WaveProbabilities<Traits> probabilities(params, work, work.first_row + wave_row);
    Stages stages(params, work, wave);
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN> s;
    OperandTile<Arch, Element, Traits::kWaveRows, Traits::kBlockN> p{};
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kHeadDimV> o;
    o.clear();

    if (trails) Arch::swap_roles();
    KILN_NO_UNROLL
    do {
      const int block = stages.block();
      Arch::swap_roles();  // All shares of this stage are in, and no wave still reads the last.
      Arch::template set_priority<1>();
      mma_ab(o, p, stages.v());
      s.clear();
      mma_abt(s, q, stages.k());
      stages.advance(params, work);
      Arch::template set_priority<0>();

      Arch::swap_roles();
      probabilities.update(params, work, s, block).apply(o);
      p.convert(s);
    } while (stages.block() >= 0);
    if (!trails) Arch::swap_roles();

    mma_ab(o, p, stages.v());
    stages.drain();
    probabilities.finish(params, work).store(o);
  }

  KILN_DEVICE static auto load_queries(const ForwardParams& params, const Work& work,
                                       int wave_row) {
    const auto queries = Inputs<Traits>(params, work).queries();
    OperandTile<Arch, Element, Traits::kWaveRows, Traits::kHeadDimQk> q;
    q.load(GlobalOperand<Arch, Element, Traits::kWaveRows>{
        queries.from_row(min_of(wave_row, queries.rows))});
    transform_queries<Traits>(params, work, q);
    return q;
  }
};

}  // namespace kiln

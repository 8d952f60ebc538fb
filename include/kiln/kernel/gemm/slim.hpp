// GEMM on Hopper for a dense call of a few tokens, which lasts as long as its weights take to read.
//
// W is divided in stripes of 16 channels, so that every SM gets an even share. A block's waves
// divide K, and each streams its own steps (slim_stream.hpp) and multiplies them (slim_step.hpp).
// They meet only at the end (slim_epilogue.hpp).
#pragma once

#include "kiln/kernel/gemm/slim_epilogue.hpp"
#include "kiln/kernel/gemm/slim_stages.hpp"
#include "kiln/kernel/gemm/slim_step.hpp"
#include "kiln/kernel/gemm/slim_stream.hpp"

namespace kiln {

template <class Instance>
struct SlimGemm {
  using Stages = SlimGemmStages<Instance>;
  using Arch = typename Stages::Arch;
  using Params = SlimGemmParams;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Stages::kWaves * Arch::kWaveSize;
  static constexpr int kBlocksPerCu = 1;
  static constexpr int kSharedBytes = Stages::kBytes;
  static constexpr bool kStartsEarly = true;
  static constexpr bool kMayRunAlone = true;

  KILN_DEVICE static void run(const Params& params) {
    Arch::admit_next_launch();
    const SlimGemmSeat<Stages> seat(params);
    const SlimGemmStream<Stages> stream(params.call, seat);

    const std::uint32_t ring = Stages::ring(seat.wave);
    KILN_NO_UNROLL
    for (int i = 0; i < Stages::kCount; ++i) {
      // Before the loop, ptxas would put the wait ahead of all the arithmetic above.
      Arch::await_earlier_launches();
      stream.start(ring + i * Stages::kStageBytes, seat.turn + i * seat.turns);
    }
    typename Stages::Sums sums{};
    unsigned place = 0;
    KILN_NO_UNROLL
    for (int step = seat.turn; step < seat.steps; step += seat.turns) {
      const std::uint32_t stage = ring + place * Stages::kStageBytes;
      place = place + 1 < Stages::kCount ? place + 1 : 0;
      stream.wait();
      SlimGemmStep<Stages> operands(stage, seat.stripes);
      stream.start(stage, step + Stages::kCount * seat.turns);
      operands.add_products(sums);
    }
    SlimGemmEpilogue<Stages>(params.call, seat).run(sums);
  }
};

}  // namespace kiln

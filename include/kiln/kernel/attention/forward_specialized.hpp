// Forward attention on Hopper (pipeline v3): persistent and warp-specialised.
//
// One block stays on each SM. Its first group picks tiles and drives the copy engine
// (specialized_producer.hpp). That group gives its registers to two, three or four consumer groups
// of 64 query rows each (specialized_consumer.hpp). A consumer lane holds block_n / 2 registers of
// S, block_n / 4 of P and head_dim_v / 2 of O. Q, K, V and O all pass through shared memory
// (specialized_stages.hpp).
#pragma once

#include "kiln/kernel/attention/specialized_consumer.hpp"
#include "kiln/kernel/attention/specialized_producer.hpp"
#include "kiln/kernel/attention/specialized_stages.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

template <class Instance>
struct SpecializedForward {
  using Traits = ForwardTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Stages = SpecializedStages<Traits>;
  using Params = SpecializedParams;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = (1 + Stages::kGroups) * Arch::kGroupThreads;
  static constexpr int kBlocksPerCu = 1;
  static constexpr int kSharedBytes = Stages::kBytes;
  static constexpr bool kStartsEarly = true;

  // Every thread starts with an equal share of the SM's 65,536 registers, in multiples of 8.
  static constexpr int kLaunchRegisters = 65536 / kThreads / 8 * 8;
  static constexpr int kProducerRegisters = [] {
    if (Stages::kGroups > 2) return 32;
    // Widening wants more, and the largest accumulators can spare none.
    const bool crowded = Traits::kBlockN * 3 / 4 + Traits::kHeadDimV / 2 > 192;
    return Traits::kQuantized && !crowded ? 56 : 40;
  }();
  static constexpr int kConsumerRegisters =
      kLaunchRegisters + (kLaunchRegisters - kProducerRegisters) / Stages::kGroups / 8 * 8;

  KILN_DEVICE static void run(const Params& params) {
    if (Arch::thread_index() == 0) Stages::init();
    if (Arch::thread_index() == Arch::kWaveSize) {
      for (const auto* map : {&params.q, &params.k, &params.v}) Arch::prefetch_map(*map);
    }
    Arch::sync_block();
    join_stream<Arch>();

    const int group = Arch::uniform(Arch::thread_index() / Arch::kGroupThreads);
    if (group == 0) {
      Arch::template yield_registers<kProducerRegisters>();
      Producer<Traits, kProducerRegisters>::run(params);
    } else {
      Arch::template claim_registers<kConsumerRegisters>();
      Consumer<Traits>(params, group - 1).run();
    }
  }
};

}  // namespace kiln

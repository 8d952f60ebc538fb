// Backward attention on Hopper (pipeline v3): persistent and warp-specialised.
//
// One block of four groups stays on each SM, and takes one block of keys after another. Two key
// groups hold dK and dV in registers while the queries pass (backward_specialized_keys.hpp), and
// leave each step's dS in shared memory. From that the query group makes dQ, and adds it to the
// sums in global memory (backward_specialized_queries.hpp). No group waits for another but through
// rings of stages, so one's products fill the others' gaps.
//
// The fourth group serves these three: it picks and loads the work
// (backward_specialized_producer.hpp), and orders the blocks' turns at the sums
// (backward_specialized_turns.hpp).
#pragma once

#include "kiln/kernel/attention/backward_specialized_keys.hpp"
#include "kiln/kernel/attention/backward_specialized_producer.hpp"
#include "kiln/kernel/attention/backward_specialized_queries.hpp"
#include "kiln/kernel/attention/backward_specialized_stages.hpp"
#include "kiln/kernel/attention/backward_specialized_turns.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

// Calls whose queries are cut into parts have a kernel of their own. As a branch, their stores cost
// the main loop registers, and every call 2% at head size 128.
template <class Instance, bool kInParts = false>
struct SpecializedBackward {
  struct Traits : BackwardTraits<Instance> {
    static constexpr bool kCutsQueries = kInParts;
  };
  using Arch = typename Traits::Arch;
  using Stages = BackwardStages<Traits>;
  using Params = SpecializedBackwardParams;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = (2 + Stages::kKeyGroups) * Arch::kGroupThreads;
  static constexpr int kBlocksPerCu = 1;
  static constexpr int kSharedBytes = Stages::kBytes;
  static constexpr bool kStartsEarly = true;

  // The four groups' lanes share 512 registers. ptxas keeps 26 of each group's from its products.
  static constexpr int kProducerRegisters = 32;
  static constexpr int kQueryRegisters =
      QueryGroup<Traits>::kPieceColumns > 64 ? 96 : 32 + QueryGroup<Traits>::kPieceColumns / 2;
  static constexpr int kKeyRegisters = (512 - kProducerRegisters - kQueryRegisters) / 2;

  KILN_DEVICE static void run(const Params& params) {
    if (Arch::thread_index() == 0) Stages::init();
    if (Arch::thread_index() == Arch::kWaveSize) {
      for (const auto* map : {&params.k, &params.q, &params.v, &params.d_o})
        Arch::prefetch_map(*map);
    }
    Arch::sync_block();
    join_stream<Arch>();

    const int wave = Arch::uniform(Arch::thread_index() / Arch::kWaveSize);
    const int group = wave / Stages::kGroupWaves;
    if (group == 0) {
      Arch::template yield_registers<kProducerRegisters>();
      serve(params, wave);
    } else if (group == 1) {
      Arch::template yield_registers<kQueryRegisters>();
      QueryGroup<Traits>(params.call).run();
    } else {
      Arch::template claim_registers<kKeyRegisters>();
      hold_keys(params, wave - 2 * Stages::kGroupWaves);
    }
  }

 private:
  KILN_DEVICE static void serve(const Params& params, int wave) {
    if (wave == 0) return BackwardProducer<Traits>::load_queries(params);
    if (!Arch::elect_lane()) return;
    if (wave == 1) {
      BackwardProducer<Traits>::load_keys(params);
    } else if (wave == 2) {
      Turns<Traits>::give(params.call);
    } else {
      Turns<Traits>::count(params.call);
    }
  }

  KILN_DEVICE static void hold_keys(const Params& params, int key_wave) {
    if constexpr (!Stages::kSharedKeys) {
      KeyGroup<Traits, KeyRole::kBoth>(params, key_wave).run();
    } else if (key_wave < Stages::kGroupWaves) {
      KeyGroup<Traits, KeyRole::kDv>(params, key_wave).run();
    } else {
      KeyGroup<Traits, KeyRole::kDk>(params, key_wave).run();
    }
  }
};

}  // namespace kiln

// GEMM on Hopper (pipeline v3): warp-specialised, for dense, grouped and routed calls.
//
// It computes the transpose, Cᵀ = W·Aᵀ. A product always has 64 rows but any number of columns, so
// the weights' channels are its rows and the tokens its columns: few tokens then cost few cycles.
//
// The first group of a block finds the tiles (specialized_scout.hpp) and loads them
// (specialized_boxes.hpp, specialized_gather.hpp). The consumer groups multiply
// (specialized_consumer.hpp) and store (specialized_epilogue.hpp). Each of those has one or two
// slabs of 64 channels, and a lane holds block_m / 2 registers for each slab.
// specialized_stages.hpp has all that they share.
//
// The rows may come from registers, which is where MX weights are decoded (specialized_mx.hpp).
#pragma once

#include "kiln/kernel/gemm/specialized_boxes.hpp"
#include "kiln/kernel/gemm/specialized_consumer.hpp"
#include "kiln/kernel/gemm/specialized_gather.hpp"
#include "kiln/kernel/gemm/specialized_scout.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"

namespace kiln {

template <class Instance>
struct SpecializedGemm {
  using Stages = GemmStages<Instance>;
  using Arch = typename Stages::Arch;
  using Params = SpecializedGemmParams;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = (1 + Stages::kAllGroups) * Arch::kGroupThreads;
  static constexpr int kBlocksPerCu = Instance::kConfig.blocks_per_cu;
  static constexpr int kSharedBytes = Stages::kBytes;
  static constexpr bool kStartsEarly = true;

  // Three groups start with 168 registers a lane, and four with 128. Other tiles need no more than
  // they start with.
  static constexpr int kGroups = Stages::kAllGroups;
  static constexpr bool kMovesRegisters = (kGroups == 2 || kGroups == 3) && kBlocksPerCu == 1;
  static constexpr int kAllRegisters = kGroups == 2 ? 3 * 168 : 4 * 128;
  static constexpr int kGatherRegisters = Stages::kTokens > 128 ? 72 : 56;
  static constexpr int kProducerRegisters = Stages::kRouted && !Stages::kMx ? kGatherRegisters : 40;
  static constexpr int kConsumerRegisters = (kAllRegisters - kProducerRegisters) / kGroups / 8 * 8;

  KILN_DEVICE static void run(const Params& params) {
    Arch::admit_next_launch();
    if (Arch::thread_index() == 0) Stages::init(params);
    if (Arch::thread_index() == Arch::kWaveSize) {
      Arch::prefetch_map(params.w);
      if constexpr (Stages::kMx) Arch::prefetch_map(params.w_scales);
      if (!Stages::gathers_rows(params.call)) Arch::prefetch_map(params.a);
      if constexpr (!Stages::kRouted) {
        if (params.end_box.rows > 0) Arch::prefetch_map(params.a_end);
        Arch::prefetch_map(params.c);
      }
    }
    Arch::sync_block();
    if (params.cluster.sharers > 1) Arch::sync_cluster();

    const int wave = Arch::uniform(Arch::thread_index() / Arch::kWaveSize);
    if (wave < Stages::kGroupWaves) {
      if constexpr (kMovesRegisters) Arch::template yield_registers<kProducerRegisters>();
      produce(params, wave);
    } else {
      if constexpr (kMovesRegisters) Arch::template claim_registers<kConsumerRegisters>();
      GemmConsumer<Stages>(params, wave / Stages::kGroupWaves - 1).run();
    }
  }

 private:
  KILN_DEVICE static void produce(const Params& params, int wave) {
    const bool gathers_rows = Stages::gathers_rows(params.call);
    const int gatherer = Arch::thread_index() - 2 * Arch::kWaveSize;
    if (wave == 0) {
      if (!Arch::elect_lane()) return;
      if constexpr (!Stages::kLoadsApart) {
        if (!gathers_rows) return load_boxes<Stages, WeightBoxes, TokenBoxes>(params);
      }
      load_boxes<Stages, WeightBoxes>(params);
    } else if (wave == 1) {
      GemmScout<Stages>(params).run();
    } else if (gathers_rows) {
      if constexpr (Stages::kRouted) gather<Stages, GatheredRows<Stages>>(params, gatherer);
    } else if constexpr (Stages::kBlockScales) {
      gather<Stages, NothingGathered>(params, gatherer);
    } else if constexpr (Stages::kLoadsApart) {
      if (wave == 2 && Arch::elect_lane()) load_boxes<Stages, TokenBoxes>(params);
    }
  }
};

}  // namespace kiln

// Backward attention on any target (pipeline v2): one main loop, for a pass over either side.
//
// In the pass over keys, a block owns a tile of them and steps along the queries of all the heads
// that share it. Its waves hold dK and dV, and compute Sᵀ and dPᵀ, so that Pᵀ and dSᵀ feed the next
// products from registers. It adds its part of dQ to sums in float, atomically. A deterministic or
// general instance leaves that out, and has a pass over queries too: the same loop with the sides
// swapped, whose waves hold dQ. No block then meets another's results.
//
// `Products` is where the operands wait: WholeHeadProducts or ChunkedHeadProducts.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/backward_pass.hpp"
#include "kiln/kernel/attention/backward_statistics.hpp"
#include "kiln/kernel/attention/score_gradients.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

template <class Instance, Side kSide, template <class> class ProductsOf>
struct PortableBackward {
  using Traits = PassTraits<Instance, kSide>;
  using Arch = typename Traits::Arch;
  using Products = ProductsOf<Traits>;
  using Statistics =
      std::conditional_t<Traits::kOfKeys, StepStatistics<Traits>, OwnStatistics<Traits>>;
  using Params = PassParams;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kThreads;
  static constexpr int kBlocksPerCu = Traits::kBlocksPerCu;
  static constexpr int kSharedBytes =
      max_of(Products::kStartBytes, Products::kSharedBytes + Statistics::kSharedBytes);
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes,
                "the tiles do not fit: lower block_m, stages or columns, or raise held");

  KILN_DEVICE static void run(const Params& params) {
    const BackwardParams& call = params.call;
    const auto [index, block] = params.order.place(params.first_block + Arch::block_index());
    const unsigned heads = call.forward.num_heads_q / heads_per_block(call);
    // The order starts at the end. Under a causal mask the first keys have the most work.
    const int rank = block / params.slices;
    SequenceTile tile{static_cast<int>(index / heads), kOfKeys ? params.tiles - 1 - rank : rank};
    if (kOfKeys && Traits::kGroupMode != Feature::kOff && call.total_keys > 0) {
      tile = packed_tile<Traits::kRows>(call.forward.keys, call.forward.batch, tile.index);
    }
    SequenceHead head;
    if (!locate_head<Traits::kGroupMode>(call.forward, Arch::uniform(tile.sequence),
                                         index % heads * heads_per_block(call), head)) {
      return;
    }
    // Otherwise what the main loop derives from these loaded values would take vector instructions.
    head.queries = {Arch::uniform(head.queries.start), Arch::uniform(head.queries.length)};
    head.keys = {Arch::uniform(head.keys.start), Arch::uniform(head.keys.length)};
    const int first_row = Arch::uniform(tile.index) * Traits::kRows;
    if (first_row < 0 || first_row >= (kOfKeys ? head.keys : head.queries).length) return;
    differentiate(call, head, first_row,
                  Traits::kSliced ? block % params.slices * Traits::kQkColumns : 0);
  }

 private:
  static constexpr bool kOfKeys = Traits::kOfKeys;
  using Gradients = WaveGradients<Traits, kSide, Traits::kWaveRows, Traits::kStep>;
  using QkGradient = typename Traits::template Accumulator<Traits::kQkColumns>;
  using VGradient = typename Traits::template Accumulator<Traits::kVColumns>;

  KILN_DEVICE static int heads_per_block(const BackwardParams& params) {
    return kOfKeys ? params.heads_per_gradient : 1;
  }

  KILN_DEVICE static void differentiate(const BackwardParams& params, const SequenceHead& head,
                                        int first_row, int first_column) {
    const int wave_row = Arch::uniform(Arch::thread_index() / Arch::kWaveSize) * Traits::kWaveRows;
    const BlockRange blocks =
        kOfKeys
            ? query_blocks_of<Traits, Traits::kRows, Traits::kStep>(params, head, first_row)
            : key_blocks_of<Traits, Traits::kRows, Traits::kStep>(params.forward, head, first_row);
    QkGradient d_qk{};
    VGradient dv{};
    if (blocks.count() > 0) {
      const HeadTensors<Traits> own{params, head};
      Products products(SideRows<Traits>::of(kSide, own).from_row(first_row), wave_row,
                        first_column);
      accumulate(own, first_row + wave_row, blocks, products, d_qk, dv);
    }

    const HeadTensors<Traits> own{Arch::reloaded(params), head};
    const auto store = [&](const auto& tensor, auto& gradient, float gain) {
      gradient.scale(gain);
      store_tile(tensor.from_row(first_row + wave_row).from_column(first_column), gradient);
    };
    store(kOfKeys ? own.dk() : own.dq(), d_qk, own.params.qk_gain);
    if constexpr (kOfKeys) store(own.dv(), dv, own.params.v_gain);
  }

  KILN_DEVICE static void accumulate(const HeadTensors<Traits>& own, int first_row,
                                     const BlockRange& blocks, Products& products, QkGradient& d_qk,
                                     VGradient& dv) {
    const BackwardParams& params = own.params;
    Walk<Traits> walk(own, blocks);
    Gradients gradients(params.forward, walk.head(), first_row);
    Statistics statistics(Arch::shared_base() + Products::kSharedBytes, own, first_row);
    statistics.start(walk);
    products.start(walk);
    statistics.finish();

    KILN_NO_UNROLL
    do {
      const Step<Traits> step = walk.step();
      walk.advance(params);
      statistics.start(walk);
      auto [p, ds] = products.multiply(step, walk);  // S and dP, so far.
      auto derivatives =
          gradients.to_probabilities(params.forward, step.head, p, step.block, statistics.shifts());
      gradients.to_score_gradients(params, step.head, p, ds, derivatives, step.block,
                                   statistics.deltas());
      if constexpr (kOfKeys) products.add_dv(dv, p, step);
      products.add_dqk(d_qk, ds, step);
      statistics.finish();
      products.end_step(step, walk);
      if (kOfKeys && walk.starts_head())
        gradients = {Arch::reloaded(params.forward), walk.head(), first_row};
    } while (!walk.has_ended());
  }
};

}  // namespace kiln

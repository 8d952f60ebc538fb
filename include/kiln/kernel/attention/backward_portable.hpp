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
    SequenceHead head;
    if (!locate_head<Traits::kGroupMode>(call.forward, index / heads,
                                         index % heads * heads_per_block(call), head)) {
      return;
    }
    // Or what the main loop derives from these loaded values would take vector instructions.
    head.queries = {Arch::uniform(head.queries.start), Arch::uniform(head.queries.length)};
    head.keys = {Arch::uniform(head.keys.start), Arch::uniform(head.keys.length)};
    const int first_column = Traits::kSliced ? block % params.slices * Traits::kQkColumns : 0;
    // The order starts at the end. Under a causal mask the first keys have the most work.
    const int rank = block / params.slices;
    int first_row = (kOfKeys ? params.tiles - 1 - rank : rank) * Traits::kRows;
    KILN_NO_UNROLL
    while (first_row < (kOfKeys ? head.keys : head.queries).length) {
      differentiate(call, head, first_row, first_column);
      // In group mode the number of tiles is only an estimate for the keys.
      if (!kOfKeys || Traits::kGroupMode == Feature::kOff) break;
      first_row += params.tiles * Traits::kRows;
      Arch::sync_block();
    }
  }

 private:
  static constexpr bool kOfKeys = Traits::kOfKeys;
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
    const HeadTensors<Traits> own{params, head};
    if (blocks.count() > 0) {
      Products products(SideRows<Traits>::of(kSide, own, first_row), wave_row, first_column);
      accumulate(own, first_row + wave_row, blocks, products, d_qk, dv);
    }

    const auto store = [&](const auto& tensor, auto& gradient, float gain) {
      gradient.scale(gain);
      store_tile(tensor.from_row(first_row + wave_row).from_column(first_column), gradient);
    };
    store(kOfKeys ? own.dk() : own.dq(), d_qk, params.qk_gain);
    if constexpr (kOfKeys) store(own.dv(), dv, params.v_gain);
  }

  KILN_DEVICE static void accumulate(const HeadTensors<Traits>& own, int first_row,
                                     const BlockRange& blocks, Products& products, QkGradient& d_qk,
                                     VGradient& dv) {
    const BackwardParams& params = own.params;
    const int heads = heads_per_block(params);
    const auto step_at = [&](int member, int index) {
      Step<Traits> step{params, own.head, blocks[index], member < heads};
      step.head.head += min_of(member, heads - 1);
      return step;
    };
    Statistics statistics(Arch::shared_base() + Products::kSharedBytes, own, first_row);
    statistics.start(step_at(0, 0));
    products.start(step_at(0, 0));

    KILN_NO_UNROLL
    for (int member = 0; member < heads; ++member) {
      const WaveGradients<Traits, kSide, Traits::kWaveRows, Traits::kStep> gradients(
          params.forward, step_at(member, 0).head, first_row);
      KILN_NO_UNROLL
      for (int index = 0; index < blocks.count(); ++index) {
        const bool is_last = index + 1 == blocks.count();
        const Step<Traits> step = step_at(member, index);
        const Step<Traits> next = step_at(is_last ? member + 1 : member, is_last ? 0 : index + 1);
        statistics.finish();
        auto [p, ds] = products.multiply(step, next);  // S and dP, so far.
        statistics.start(next);
        auto derivatives = gradients.to_probabilities(params.forward, step.head, p, step.block,
                                                      statistics.shifts());
        gradients.to_score_gradients(params, step.head, p, ds, derivatives, step.block,
                                     statistics.deltas());
        if constexpr (kOfKeys) products.add_dv(dv, p, step);
        products.add_dqk(d_qk, ds, step, next);
      }
    }
  }
};

}  // namespace kiln

// GEMM's portable pipeline (v2): dense, grouped and routed products on every target.
//
// A block takes a tile of C. Its waves share A through shared memory, and each streams its own
// stripes of W into registers. While a step is multiplied, all of the next one is on its way.
// MX is decoded to 16 bits: W just before it is multiplied, and A on its way to shared memory.
//
// A lane holds block_m · block_n / threads sums, one step of its wave's W, and its share of a step
// of A unless the target copies that in the background. Shared memory holds one or two steps of A.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/gemm/portable_activations.hpp"
#include "kiln/kernel/gemm/portable_mx_activations.hpp"
#include "kiln/kernel/gemm/portable_mx_weights.hpp"
#include "kiln/kernel/gemm/portable_output.hpp"
#include "kiln/kernel/gemm/portable_scales.hpp"
#include "kiln/kernel/gemm/portable_weights.hpp"
#include "kiln/kernel/gemm/tile_walk.hpp"

namespace kiln {

template <class Instance>
struct PortableGemm {
  using Traits = PortableGemmTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Sums = typename Traits::Sums;
  using Tile = typename Traits::ATile;
  using Activations =
      std::conditional_t<Traits::kMxA, MxActivationCopy<Traits>, ActivationCopy<Traits>>;
  using Weights = std::conditional_t<Traits::kMx, MxWeightStream<Traits>, WeightStream<Traits>>;
  using Params = TileWalk;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kThreads;
  static constexpr int kBlocksPerCu = Instance::kConfig.blocks_per_cu;
  static constexpr int kStageBytes = Traits::ATile::kBytes + BlockScales<Traits>::kBytes;
  static constexpr int kSharedBytes =
      max_of(Traits::kStages * kStageBytes, PortableOutput<Traits>::kBytes);
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "A's stages do not fit: lower block_k");

  KILN_DEVICE static void run(const Params& given) {
    if constexpr (Traits::kOperandBytes == 1 && requires { Arch::has_8_bit_products(); }) {
      if (!Arch::has_8_bit_products()) __builtin_trap();  // Selection refuses it there.
    }
    walk_tiles<PortableGemm>(given);
  }

  KILN_DEVICE static void sum_products(const Params& params, const GemmTile& tile, Sums& sums) {
    const GemmParams& call = params.call;
    const auto steps = StepRange::of<Traits::kBlockK>(call.weight.k, tile.part, params.order.parts);
    if (steps.first >= steps.end) return;
    const auto end =
        static_cast<int>(min_of<unsigned>(steps.end * unsigned{Traits::kBlockK}, call.weight.k));
    const std::uint32_t base = Arch::shared_base();
    const auto stage_of = [&](unsigned step) {
      return Tile{base + step % Traits::kStages * kStageBytes};
    };

    Activations a(call, tile.rows, end);
    BlockScales<Traits> scales(call, tile, steps.first);
    Weights w(call, tile, end);
    a.start(stage_of(steps.first), steps.first);
    scales.start(steps.first);
    KILN_UNROLL
    for (int chunk = 0; chunk < Traits::kChunks; ++chunk) {
      Arch::keep_load_order();  // The loop's waits count loads, and so need these in its own order.
      w.load(steps.first, chunk);
    }

    const int first_stripe = Traits::first_stripe();
    KILN_NO_UNROLL
    for (int step = steps.first; step < steps.end; ++step) {
      const Tile stage = stage_of(step);
      if constexpr (Traits::kStages == 1) Arch::sync_block();
      a.finish(stage);
      scales.finish(stage.base + Tile::kBytes);
      Arch::sync_block();
      // After the last step these load nothing, which is quicker than a branch.
      a.start(stage_of(step + 1), step + 1);
      scales.start(step + 1);
      multiply(sums, stage, w, step, first_stripe, tile.rows.count);
    }
    a.settle();
  }

 private:
  KILN_DEVICE static void multiply(Sums& sums, Tile stage, Weights& w, int step, int first_stripe,
                                   int rows) {
    constexpr int kDepth = Traits::kDepth;
    constexpr int kProducts = Traits::kChunkTurns / kDepth;  // Of a strip and a stripe in a chunk.
    constexpr int kChunkReads = Traits::kStrips * kProducts;
    constexpr int kReads = Traits::kChunks * kChunkReads;
    constexpr int kAhead = Traits::kGeneral ? 0 : ceil_div(Arch::kReadsAhead, kDepth);
    StripeFragment<Arch, kDepth> a[kReads];
    const auto read = [&](int i) {
      if (i >= kReads) return;
      a[i] =
          stage.template fragment<kDepth>(i % kChunkReads / kProducts * kStripeRows,
                                          (i / kChunkReads * kProducts + i % kProducts) * kDepth);
    };
    KILN_UNROLL
    for (int i = 0; i < kAhead; ++i) read(i);

    KILN_UNROLL
    for (int chunk = 0; chunk < Traits::kChunks; ++chunk) {
      const typename BlockScales<Traits>::Factors factors(stage.base + Tile::kBytes, chunk,
                                                          first_stripe);
      const auto b = w.operands(chunk);
      if constexpr (Traits::kWGrowth > 1) {
        Arch::keep_strict_order();
        w.load(step + 1, chunk);
      }
      KILN_UNROLL
      for (int strip = 0; strip < Traits::kStrips; ++strip) {
        if (Traits::kGeneral && strip * kStripeRows >= rows) continue;
        auto partial =
            Traits::kBlockScales ? std::remove_cvref_t<decltype(sums[0])>{} : sums[strip];
        KILN_UNROLL
        for (int product = 0; product < kProducts; ++product) {
          const int i = chunk * kChunkReads + strip * kProducts + product;
          read(i + kAhead);
          Arch::keep_order();
          KILN_UNROLL
          for (int stripe = 0; stripe < Traits::kStripes; ++stripe) {
            Arch::template stripe_mma<typename Traits::Operand>(
                partial[stripe].data, a[i].data,
                &b[stripe][product * kDepth * Traits::Lanes::kRowsPerLane]);
          }
        }
        if constexpr (Traits::kBlockScales) {
          factors.add_scaled(sums[strip], partial, strip);
        } else {
          sums[strip] = partial;
        }
      }
      if constexpr (Traits::kWGrowth == 1) {
        // With so few products, the compiler would put the last off and copy its operands.
        if constexpr (Traits::kStrips == 1) Arch::issue_by_now(sums[0][0][0]);
        Arch::keep_order();
        w.load(step + 1, chunk);
      }
    }
  }
};

}  // namespace kiln

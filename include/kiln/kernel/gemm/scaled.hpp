// MX × MX on the scaled matrix instructions of gfx950 and gfx1250 (their v3): dense, grouped and
// routed products, with no element decoded.
//
// A block takes a tile of C. A goes straight to shared memory, and the scales of both operands get
// there through registers. Each wave streams its own stripes of W into registers. While a step is
// multiplied, all of the next one is on its way.
//
// A lane holds block_m · block_n / threads sums and one step of its wave's W. Shared memory holds
// two steps of A and of the scales.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/gemm/scaled_activations.hpp"
#include "kiln/kernel/gemm/scaled_scales.hpp"
#include "kiln/kernel/gemm/scaled_weights.hpp"
#include "kiln/kernel/gemm/tile_walk.hpp"

namespace kiln {

template <class Instance>
struct ScaledGemm {
  using Traits = ScaledGemmTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Sums = typename Traits::Sums;
  using Params = TileWalk;
  using ACopy = std::conditional_t<Traits::kTensorCopies, MoverCopy<Traits>, LaneCopy<Traits>>;
  using AScales = ScaleCopy<Traits, Traits::kBlockM, Traits::kStrips>;
  using WScales = ScaleCopy<Traits, Traits::kBlockN, Traits::kStripes>;
  using Weights = ScaledWeights<Traits>;

  // A stage is A, its scales, and those of W.
  static constexpr int kAScalesAt = ACopy::kBytes;
  static constexpr int kWScalesAt = kAScalesAt + AScales::kBytes;
  static constexpr int kStageBytes = kWScalesAt + WScales::kBytes;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kThreads;
  static constexpr int kBlocksPerCu = Instance::kConfig.blocks_per_cu;
  static constexpr int kSharedBytes = max_of(2 * kStageBytes, PortableOutput<Traits>::kBytes);
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "the stages do not fit: lower block_k");
  static_assert(Traits::kStripes == WScales::kGroupStrips, "too many stripes: raise waves");

  KILN_DEVICE static void run(const Params& walk) { walk_tiles<ScaledGemm>(walk); }

  KILN_DEVICE static void sum_products(const Params& walk, const GemmTile& tile, Sums& sums) {
    const GemmParams& call = walk.call;
    const auto steps = StepRange::of<Traits::kBlockK>(call.weight.k, tile.part, walk.order.parts);
    if (steps.first >= steps.end) return;
    const int end = min_of(steps.end * Traits::kBlockK, call.weight.k);
    const std::uint32_t base = Arch::shared_base();
    const auto stage_of = [&](unsigned step) { return base + step % 2 * kStageBytes; };

    ACopy a(call, tile.rows, end);
    AScales a_scales(call.a_scales.mx_data, MxScaleOffsets::of(call.a_scales, call.weight.k),
                     steps.first, end,
                     [&](int row) { return MappedRow::of(call, tile.rows, row).a; });
    const MxScaleOffsets w_offsets = MxScaleOffsets::of(call.weight);
    WScales w_scales(call.weight.mx_scales + tile.rows.group * w_offsets.tile_bytes(call.weight.n),
                     w_offsets, steps.first, end,
                     [&](int row) { return tile.channel<Traits::kBlockN>(call, row); });
    Weights w(call, tile, end);
    const auto start_copies = [&](int step) {
      a_scales.start();
      w_scales.start();
      a.start(stage_of(step), step);
      w.seek(step);
      Arch::keep_load_order();  // The wait for A counts the loads of W that follow it.
    };

    start_copies(steps.first);
    KILN_UNROLL
    for (int chunk = 0; chunk < Traits::kChunks; ++chunk) {
      w.load(chunk);
      Arch::keep_load_order();
    }
    const int wave = Traits::wave();
    KILN_NO_UNROLL
    for (int step = steps.first; step < steps.end; ++step) {
      const std::uint32_t stage = stage_of(step);
      ACopy::template wait<Weights::kLoads>();
      a_scales.finish(stage + kAScalesAt);
      w_scales.finish(stage + kWScalesAt);
      Arch::sync_block();
      start_copies(step + 1);  // After the last step too, which is quicker than a branch.
      multiply(sums, stage, w, wave);
    }
    ACopy::template wait<0>();
  }

 private:
  KILN_DEVICE static void multiply(Sums& sums, std::uint32_t stage, Weights& w, int wave) {
    constexpr int kStrips = Traits::kStrips;
    constexpr int kGroup = AScales::kGroupStrips;
    constexpr int kReads = Traits::kChunks * kStrips;
    constexpr int kAhead = 2;
    typename Traits::AOperand a[kReads];
    Words<kGroup> a_scales[kReads / kGroup];
    Words<Traits::kStripes> w_scales[Traits::kChunks];
    const auto read = [&](int i) {
      if (i >= kReads) return;
      const int chunk = i / kStrips;
      const int strip = i % kStrips;
      if (strip == 0) w_scales[chunk] = WScales::read(stage + kWScalesAt, wave, chunk);
      if (i % kGroup == 0)
        a_scales[i / kGroup] = AScales::read(stage + kAScalesAt, strip / kGroup, chunk);
      a[i] = PaddedRows<Traits>::operand(stage, strip, chunk);
    };
    KILN_UNROLL
    for (int i = 0; i < kAhead; ++i) read(i);

    KILN_UNROLL
    for (int chunk = 0; chunk < Traits::kChunks; ++chunk) {
      auto b = w.operands(chunk);
      KILN_UNROLL
      for (int stripe = 0; stripe < Traits::kStripes; ++stripe)
        b[stripe].scales = Arch::own_scales(w_scales[chunk][stripe]);
      KILN_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        const int i = chunk * kStrips + strip;
        a[i].scales = Arch::own_scales(a_scales[i / kGroup][i % kGroup]);
        read(i + kAhead);
        Arch::keep_strict_order();
        KILN_UNROLL
        for (int stripe = 0; stripe < Traits::kStripes; ++stripe)
          Arch::scaled_mma(sums[strip][stripe].data, a[i], b[stripe]);
        // Otherwise the compiler would put products off, and keep their operands in more registers.
        // On gfx1250 this confines sums to the first 256 registers, so only the last strip does it.
        if (Arch::kWaveSize == 32 && strip < kStrips - 1) continue;
        KILN_UNROLL
        for (int stripe = 0; stripe < Traits::kStripes; ++stripe)
          Arch::issue_by_now(sums[strip][stripe][0]);
      }
      Arch::keep_order();
      w.load(chunk);
      Arch::keep_load_order();
    }
    // Otherwise the wait for the scales would move up into the products.
    Arch::keep_strict_order();
  }
};

}  // namespace kiln

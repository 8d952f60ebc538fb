// How a consumer group of GEMM's warp-specialised pipeline makes operands of MX weights.
//
// It takes its share of a step in batches. A batch is a quad of blocks of one slab, which is eight
// products, and takes 32 registers of a lane.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/specialized_parts.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/tile/mx_quad.hpp"

namespace kiln {

template <class Stages>
class MxBatches {
  using Arch = typename Stages::Arch;
  using Element = typename Stages::Element;
  using Blocks = MxQuad<Arch, Element, Stages::Weight::kType, Stages::kSlabChannels>;

  static constexpr int kQuads = Stages::kStepQuads / Stages::kTeams;  // Of a team.
  static constexpr int kQuadTokenBytes = Stages::kPanels / Stages::kStepQuads * Stages::kPanelBytes;

 public:
  static constexpr int kCount = kQuads * Stages::kSlabs;  // In a step.
  using Operands = typename Blocks::Operands;

  KILN_DEVICE MxBatches(int group, int team)
      : first_slab_(group * Stages::kSlabs), first_quad_(team * kQuads) {}

  // It holds one batch at a time.
  KILN_DEVICE void read(std::uint32_t stage, int batch) {
    const int slab = first_slab_ + slab_of(batch);
    const int quad = first_quad_ + quad_of(batch);
    blocks_.read(Stages::slab(stage, slab) + quad * Blocks::kBytes,
                 Stages::mx_scales(stage, slab) + quad * Blocks::kScaleBytes, stripe_start());
  }

  KILN_DEVICE void decode(Operands& operands) {
    operands = Arch::any(blocks_.has_rare_scale()) ? blocks_.decode() : blocks_.decode_quickly();
  }

  // Starts the batch's products, with the first kWidth tokens.
  template <int kWidth>
  KILN_DEVICE void start(std::uint32_t stage, int batch, Operands& operands,
                         SlabSums<Stages>& sums) const {
    constexpr int kProductBytes = Arch::kMmaK * sizeof(Element);
    const auto tokens =
        Arch::MatrixDescriptor::at(Stages::tokens(0) + first_quad_ * kQuadTokenBytes, 16)
            .after(stage, Stages::kStepBytes) +
        quad_of(batch) * kQuadTokenBytes;
    KILN_UNROLL
    for (int i = 0; i < 8 * kMxQuadBlocks; ++i) Arch::pin(operands[i / 4][i % 4]);
    Arch::begin_products();
    KILN_UNROLL
    for (int i = 0; i < 2 * kMxQuadBlocks; ++i) {
      Arch::template group_mma<Element, kWidth, false>(
          sums[slab_of(batch)].data[0], operands[i],
          tokens + Stages::token_offset(i * kProductBytes), true);
    }
    Arch::commit_products();
  }

 private:
  // Among the group's own.
  KILN_DEVICE static int slab_of(int batch) { return batch % Stages::kSlabs; }
  KILN_DEVICE static int quad_of(int batch) { return batch / Stages::kSlabs; }

  // From the slab's first channel. Each wave has a stripe.
  KILN_DEVICE static unsigned stripe_start() {
    const unsigned thread = Arch::thread_index();
    return thread % Arch::kGroupThreads / Arch::kWaveSize * Stages::kStripeRows;
  }

  int first_slab_;
  int first_quad_;
  Blocks blocks_;
};

}  // namespace kiln

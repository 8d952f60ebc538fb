// What the copy engine brings into the ring of GEMM's warp-specialised pipeline.
//
// A thread needs some 100 ns to start each box, and a low tile's step is over in less than twice
// that. So W and A each have a thread of their own in most tiles.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

// A job's weights, and their MX scales.
template <class Stages>
class WeightBoxes {
  using Arch = typename Stages::Arch;
  using Coordinates = typename Arch::Coordinates;

 public:
  KILN_DEVICE WeightBoxes(const SpecializedGemmParams& params, const GemmSeat<Stages>& seat,
                          const GemmJob& job)
      : params_(params), seat_(seat), group_(job.group) {
    KILN_UNROLL
    for (int slab = 0; slab < Stages::kAllSlabs; ++slab) {
      channels_[slab] = Stages::first_channel(params.call, job, slab);
    }
  }

  KILN_DEVICE static int bytes() {
    return Stages::kAllSlabs * (Stages::kSlabBytes + Stages::kSlabScaleBytes);
  }

  KILN_DEVICE void load(std::uint32_t stage, int step, std::uint32_t full) const {
    if (params_.call.sharing == Sharing::kWeights) {
      for_each_box(stage, step, [&](int slab, std::uint32_t to, const auto& map, Coordinates at) {
        if (slab % 2 != seat_.sharer) return;
        Arch::load_box_for_peers(to, map, at, full, seat_.first_sharer, 2, params_.streams_weights);
      });
    } else if (params_.streams_weights) {
      for_each_box(stage, step, [&](int, std::uint32_t to, const auto& map, Coordinates at) {
        Arch::stream_box(to, map, at, full);
      });
    } else {
      for_each_box(stage, step, [&](int, std::uint32_t to, const auto& map, Coordinates at) {
        Arch::load_box(to, map, at, full);
      });
    }
  }

 private:
  template <class Start>
  KILN_DEVICE void for_each_box(std::uint32_t stage, int step, Start start) const {
    KILN_UNROLL
    for (int slab = 0; slab < Stages::kAllSlabs; ++slab) {
      // In a map of stripes of so many channels, with so many pieces of a stripe to a step.
      const auto at = [&](unsigned channels, int pieces) {
        return Coordinates{0, static_cast<int>(channels_[slab] / channels), step * pieces, group_};
      };
      start(slab, Stages::slab(stage, slab), params_.w,
            at(Stages::kStripeRows, Stages::kStepVectors));
      if constexpr (Stages::kMx) {
        start(slab, Stages::mx_scales(stage, slab), params_.w_scales,
              at(MxScaleOffsets::kTileRows, Stages::kStepQuads));
      }
    }
  }

  const SpecializedGemmParams& params_;
  const GemmSeat<Stages>& seat_;
  int group_;
  Words<Stages::kAllSlabs> channels_;
};

// A job's rows of A. The last box may bring rows of other tiles, and boxes with none of the job's
// are left out: no token's sums depend on another's.
template <class Stages>
class TokenBoxes {
  using Arch = typename Stages::Arch;

 public:
  KILN_DEVICE TokenBoxes(const SpecializedGemmParams& params, const GemmSeat<Stages>& seat,
                         const GemmJob& job)
      : params_(params),
        seat_(seat),
        first_row_(job.first_row),
        rows_(params.box_rows.quotient(job.rows + box_rows() - 1) * box_rows()) {
    if (rows_ > 0 && is_end_box(rows_ - box_rows())) rows_ += params.end_box.rows - box_rows();
  }

  KILN_DEVICE int bytes() const { return rows_ * Stages::kPanels * Stages::kRowBytes; }

  KILN_DEVICE void load(std::uint32_t stage, int step, std::uint32_t full) const {
    if (params_.call.sharing == Sharing::kTokens) {
      for_each_box(stage, step, seat_.sharer, 2,
                   [&](std::uint32_t to, const auto& map, const auto& at) {
                     Arch::load_box_for_peers(to, map, at, full, seat_.first_sharer, 2);
                   });
    } else {
      for_each_box(stage, step, 0, 1, [&](std::uint32_t to, const auto& map, const auto& at) {
        Arch::load_box(to, map, at, full);
      });
    }
  }

 private:
  KILN_DEVICE int box_rows() const { return params_.box_rows.value(); }
  KILN_DEVICE bool is_end_box(int row) const {
    return !Stages::kRouted && first_row_ + row == params_.end_box.first_row;
  }

  template <class Start>
  KILN_DEVICE void for_each_box(std::uint32_t stage, int step, int first, int stride,
                                Start start) const {
    KILN_NO_UNROLL
    for (int row = first * box_rows(); row < rows_; row += stride * box_rows()) {
      const arch::TensorMap& map = is_end_box(row) ? params_.a_end : params_.a;
      KILN_UNROLL
      for (int panel = 0; panel < Stages::kPanels; ++panel) {
        // A map counts 16-bit elements.
        const int column = (step * Stages::kPanels + panel) * (Stages::kRowBytes / 2);
        start(Stages::tokens(stage) + panel * Stages::kPanelBytes + row * Stages::kRowBytes, map,
              typename Arch::Coordinates{column, first_row_ + row, 0, 0});
      }
    }
  }

  const SpecializedGemmParams& params_;
  const GemmSeat<Stages>& seat_;
  int first_row_;
  int rows_;
};

// For one thread, which is one of the ring's writers.
template <class Stages, template <class> class... Boxes>
KILN_DEVICE void load_boxes(const SpecializedGemmParams& params) {
  const GemmSeat<Stages> seat(params);
  auto jobs = Stages::jobs();
  auto ring = Stages::ring();
  const auto load_steps = [&](const auto&... boxes) {
    // As late as can be: what comes before it runs while earlier kernels end.
    Stages::Arch::await_earlier_launches();
    KILN_NO_UNROLL
    for (int step = seat.steps.first; step < seat.steps.end; ++step) {
      ring.reserve();
      const std::uint32_t stage = ring.stage();
      const std::uint32_t full = ring.publish_after((boxes.bytes() + ...));
      (boxes.load(stage, step, full), ...);
    }
  };
  for (GemmJob job = jobs.peek(); !job.ends_kernel(); job = jobs.peek()) {
    jobs.release();
    load_steps(Boxes<Stages>(params, seat, job)...);
  }
  // The block must outlast its sharer's releases, and a cluster's barrier does not wait for them.
  if (params.cluster.sharers > 1) ring.drain();
}

}  // namespace kiln

// Who fills the ring of GEMM's warp-specialised pipeline: one thread with the copy engine, and two
// waves for what the engine cannot reach.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/gemm/row_map.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

// Loads W, and A unless its rows are gathered. A's last box may bring rows of other tiles, and
// boxes with none of the job's rows are left out: no token's sums depend on another's.
template <class Stages>
class BoxLoader {
  using Arch = typename Stages::Arch;

 public:
  KILN_DEVICE explicit BoxLoader(const SpecializedGemmParams& params)
      : params_(params), seat_(params) {}

  KILN_DEVICE void run() {
    Arch::await_earlier_launches();
    for (GemmJob job = next_job(); job.rows > 0; job = next_job()) {
      const int rows =
          Stages::gathers_rows(params_.call) ? 0 : round_up(job.rows, params_.box_rows);
      KILN_NO_UNROLL
      for (int step = seat_.steps.first; step < seat_.steps.end; ++step) load(job, rows, step);
    }
    // The block must outlast its sharer's releases, and a cluster's barrier does not wait for them.
    if (params_.cluster.sharers > 1) ring_.drain();
  }

 private:
  KILN_DEVICE GemmJob next_job() {
    const GemmJob job = jobs_.peek();
    jobs_.release();
    return job;
  }

  // From a map of stripes of kRows channels, with kPieces of a stripe to a step.
  template <int kRows, int kPieces>
  KILN_DEVICE void load_slab(std::uint32_t address, const arch::TensorMap& map, const GemmJob& job,
                             int slab, int step, std::uint32_t full) const {
    const unsigned channel = Stages::first_channel(params_.call, job, slab);
    const typename Arch::Coordinates at{0, static_cast<int>(channel / kRows), step * kPieces,
                                        job.group};
    if (params_.streams_weights) {
      Arch::stream_box(address, map, at, full);
    } else {
      Arch::load_box(address, map, at, full);
    }
  }

  KILN_DEVICE void load(const GemmJob& job, int rows, int step) {
    ring_.reserve();
    const std::uint32_t stage = ring_.stage();
    const std::uint32_t full =
        ring_.publish_after(Stages::kAllSlabs * (Stages::kSlabBytes + Stages::kSlabScaleBytes) +
                            rows * Stages::kPanels * Stages::kRowBytes);
    KILN_UNROLL
    for (int slab = 0; slab < Stages::kAllSlabs; ++slab) {
      load_slab<Stages::kStripeRows, Stages::kStepVectors>(Stages::slab(stage, slab), params_.w,
                                                           job, slab, step, full);
      if constexpr (Stages::kMx) {
        load_slab<MxScaleOffsets::kTileRows, Stages::kStepQuads>(
            Stages::mx_scales(stage, slab), params_.w_scales, job, slab, step, full);
      }
    }
    const int sharers = params_.cluster.sharers;
    KILN_NO_UNROLL
    for (int row = seat_.sharer * params_.box_rows; row < rows; row += sharers * params_.box_rows) {
      KILN_UNROLL
      for (int panel = 0; panel < Stages::kPanels; ++panel) {
        const std::uint32_t address =
            Stages::tokens(stage) + panel * Stages::kPanelBytes + row * Stages::kRowBytes;
        // A map counts 16-bit elements.
        const int column = (step * Stages::kPanels + panel) * (Stages::kRowBytes / 2);
        const typename Arch::Coordinates at{column, job.first_row + row, 0, 0};
        if (sharers > 1) {
          Arch::load_box_for_peers(address, params_.a, at, full, seat_.first_sharer, sharers);
        } else {
          Arch::load_box(address, params_.a, at, full);
        }
      }
    }
  }

  const SpecializedGemmParams& params_;
  GemmSeat<Stages> seat_;
  typename Stages::JobBox jobs_ = Stages::jobs();
  typename Stages::Ring ring_ = Stages::ring();
};

// One thread's share of a job's routed rows: the same vector of every eighth row.
template <class Stages>
class GatheredRows {
  using Arch = typename Stages::Arch;
  static constexpr int kRowVectors = Stages::kRowBytes / sizeof(Vector);
  static constexpr int kPassRows = Stages::kGatherers / kRowVectors;
  static constexpr int kPasses = Stages::kTokens / kPassRows;
  static constexpr int kBytes = sizeof(typename Stages::Element);

 public:
  KILN_DEVICE GatheredRows(const GemmParams& call, const GemmJob& job, unsigned thread)
      : call_(call),
        first_row_(thread / kRowVectors),
        vector_(thread % kRowVectors),
        rows_left_(job.rows - static_cast<int>(first_row_)) {
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = static_cast<int>(first_row_) + pass * kPassRows;
      rows_[pass] = static_cast<std::uint32_t>(MappedRow::of(call, job.row_tile(), row).a);
    }
  }

  KILN_DEVICE void copy(std::uint32_t stage, int step) const {
    KILN_UNROLL
    for (int panel = 0; panel < Stages::kPanels; ++panel) {
      copy_panel(Stages::tokens(stage) + panel * Stages::kPanelBytes,
                 step * Stages::kPanels + panel);
    }
  }

 private:
  // Under running products a copy holds its address's registers for long. With no branch and one
  // instruction for each address, many are under way together.
  KILN_DEVICE void copy_panel(std::uint32_t panel, int index) const {
    const unsigned offset = index * Stages::kRowBytes + vector_ * sizeof(Vector);
    const int rows = offset < static_cast<unsigned>(call_.weight.k) * kBytes ? rows_left_ : 0;
    const char* column = static_cast<const char*>(call_.a.data) + offset;
    Arch::pin(column);
    const auto pitch = static_cast<std::uint32_t>(call_.a.row_stride) * kBytes;
    const std::uint32_t address =
        panel + first_row_ * Stages::kRowBytes +
        (vector_ ^ Arch::template swizzle<Stages::kRowBytes>(first_row_)) * sizeof(Vector);
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      Arch::copy_async(address + pass * kPassRows * Stages::kRowBytes,
                       column + std::uint64_t{rows_[pass]} * pitch, pass * kPassRows < rows);
    }
  }

  const GemmParams& call_;
  unsigned first_row_;
  unsigned vector_;
  int rows_left_;
  Words<kPasses> rows_;
};

// One thread's share of a job's scales for blocks of K, each of which is one step.
template <class Stages>
class GatheredScales {
  using Arch = typename Stages::Arch;
  static constexpr int kPasses = ceil_div(Stages::kTokens, Stages::kGatherers);

 public:
  KILN_DEVICE GatheredScales(const GemmParams& call, const GemmJob& job, int thread)
      : scales_(call.a_scales), thread_(thread), rows_left_(job.rows - thread) {
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = thread + pass * Stages::kGatherers;
      rows_[pass] = static_cast<int>(MappedRow::of(call, job.row_tile(), row).a);
    }
    const int channel = Stages::first_channel(call, job, thread % Stages::kAllSlabs);
    slab_scales_ =
        call.weight.scales +
        ScaleLayout::of(call.weight).index(job.group, min_of(channel, call.weight.n - 1), 0);
  }

  KILN_DEVICE void copy(std::uint32_t stage, int step) const {
    if (thread_ < Stages::kAllSlabs) {
      Arch::copy_word_async(Stages::step_scale(stage, Stages::kTokens + thread_),
                            slab_scales_ + step);
    }
    const float* const column = scales_.data + step * scales_.block_stride;
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * Stages::kGatherers >= rows_left_) continue;
      Arch::copy_word_async(Stages::step_scale(stage, thread_ + pass * Stages::kGatherers),
                            column + rows_[pass] * scales_.row_stride);
    }
  }

 private:
  const ActivationScales<const float>& scales_;
  int thread_;
  int rows_left_;
  Array<int, kPasses> rows_;
  const float* slab_scales_;
};

struct NothingGathered {
  KILN_DEVICE NothingGathered(const GemmParams& /*call*/, const GemmJob& /*job*/, int /*thread*/) {}
  KILN_DEVICE void copy(std::uint32_t /*stage*/, int /*step*/) const {}
};

template <class Stages, class Rows>
KILN_DEVICE void gather_steps(const SpecializedGemmParams& params, int thread) {
  using Scales = std::conditional_t<Stages::kBlockScales, GatheredScales<Stages>, NothingGathered>;
  const StepRange steps = GemmSeat<Stages>(params).steps;
  auto jobs = Stages::jobs();
  auto ring = Stages::ring();
  Stages::Arch::await_earlier_launches();
  for (GemmJob job = jobs.receive(); job.rows > 0; job = jobs.receive()) {
    const Rows rows(params.call, job, thread);
    const Scales scales(params.call, job, thread);
    KILN_NO_UNROLL
    for (int step = steps.first; step < steps.end; ++step) {
      ring.reserve();
      rows.copy(ring.stage(), step);
      scales.copy(ring.stage(), step);
      ring.publish_after_copies();
    }
  }
  Stages::Arch::commit_copies();
  Stages::Arch::wait_copies();
}

// With nothing to gather the waves end at once, and no barrier counts them.
template <class Stages>
KILN_DEVICE void gather(const SpecializedGemmParams& params, int thread) {
  if constexpr (Stages::kRouted) {
    if (Stages::gathers_rows(params.call)) {
      return gather_steps<Stages, GatheredRows<Stages>>(params, thread);
    }
  }
  if constexpr (Stages::kBlockScales) gather_steps<Stages, NothingGathered>(params, thread);
}

}  // namespace kiln

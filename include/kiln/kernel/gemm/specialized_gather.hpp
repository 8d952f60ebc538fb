// What the copy engine cannot reach, two waves bring into the ring of GEMM's warp-specialised
// pipeline.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/gemm/row_map.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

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
KILN_DEVICE void gather(const SpecializedGemmParams& params, int thread) {
  using Scales = std::conditional_t<Stages::kBlockScales, GatheredScales<Stages>, NothingGathered>;
  const StepRange steps = GemmSeat<Stages>(params).steps;
  auto jobs = Stages::jobs();
  auto ring = Stages::ring();
  Stages::Arch::await_earlier_launches();
  for (GemmJob job = jobs.receive(); !job.ends_kernel(); job = jobs.receive()) {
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

}  // namespace kiln

// How a backward call shares out its workspace: the deltas, dQ's sums, then the counters. It holds
// only what the caller has not given a place.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "kiln/attention_backward.hpp"
#include "kiln/kernel/attention/backward_params.hpp"

namespace kiln::host {

class BackwardWorkspace {
 public:
  // The arguments need not be valid.
  explicit BackwardWorkspace(const AttentionBackwardArgs& args)
      : packed_(args.forward.queries.starts != nullptr),
        heads_(std::max(args.forward.num_heads_q, 0)),
        columns_(round_up(std::clamp(args.forward.head_dim_qk, 0, kMaxHeadDim), kVectorElements)) {
    const std::size_t batch = std::max(args.forward.batch, 0);
    rows_ = std::max(packed_ ? args.total_queries.value_or(0) : args.forward.queries.max_length, 0);
    const std::size_t all_rows = (packed_ ? 1 : batch) * heads_ * rows_;
    if (args.delta.data == nullptr) delta_bytes_ = padded(all_rows * sizeof(float));
    if (args.dq_accumulator.sums.data == nullptr) {
      sums_bytes_ = padded(all_rows * columns_ * sizeof(float));
    }
  }

  std::size_t bytes() const {
    const std::size_t used = delta_bytes_ + sums_bytes_ + counter_bytes_;
    return used == 0 ? 0 : used + kAlignment;
  }

  // Points the parameters at their parts of a workspace that is large enough.
  void share_out(Workspace workspace, BackwardParams& params) const {
    if (bytes() == 0) return;
    auto* const start = static_cast<std::byte*>(
        std::align(kAlignment, bytes() - kAlignment, workspace.data, workspace.bytes));
    const auto rows = static_cast<std::int64_t>(rows_);
    const std::int64_t batch_rows = packed_ ? 0 : static_cast<std::int64_t>(heads_) * rows;
    if (delta_bytes_ > 0) params.delta = {reinterpret_cast<float*>(start), batch_rows, rows};
    if (sums_bytes_ == 0) return;
    params.dq_sums = {reinterpret_cast<float*>(start + delta_bytes_), batch_rows * columns_,
                      rows * columns_, columns_};
    params.own_sums = true;
    params.vector_sums = true;
    params.counters = reinterpret_cast<std::uint32_t*>(start + delta_bytes_ + sums_bytes_);
  }

  // Tells the dot kernel what the main one needs to find zero.
  void mark_zeros(const BackwardConfig& main, BackwardParams& params) const {
    if (!params.own_sums || main.deterministic != Feature::kOff) return;
    params.zeroed = reinterpret_cast<Vector*>(params.dq_sums.data);
    params.zeroed_vectors =
        static_cast<std::int64_t>((sums_bytes_ + counter_bytes_) / sizeof(Vector));
  }

 private:
  static constexpr std::size_t kAlignment = 256;
  static std::size_t padded(std::size_t bytes) { return round_up(bytes, kAlignment); }

  bool packed_;
  std::size_t heads_;
  int columns_;
  std::size_t rows_ = 0;  // Of a head: a batch entry's, or all the packed ones.
  std::size_t delta_bytes_ = 0;
  std::size_t sums_bytes_ = 0;
  std::size_t counter_bytes_ = 0;
};

}  // namespace kiln::host

// How a backward call shares out its workspace: the deltas, dQ's sums, the counters, then the
// parts of dK and dV. It holds only what the caller has not given a place.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "kiln/attention_backward.hpp"
#include "kiln/host/backward_parts.hpp"
#include "kiln/kernel/attention/backward_params.hpp"

namespace kiln::host {

class BackwardWorkspace {
 public:
  // The arguments need not be valid.
  explicit BackwardWorkspace(const AttentionBackwardArgs& args)
      : packed_(args.forward.queries.starts != nullptr),
        heads_(std::max(args.forward.num_heads_q, 0)),
        columns_(padded_columns(args.forward.head_dim_qk)),
        v_columns_(padded_columns(args.forward.head_dim_v)) {
    const std::size_t batch = std::max(args.forward.batch, 0);
    rows_ = std::max(packed_ ? args.total_queries.value_or(0) : args.forward.queries.max_length, 0);
    const std::size_t all_rows = (packed_ ? 1 : batch) * heads_ * rows_;
    if (args.delta.data == nullptr) delta_bytes_ = padded(all_rows * sizeof(float));
    if (args.dq_accumulator.sums.data != nullptr) return;
    if (all_rows == 0 || args.forward.queries.max_length <= 0) return;

    const std::size_t strips = ceil_div<std::size_t>(rows_, kSumsStripRows) + (packed_ ? batch : 0);
    const std::size_t all_strips = (packed_ ? 1 : batch) * heads_ * strips;
    padded_rows_ = strips * kSumsStripRows;
    sums_bytes_ = padded(all_strips * kSumsStripRows * columns_ * sizeof(float));
    counter_bytes_ = padded((1 + all_strips) * sizeof(std::uint64_t));
    reserve_parts(args, batch);
  }

  // The least that the call needs, and with room for the parts of its queries too.
  std::size_t bytes() const { return bytes_with(head_parts_); }
  std::size_t best_bytes() const { return std::max(bytes(), bytes_with(query_parts_)); }

  // Points the parameters at their parts of a workspace that is large enough.
  void share_out(Workspace workspace, BackwardParams& params) const {
    if (bytes() == 0) return;
    const bool has_best = workspace.bytes >= best_bytes();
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
    params.padded_rows = static_cast<std::int64_t>(padded_rows_);
    std::byte* const counters = start + delta_bytes_ + sums_bytes_;
    params.forward.tile_counter = reinterpret_cast<std::uint32_t*>(counters);
    params.strip_counters = reinterpret_cast<std::uint64_t*>(counters) + 1;
    params.head_parts = parts_at(counters + counter_bytes_, head_parts_);
    if (has_best) params.query_parts = parts_at(counters + counter_bytes_, query_parts_);
  }

  // Tells the dot kernel what the main one needs to find zero.
  void mark_zeros(const BackwardConfig& main, BackwardParams& params) const {
    if (!params.own_sums) return;
    if (main.pipeline == Pipeline::kV3) {
      params.zeroed = reinterpret_cast<Vector*>(params.forward.tile_counter);
      params.zeroed_vectors = static_cast<std::int64_t>(counter_bytes_ / sizeof(Vector));
      params.dot_zeroes_dq = params.forward.masked || is_ragged(params.forward.keys) ||
                             params.forward.keys.max_length == 0;
    } else if (main.deterministic == Feature::kOff) {
      params.zeroed = reinterpret_cast<Vector*>(params.dq_sums.data);
      params.zeroed_vectors = static_cast<std::int64_t>(sums_bytes_ / sizeof(Vector));
    }
  }

 private:
  static constexpr std::size_t kAlignment = 256;

  struct PartRoom {
    int count = 1;
    std::int64_t heads = 0;  // All the parts of all heads.
    int element_bytes = 0;
    std::size_t bytes = 0;
  };

  std::size_t bytes_with(const PartRoom& parts) const {
    const std::size_t used = delta_bytes_ + sums_bytes_ + counter_bytes_ + parts.bytes;
    return used == 0 ? 0 : used + kAlignment;
  }

  static std::size_t padded(std::size_t bytes) { return round_up(bytes, kAlignment); }

  static int padded_columns(int head_dim) {
    return round_up(std::clamp(head_dim, 0, kMaxHeadDim), kVectorElements);
  }

  void reserve_parts(const AttentionBackwardArgs& args, std::size_t batch) {
    keys_ = packed_ ? args.total_keys.value_or(0) : args.forward.keys.max_length;
    const std::int64_t all_keys = keys_ * static_cast<std::int64_t>(packed_ ? 1 : batch);
    const auto all_queries = static_cast<std::int64_t>(rows_ * (packed_ ? 1 : batch));
    const auto room = [&](int count, std::int64_t heads, int element_bytes) {
      if (count == 1) return PartRoom{};
      return PartRoom{count, heads * count, element_bytes,
                      padded(all_keys * heads * count * (columns_ + v_columns_) * element_bytes)};
    };
    head_parts_ = room(most_head_parts(args, all_keys), args.forward.num_heads_kv, sizeof(Bf16));
    query_parts_ = room(most_query_parts(args, all_queries, all_keys), args.forward.num_heads_q,
                        sizeof(float));
  }

  // A key's row has every part of dK, and then every part of dV.
  GradientParts parts_at(std::byte* start, const PartRoom& room) const {
    const std::int64_t row = room.heads * (columns_ + v_columns_);
    const std::int64_t entry = packed_ ? 0 : keys_ * row;
    return {room.count,
            {start, entry, columns_, row},
            {start + room.heads * columns_ * room.element_bytes, entry, v_columns_, row}};
  }

  bool packed_;
  std::size_t heads_;
  int columns_;
  int v_columns_;
  std::size_t rows_ = 0;  // Of a head: a batch entry's, or all the packed ones.
  std::size_t padded_rows_ = 0;
  std::int64_t keys_ = 0;  // Likewise.
  PartRoom head_parts_;    // A call uses only one of the two, so they overlap.
  PartRoom query_parts_;
  std::size_t delta_bytes_ = 0;
  std::size_t sums_bytes_ = 0;
  std::size_t counter_bytes_ = 0;
};

}  // namespace kiln::host

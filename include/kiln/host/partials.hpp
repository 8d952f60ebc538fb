// Where a split call keeps its partial states.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kiln/attention.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln::host {

inline bool splits_into_workspace(const AttentionArgs& args) {
  return args.num_splits > 1 && args.partials.o.data == nullptr;
}

inline bool is_split(const AttentionArgs& args) {
  return args.num_splits > 1 || args.partials.o.data != nullptr;
}

// After the tile counter, O as [split, sequence, head, row, channel] and then the LSE. In group
// mode too each sequence has the longest one's rows, as the host does not know where they start.
class WorkspacePartials {
 public:
  explicit WorkspacePartials(const AttentionArgs& args)
      : columns_(round_up<std::int64_t>(std::max(args.head_dim_v, 0), kVectorElements)),
        head_rows_(std::max(args.queries.max_length, 0)),
        sequence_rows_(head_rows_ * std::max(args.num_heads_q, 0)),
        batch_(std::max(args.batch, 0)),
        splits_(args.num_splits) {}

  // The call need not be valid. Sizes that no memory holds give the largest number.
  std::size_t bytes() const {
    const double rows = static_cast<double>(sequence_rows_) * batch_ * splits_;
    const double bytes = kAlignment + rows * static_cast<double>(columns_ + 1) * sizeof(float);
    return bytes < 0x1p53 ? static_cast<std::size_t>(bytes) : INT64_MAX;
  }

  PartialStates in(const Workspace& workspace) const {
    const std::int64_t part_rows = sequence_rows_ * batch_;
    const auto start = reinterpret_cast<std::uintptr_t>(workspace.data) + sizeof(std::uint32_t);
    auto* const o = reinterpret_cast<float*>(round_up<std::uintptr_t>(start, kAlignment));
    return {.o = {o, sequence_rows_ * columns_, head_rows_ * columns_, columns_},
            .lse = {o + splits_ * part_rows * columns_, sequence_rows_, head_rows_},
            .o_split_stride = part_rows * columns_,
            .lse_split_stride = part_rows};
  }

 private:
  static constexpr int kAlignment = 128;

  std::int64_t columns_;
  std::int64_t head_rows_;
  std::int64_t sequence_rows_;
  int batch_;
  int splits_;
};

}  // namespace kiln::host

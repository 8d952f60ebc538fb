// Gathers a call's rows into a Problem, and derives the error bounds from its Solution.
#include "kiln/reference/attention.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "problem.hpp"

namespace kiln::reference {
namespace {

std::int64_t strip_index(std::int64_t depth, std::int64_t row, std::int64_t column) {
  return (column / kStrip * depth + row) * kStrip + column % kStrip;
}

void apply_mask(const Mask& mask, int query, int seqlen_q, Row& row) {
  const std::int64_t keys = row.seqlen_k;
  const bool top_left = mask.alignment == Mask::Alignment::kTopLeft;
  const std::int64_t diagonal = query + (top_left ? 0 : keys - seqlen_q);
  const std::int64_t first = mask.left < 0 ? 0 : diagonal - mask.left;
  const std::int64_t end = mask.right < 0 ? keys : diagonal + mask.right + 1;
  row.first_key = static_cast<std::int32_t>(std::clamp<std::int64_t>(first, 0, keys));
  row.end_key = static_cast<std::int32_t>(std::clamp<std::int64_t>(end, row.first_key, keys));
}

// No |scale|·Σ|q·k| exceeds `reach` (Cauchy-Schwarz). In units of 2⁻²³, a float32 score loses at
// most head_dim + 8 times that, and LSE moves no further than the scores do. Each key then costs
// the sum one addition and at most one rescaling, and exp and log cost 64 together.
double lse_bound(int head_dim, double reach, int keys) {
  return 0x1p-23 * ((head_dim + 8) * reach + keys + 64);
}

class Gatherer {
 public:
  explicit Gatherer(const AttentionArgs& args)
      : problem{.format = format_of(args.dtype),
                .scale = args.scale ? *args.scale : 1 / std::sqrt(1.0 * args.head_dim_qk),
                .head_dim_qk = args.head_dim_qk,
                .head_dim_v = args.head_dim_v},
        args_(args),
        values_(values_of(args.dtype)) {
    for (int batch = 0; batch < args.batch; ++batch) add_sequence(batch);
  }

  Problem problem;
  std::vector<double> lse_bounds;

 private:
  void add_sequence(int batch) {
    const Extent queries = extent_of(args_.queries, batch);
    const Extent keys = extent_of(args_.keys, batch);
    problem.max_seqlen_k = std::max(problem.max_seqlen_k, keys.length);
    for (int head = 0; head < args_.num_heads_q; ++head) {
      const int ratio = args_.num_heads_q / args_.num_heads_kv;
      if (head % ratio == 0) add_keys(keys, head / ratio);
      for (int query = 0; query < queries.length; ++query) add_query(queries, head, query);
    }
  }

  void add_keys(const Extent& keys, int head) {
    row_.k_offset = std::ssize(problem.k);
    row_.v_offset = std::ssize(problem.v);
    row_.seqlen_k = keys.length;
    problem.k.resize(row_.k_offset + args_.head_dim_qk * whole_strips(keys.length));
    problem.v.resize(row_.v_offset + keys.length * whole_strips(args_.head_dim_v));
    max_key_norm_ = 0;
    for (int key = 0; key < keys.length; ++key) {
      const std::uint16_t* k = codes_at(args_.k, keys, head, key);
      const std::uint16_t* v = codes_at(args_.v, keys, head, key);
      for (int c = 0; c < args_.head_dim_qk; ++c) {
        problem.k[row_.k_offset + strip_index(args_.head_dim_qk, c, key)] = values_[k[c]];
      }
      for (int c = 0; c < args_.head_dim_v; ++c) {
        problem.v[row_.v_offset + strip_index(keys.length, key, c)] = values_[v[c]];
      }
      max_key_norm_ = std::max(max_key_norm_, norm(k));
    }
  }

  void add_query(const Extent& queries, int head, int query) {
    const std::uint16_t* q = codes_at(args_.q, queries, head, query);
    for (int c = 0; c < args_.head_dim_qk; ++c) problem.q.push_back(values_[q[c]]);
    apply_mask(args_.mask, query, queries.length, row_);
    problem.rows.push_back(row_);
    const double reach = std::abs(problem.scale) * norm(q) * max_key_norm_;
    lse_bounds.push_back(lse_bound(args_.head_dim_qk, reach, row_.end_key - row_.first_key));
  }

  double norm(const std::uint16_t* codes) const {
    double squares = 0;
    for (int c = 0; c < args_.head_dim_qk; ++c) {
      const double value = values_[codes[c]];
      squares += value * value;
    }
    return std::sqrt(squares);
  }

  const AttentionArgs& args_;
  std::span<const float> values_;
  Row row_{};  // Of the latest keys.
  double max_key_norm_ = 0;
};

}  // namespace

Extent extent_of(const Sequences& sequences, int batch) {
  const std::int32_t* starts = sequences.starts;
  const std::int32_t* totals = sequences.cumulative_lengths;
  Extent extent{.batch = batch, .first_row = 0, .length = sequences.max_length};
  if (starts != nullptr) extent = {0, starts[batch], starts[batch + 1] - starts[batch]};
  if (totals != nullptr) extent.length = totals[batch + 1] - totals[batch];
  if (sequences.lengths != nullptr) extent.length = sequences.lengths[batch];
  return extent;
}

AttentionResult attention_forward(const AttentionArgs& args, Processor processor) {
  Gatherer gathered(args);
  Solution solution = evaluate(gathered.problem, processor);

  AttentionResult result;
  result.o = std::move(solution.o);
  result.lse_bound = std::move(gathered.lse_bounds);
  for (std::size_t row = 0; row < solution.sum.size(); ++row) {
    result.lse.push_back(solution.max[row] + std::log(solution.sum[row]));
  }
  double largest = 0;
  for (std::size_t i = 0; i < result.o.size(); ++i) {
    largest = std::max(largest, std::abs(result.o[i]));
    result.plain_error = std::max(result.plain_error, std::abs(solution.plain_o[i] - result.o[i]));
  }
  result.o_bound = 2 * result.plain_error + unit_in_last_place(args.dtype, largest);
  return result;
}

}  // namespace kiln::reference

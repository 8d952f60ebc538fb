// Gathers a call's rows into a Problem, and turns its Solution into the result.
#include "kiln/reference/attention.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <utility>

#include "problem.hpp"

namespace kiln::reference {
namespace {

void apply_mask(const Mask& mask, int seqlen_q, Row& row) {
  const auto up_to = [](std::int64_t key, std::int32_t limit) {
    return static_cast<std::int32_t>(std::clamp<std::int64_t>(key, 0, limit));
  };
  const bool top_left = mask.alignment == Mask::Alignment::kTopLeft;
  row.diagonal = row.query + (top_left ? 0 : row.seqlen_k - seqlen_q);
  const std::int64_t diagonal = row.diagonal;
  row.end_key = mask.right < 0 ? row.seqlen_k : up_to(diagonal + mask.right + 1, row.seqlen_k);
  row.window_start = mask.left < 0 ? 0 : up_to(diagonal - mask.left, row.end_key);
  row.sink_end = up_to(mask.sink_tokens, row.window_start);
  row.first_key = row.sink_end > 0 ? 0 : row.window_start;
}

Settings settings_of(const AttentionArgs& args) {
  const int bytes = bytes_of(cache_type(args));
  const Companion plain = bytes == 2 ? Companion::kPlain16 : Companion::kPlain32;
  // In float, as Composable Kernel does: 0.2 must give 204, and in double would give 203.
  const float kept = 255 * (1 - args.dropout.probability);
  return {.companion = bytes == 1 ? Companion::kSizes : plain,
          .format = format_of(args.dtype),
          .head_dim_qk = args.head_dim_qk,
          .head_dim_v = args.head_dim_v,
          .soft_cap = args.soft_cap,
          .largest_kept_byte = static_cast<int>(kept)};
}

class Gatherer {
 public:
  explicit Gatherer(const AttentionArgs& args) : problem{settings_of(args)}, args_(args) {
    for (int sequence = 0; sequence < args.batch; ++sequence) add_sequence(sequence);
  }

  Problem problem;
  std::vector<RowSizes> sizes;

 private:
  void add_sequence(int sequence) {
    const Extent queries = extent_of(args_.queries, sequence);
    const Keys keys = keys_of(args_.keys, args_.cache, sequence);
    const int ratio = args_.num_heads_q / args_.num_heads_kv;
    problem.max_seqlen_k = std::max(problem.max_seqlen_k, keys.extent.length);
    row_.seqlen_k = keys.extent.length;
    for (int head = 0; head < args_.num_heads_q; ++head) {
      if (head % ratio == 0) {
        add_keys(keys, head / ratio);
        add_values(keys, head / ratio);
      }
      start_head(sequence, head, head / ratio);
      for (int query = 0; query < queries.length; ++query) add_query(queries, head, query);
    }
  }

  void add_keys(const Keys& keys, int head) {
    const int depth = args_.head_dim_qk;
    row_.k_offset = std::ssize(problem.k);
    problem.k.resize(row_.k_offset + depth * whole_strips(row_.seqlen_k));
    largest_key_norm_ = 0;
    for (int key = 0; key < row_.seqlen_k; ++key) {
      const std::int64_t first = row_offset(args_.k, keys.row(key), head, 0);
      double squares = 0;
      for (int c = 0; c < depth; ++c) {
        const float value = value_at(cache_type(args_), args_.k.data, first + c);
        problem.k[row_.k_offset + strip_index(depth, c, key)] = value;
        squares += double{value} * value;
      }
      largest_key_norm_ = std::max(largest_key_norm_, std::sqrt(squares));
    }
  }

  void add_values(const Keys& keys, int head) {
    row_.v_offset = std::ssize(problem.v);
    problem.v.resize(row_.v_offset + row_.seqlen_k * whole_strips(args_.head_dim_v));
    largest_value_ = 0;
    for (int key = 0; key < row_.seqlen_k; ++key) {
      const Extent row = keys.row(key);
      for (int c = 0; c < args_.head_dim_v; ++c) {
        const float value = value_at(cache_type(args_), args_.v.data,
                                     v_offset(args_.v, args_.v_layout, row, head, c));
        problem.v[row_.v_offset + strip_index(row_.seqlen_k, key, c)] = value;
        largest_value_ = std::max<double>(largest_value_, std::abs(value));
      }
    }
  }

  void start_head(int sequence, int head, int key_head) {
    const Alibi& alibi = args_.alibi;
    row_.scale = (args_.scale ? *args_.scale : 1 / std::sqrt(1.0 * args_.head_dim_qk)) *
                 factor_of(args_.q_descale, sequence, key_head) *
                 factor_of(args_.k_descale, sequence, key_head);
    row_.slope = alibi.slopes != nullptr ? alibi.slopes[sequence * alibi.batch_stride + head] : 0;
    row_.sink_logit = args_.sink_logits != nullptr ? args_.sink_logits[head]
                                                   : -std::numeric_limits<double>::infinity();
    row_.gain = args_.out_scale * factor_of(args_.v_descale, sequence, key_head) /
                (1.0 - args_.dropout.probability);
    row_.random_bytes = RandomBytes::of(args_, sequence, head);
  }

  void add_query(const Extent& queries, int head, int query) {
    const std::int64_t first = row_offset(args_.q, queries, head, query);
    double squares = 0;
    for (int c = 0; c < args_.head_dim_qk; ++c) {
      const double value = problem.q.emplace_back(value_at(args_.dtype, args_.q.data, first + c));
      squares += value * value;
    }
    row_.query = query;
    row_.bias_offset =
        args_.bias.data != nullptr ? add_bias(row_offset(args_.bias, queries, head, query)) : -1;
    apply_mask(args_.mask, queries.length, row_);
    problem.rows.push_back(row_);
    // The products' limit is Cauchy and Schwarz's.
    sizes.push_back({.keys = row_.sink_end + row_.end_key - row_.window_start,
                     .products = std::abs(row_.scale) * std::sqrt(squares) * largest_key_norm_,
                     .agreeing = 0,
                     .addends = 0,
                     .values = std::abs(row_.gain) * largest_value_});
  }

  // A row that is broadcast is gathered once.
  std::int64_t add_bias(std::int64_t first) {
    const auto [place, is_new] =
        bias_rows_.try_emplace({first, row_.seqlen_k}, std::ssize(problem.bias));
    const DataType type = bytes_of(args_.dtype) == 1 ? DataType::kFp32 : args_.dtype;
    for (int key = 0; is_new && key < row_.seqlen_k; ++key) {
      problem.bias.push_back(value_at(type, args_.bias.data, first + key));
    }
    return place->second;
  }

  const AttentionArgs& args_;
  Row row_{};  // Of the latest head.
  double largest_key_norm_ = 0;
  double largest_value_ = 0;
  std::map<std::pair<std::int64_t, std::int32_t>, std::int64_t> bias_rows_;
};

void measure_plain_attention(const std::vector<double>& plain_o, DataType type,
                             AttentionResult& result) {
  double largest = 0;
  for (std::size_t i = 0; i < result.o.size(); ++i) {
    largest = std::max(largest, std::abs(result.o[i]));
    result.plain_error = std::max(result.plain_error, std::abs(plain_o[i] - result.o[i]));
  }
  result.o_bound = 2 * result.plain_error + unit_in_last_place(type, largest);
}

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

Keys keys_of(const Sequences& keys, const KvCache& cache, int sequence) {
  Extent extent = extent_of(keys, sequence);
  const int first_key = cache.first_keys != nullptr ? cache.first_keys[sequence] : 0;
  extent.first_row = (cache.block_table != nullptr ? 0 : extent.first_row) + first_key;
  extent.length += cache.appended - (cache.lengths_from_row_zero ? first_key : 0);
  return {cache, sequence, extent};
}

Extent Keys::row(int key) const {
  const int row = extent.first_row + key;
  if (cache.block_table == nullptr) {
    return {cache.slots != nullptr ? cache.slots[sequence] : extent.batch, row, 1};
  }
  const int page = cache.block_table[sequence * cache.table_stride + row / cache.page_size];
  return {page, row % cache.page_size, 1};
}

int random_byte(const AttentionArgs& args, int sequence, int head, int query, int key) {
  return RandomBytes::of(args, sequence, head).at(query, key);
}

Problem gather(const AttentionArgs& args) { return Gatherer(args).problem; }

AttentionResult attention_forward(const AttentionArgs& args, Processor processor) {
  Gatherer gathered(args);
  Solution solution = evaluate(gathered.problem, processor);
  const bool quantized = bytes_of(cache_type(args)) == 1;

  AttentionResult result;
  result.o = std::move(solution.o);
  result.sizes = std::move(gathered.sizes);
  for (std::size_t row = 0; row < solution.totals.size(); ++row) {
    const RowTotals& totals = solution.totals[row];
    result.lse.push_back(totals.max + std::log(totals.sum));
    result.sizes[row].addends = totals.addends;
    result.sizes[row].agreeing = totals.agreeing;
    if (quantized) result.sizes[row].products = totals.products;
  }
  if (quantized) {
    result.o_sizes = std::move(solution.companion_o);
  } else {
    measure_plain_attention(solution.companion_o, args.dtype, result);
  }
  if (const DataType type = args.out_dtype.value_or(args.dtype); bytes_of(type) == 1) {
    const double largest = format_of(type).largest;
    for (double& value : result.o) value = std::clamp(value, -largest, largest);
  }
  return result;
}

}  // namespace kiln::reference

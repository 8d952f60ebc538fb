#include "kiln/reference/serving.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <sstream>
#include <string>

#include "kiln/reference/bounds.hpp"
#include "merged_row.hpp"
#include "problem.hpp"

namespace kiln::reference {
namespace {

class Appender {
 public:
  explicit Appender(const AppendArgs& args) : args_(args) {
    for (int sequence = 0; sequence < args.batch; ++sequence) {
      if (args.rotary.dim > 0) rotate_queries(sequence);
      append_rows(sequence);
    }
  }

  AppendResult result;

 private:
  void rotate_queries(int sequence) {
    const Extent rows{sequence, 0, args_.query_length};
    const Rotary& rotary = args_.rotary;
    for (int query = 0; query < rows.length; ++query) {
      const std::int64_t position = std::clamp<std::int64_t>(
          std::int64_t{args_.lengths[sequence]} + (rotary.advance_queries ? query : 0), 0,
          rotary.positions - 1);
      for (int head = 0; head < args_.num_heads_q; ++head) {
        const std::int64_t from = row_offset(args_.q, rows, head, query);
        const std::int64_t to = row_offset(args_.rotated_q, rows, head, query);
        for (int c = 0; c < args_.head_dim_qk; ++c) {
          result.rotated_q.push_back(rotated(args_.q.data, from, c, position));
          result.rotated_q.back().element = to + c;
        }
      }
    }
  }

  void append_rows(int sequence) {
    bool dropped = false;
    for (int row = 0; row < args_.new_length; ++row) {
      const std::optional<Extent> place = place_of(sequence, row);
      dropped = dropped || !place;
      for (int head = 0; place && head < args_.num_heads_kv; ++head) {
        append_row({sequence, row, 1}, *place, head);
      }
    }
    result.overflows += dropped;
  }

  // None if the row does not fit.
  std::optional<Extent> place_of(int sequence, int row) const {
    const KvCache& cache = args_.cache;
    const std::int64_t length = args_.lengths[sequence];
    const std::int64_t first = cache.first_keys != nullptr ? cache.first_keys[sequence] : 0;
    const std::int64_t end = cache.lengths_from_row_zero ? length : first + length;
    const bool paged = cache.block_table != nullptr;
    if (first < 0 || end < first || end + row >= args_.capacity) return {};
    if (paged && (end + row) / cache.page_size >= cache.table_width) return {};
    if (args_.rotary.dim > 0 && length + row >= args_.rotary.positions) return {};
    const Extent place = Keys{cache, sequence, {sequence, 0, 0}}.row(static_cast<int>(end + row));
    if (place.batch < 0 || place.batch >= cache.entries) return {};
    return place;
  }

  void append_row(const Extent& from, const Extent& to, int head) {
    const std::int64_t position = std::int64_t{args_.lengths[from.batch]} + from.first_row;
    const double k_descale = factor_of(args_.k_descale, from.batch, head);
    for (int c = 0; c < args_.head_dim_qk; ++c) {
      const std::int64_t first = row_offset(args_.k_new, from, head, 0);
      result.k.push_back(quantized(rotated(args_.k_new.data, first, c, position), k_descale));
      result.k.back().element = row_offset(args_.k, to, head, 0) + c;
    }
    if (args_.v.data == args_.k.data) return;
    const double v_descale = factor_of(args_.v_descale, from.batch, head);
    for (int c = 0; c < args_.head_dim_v; ++c) {
      const double value = value_at(args_.dtype, args_.v_new.data,
                                    v_offset(args_.v_new, args_.v_layout, from, head, c));
      const std::int64_t element = v_offset(args_.v, args_.v_layout, to, head, c);
      result.v.push_back(quantized({element, value, 0}, v_descale));
    }
  }

  // A channel of the row that starts at element `first`.
  ExpectedValue rotated(const void* data, std::int64_t first, int channel,
                        std::int64_t position) const {
    const Rotary& rotary = args_.rotary;
    const double own = value_at(args_.dtype, data, first + channel);
    if (channel >= rotary.dim) return {0, own, 0};
    const int pairs = rotary.dim / 2;
    const bool interleaved = rotary.pairs == Rotary::Pairs::kInterleaved;
    const int pair = interleaved ? channel / 2 : channel % pairs;
    const bool is_second = interleaved ? channel % 2 == 1 : channel >= pairs;
    const int partner = channel + (is_second ? -1 : 1) * (interleaved ? 1 : pairs);
    const double straight = own * value_at(args_.dtype, rotary.cos, position * pairs + pair);
    const double crossed = double{value_at(args_.dtype, data, first + partner)} *
                           value_at(args_.dtype, rotary.sin, position * pairs + pair);
    return {0, is_second ? straight + crossed : straight - crossed,
            kFloatError * (std::abs(straight) + std::abs(crossed))};
  }

  // The kernel may multiply by the reciprocal.
  ExpectedValue quantized(ExpectedValue x, double descale) const {
    const DataType type = args_.kv_dtype.value_or(args_.dtype);
    if (bytes_of(type) > 1) return x;
    const double largest = format_of(type).largest;
    return {x.element, std::clamp(x.value / descale, -largest, largest),
            (x.error + 2 * kFloatError * std::abs(x.value)) / std::abs(descale)};
  }

  const AppendArgs& args_;
};

// Returns the largest of the errors over their bounds. A value with no error must be exact.
double judge_values(const char* name, const ExpectedValues& values, DataType type, const void* data,
                    Arithmetic arithmetic, Verdict& verdict) {
  double ratio = 0;
  for (const auto& [element, value, slack] : values) {
    const double actual = value_at(type, data, element);
    const double error = distance(actual, value);
    const double bound = slack == 0 ? 0 : with_rounding(type, value, slack, arithmetic);
    if (error > 0) ratio = std::max(ratio, error / bound);
    if (error <= bound || !verdict.ok()) continue;
    std::ostringstream text;
    text.precision(8);
    text << "Element " << element << " of " << name << " is " << actual << ", not " << value
         << " ± " << bound;
    verdict.failure = text.str();
  }
  return ratio;
}

}  // namespace

AppendResult append_kv(const AppendArgs& args) { return Appender(args).result; }

Verdict compare(const AppendResult& expected, const AppendArgs& args, Arithmetic arithmetic) {
  const DataType cached = args.kv_dtype.value_or(args.dtype);
  Verdict verdict;
  verdict.o_ratio = std::max(
      {judge_values("Q", expected.rotated_q, args.dtype, args.rotated_q.data, arithmetic, verdict),
       judge_values("K", expected.k, cached, args.k.data, arithmetic, verdict),
       judge_values("V", expected.v, cached, args.v.data, arithmetic, verdict)});
  if (args.overflows != nullptr && *args.overflows != expected.overflows) {
    verdict.failure = "overflows is " + std::to_string(*args.overflows) + ", not " +
                      std::to_string(expected.overflows);
  }
  return verdict;
}

// A weight that counts is the exponential of a difference of at most 20, which with the logarithm
// costs 64 roundings. Each part then costs the sums two.
MergeResult merge_attention_states(const MergeArgs& args) {
  const double relative = kFloatError * (64 + 2 * args.num_parts);
  MergeResult result;
  const auto add_row = [&](const Extent& queries, int head, int row) {
    const MergedRow merged(args, queries, head, row);
    for (int c = 0; c < args.head_dim; ++c) {
      result.o.push_back(
          {row_offset(args.o, queries, head, row) + c, merged.o[c], relative * merged.sizes[c]});
    }
    if (args.lse.data == nullptr) return;
    const double error = relative + 2 * kFloatError * std::abs(merged.lse);
    result.lse.push_back(
        {lse_offset(args.lse, queries, head, row), merged.lse, std::isinf(error) ? 0 : error});
  };
  for (int sequence = 0; sequence < args.batch; ++sequence) {
    const Extent queries = extent_of(args.queries, sequence);
    for (int head = 0; head < args.num_heads; ++head) {
      for (int row = 0; row < queries.length; ++row) add_row(queries, head, row);
    }
  }
  return result;
}

Verdict compare(const MergeResult& expected, const MergeArgs& args, Arithmetic arithmetic) {
  const DataType type = args.out_dtype.value_or(args.dtype);
  Verdict verdict;
  verdict.o_ratio = judge_values("O", expected.o, type, args.o.data, arithmetic, verdict);
  verdict.lse_ratio =
      judge_values("LSE", expected.lse, DataType::kFp32, args.lse.data, arithmetic, verdict);
  return verdict;
}

}  // namespace kiln::reference

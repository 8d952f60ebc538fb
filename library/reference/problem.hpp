// An attention call without its strides, padding and types: all that the arithmetic needs.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "kiln/reference/attention.hpp"
#include "kiln/reference/format.hpp"
#include "random_bytes.hpp"

namespace kiln::reference {

// A matrix [depth, width] is stored in strips of kStrip columns, as [strip, depth, kStrip].
inline constexpr int kStrip = 16;

constexpr std::int64_t whole_strips(std::int64_t width) {
  return (width + kStrip - 1) / kStrip * kStrip;
}

constexpr std::int64_t strip_index(std::int64_t depth, std::int64_t row, std::int64_t column) {
  return (column / kStrip * depth + row) * kStrip + column % kStrip;
}

// What is computed beside the exact answer, for the sake of its error bound.
enum class Companion {
  kPlain16,  // Plain attention. Its matrix products are exact until they are rounded.
  kPlain32,  // Plain attention, whose every sum is a float's.
  kSizes,    // The products of magnitudes: |Q|·|K|ᵀ and P·|V|.
};

// What all rows share.
struct Settings {
  Companion companion;
  Format format;
  int head_dim_qk;
  int head_dim_v;
  SoftCap soft_cap;
  int largest_kept_byte;  // 255 without dropout.
};

struct Row {
  std::int64_t k_offset;     // Of its Kᵀ, [head_dim_qk, seqlen_k].
  std::int64_t v_offset;     // Of its V, [seqlen_k, head_dim_v].
  std::int64_t bias_offset;  // Negative if there is none.
  std::int32_t seqlen_k;
  std::int32_t query;
  std::int32_t diagonal;
  // It sees the keys of [first_key, end_key), less those of [sink_end, window_start).
  std::int32_t first_key;
  std::int32_t sink_end;
  std::int32_t window_start;
  std::int32_t end_key;
  double scale;  // With Q's and K's descales.
  double slope;
  double sink_logit;  // −∞ if there is none.
  double gain;        // V's descale, and dropout's.
  RandomBytes random_bytes;
};

struct Problem {
  Settings settings{};
  std::int32_t max_seqlen_k = 0;
  std::vector<Row> rows{};
  std::vector<double> q{};  // [row, head_dim_qk]
  std::vector<float> k{};
  std::vector<float> v{};
  std::vector<float> bias{};
};

struct RowTotals {
  double max;  // The largest score, and Σ exp(score − max).
  double sum;
  double products;  // These two are as in RowSizes, and only for Companion::kSizes.
  double agreeing;
  double addends;
};

struct Solution {
  std::vector<double> o;  // [row, head_dim_v]
  std::vector<double> companion_o;
  std::vector<RowTotals> totals;
};

Problem gather(const AttentionArgs& args);

Solution evaluate(const Problem& problem, Processor processor);

// In elements.
template <class T>
std::int64_t row_offset(const TensorView<T>& view, const Extent& extent, int head, int row) {
  return extent.batch * view.batch_stride + head * view.head_stride +
         (std::int64_t{extent.first_row} + row) * view.row_stride;
}

inline std::int64_t lse_offset(const LseView& view, const Extent& extent, int head, int row) {
  return extent.batch * view.batch_stride + head * view.head_stride + extent.first_row + row;
}

// Of a channel of the extent's first row.
template <class T>
std::int64_t v_offset(const TensorView<T>& view, Layout layout, const Extent& extent, int head,
                      int channel) {
  if (layout == Layout::kRowMajor) return row_offset(view, extent, head, 0) + channel;
  return row_offset(view, {extent.batch, 0, 0}, head, channel) + extent.first_row;
}

inline double factor_of(const Descale& descale, int sequence, int head) {
  if (descale.data == nullptr) return 1;
  return descale.data[sequence * descale.batch_stride + head * descale.head_stride];
}

// Infinite if either is NaN.
inline double distance(double actual, double expected) {
  if (actual == expected) return 0;
  const double difference = std::abs(actual - expected);
  return std::isnan(difference) ? std::numeric_limits<double>::infinity() : difference;
}

inline float value_at(DataType type, const void* data, std::int64_t index) {
  return decode(type, static_cast<const std::byte*>(data) + index * bytes_of(type));
}

}  // namespace kiln::reference

// An attention call without its strides, padding and mask: all that the arithmetic needs.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/reference/attention.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::reference {

// A matrix [depth, width] is stored in strips of kStrip columns, as [strip, depth, kStrip].
inline constexpr int kStrip = 16;

constexpr std::int64_t whole_strips(std::int64_t width) {
  return (width + kStrip - 1) / kStrip * kStrip;
}

struct Row {
  std::int64_t k_offset;  // Of its Kᵀ, [head_dim_qk, seqlen_k].
  std::int64_t v_offset;  // Of its V, [seqlen_k, head_dim_v].
  std::int32_t seqlen_k;
  std::int32_t first_key;  // It sees the keys from first_key up to, but without, end_key.
  std::int32_t end_key;
};

struct Problem {
  Format format{};
  double scale = 0;
  int head_dim_qk = 0;
  int head_dim_v = 0;
  std::int32_t max_seqlen_k = 0;
  std::vector<Row> rows{};
  std::vector<double> q{};  // [row, head_dim_qk]
  std::vector<float> k{};
  std::vector<float> v{};
};

struct Solution {
  std::vector<double> o;  // [row, head_dim_v]
  std::vector<double> plain_o;
  std::vector<double> max;  // [row]: the largest score, and Σ exp(score − max).
  std::vector<double> sum;
};

Solution evaluate(const Problem& problem, Processor processor);

// The codes of one row of a tensor.
template <class T>
const std::uint16_t* codes_at(const TensorView<T>& view, const Extent& extent, int head, int row) {
  return static_cast<const std::uint16_t*>(view.data) +
         (extent.batch * view.batch_stride + head * view.head_stride +
          (std::int64_t{extent.first_row} + row) * view.row_stride);
}

}  // namespace kiln::reference

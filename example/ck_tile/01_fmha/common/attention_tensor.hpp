// A host tensor over one side's sequences, which knows its real rows from its padding.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "ck_tile/core.hpp"
#include "common/attention_shape.hpp"

namespace kiln::example {

struct RowIndex {
  int sequence;
  int head;
  int row;

  std::string describe() const {
    return "sequence " + std::to_string(sequence) + ", head " + std::to_string(head) + ", row " +
           std::to_string(row);
  }
};

// `Code` is the unsigned integer that holds an element's bits.
template <class Code>
class AttentionTensor {
 public:
  static constexpr Code kPoison = std::numeric_limits<Code>::max();  // NaN in every float format.

  // Every element starts as poison.
  AttentionTensor(bool group_mode, const Side& side, int heads, int channels, Layout layout)
      : lengths_(side.lengths), heads_(heads), channels_(channels) {
    if (group_mode) starts_ = running_totals(side.capacities);
    const int rows = group_mode ? starts_.back() : side.capacities.front();
    const bool heads_outside = layout == Layout::kBhsd;
    row_stride_ = heads_outside ? channels : product(heads, channels);
    head_stride_ = heads_outside ? product(rows, channels) : channels;
    batch_stride_ = product(product(rows, channels), heads);
    // Never empty: in group mode fmha_fwd() cannot tell that a null K has no rows.
    const std::size_t size = (group_mode ? 1 : lengths_.size()) * batch_stride_;
    codes_.assign(std::max<std::size_t>(size, 1), kPoison);
  }

  std::vector<Code>& codes() { return codes_; }
  const std::vector<Code>& codes() const { return codes_; }
  ck_tile::index_t row_stride() const { return row_stride_; }
  ck_tile::index_t head_stride() const { return head_stride_; }
  ck_tile::index_t batch_stride() const { return batch_stride_; }

  // Calls `visit(RowIndex, std::span<Code>)` for the real rows: by sequence, head and row.
  template <class Visit>
  void for_each_row(const Visit& visit) {
    for (int b = 0; b < static_cast<int>(lengths_.size()); ++b) {
      const std::int64_t base = starts_.empty() ? std::int64_t{b} * batch_stride_
                                                : std::int64_t{starts_[b]} * row_stride_;
      for (int h = 0; h < heads_; ++h) {
        for (int i = 0; i < lengths_[b]; ++i) {
          const auto offset = base + std::int64_t{h} * head_stride_ + std::int64_t{i} * row_stride_;
          visit(RowIndex{b, h, i}, std::span(codes_).subspan(offset, channels_));
        }
      }
    }
  }

  // The elements of padding that are no longer poison.
  std::size_t written_padding() {
    const auto written = [](std::span<const Code> codes) {
      return codes.size() - std::ranges::count(codes, kPoison);
    };
    std::size_t count = written(codes_);
    for_each_row([&](const RowIndex&, std::span<Code> row) { count -= written(row); });
    return count;
  }

 private:
  static ck_tile::index_t product(int a, int b) {
    if (std::int64_t{a} * b <= std::numeric_limits<ck_tile::index_t>::max()) return a * b;
    throw std::runtime_error("-h, -s or -s_k, -d or -d_v: their product overflows a 32-bit stride");
  }

  std::vector<int> lengths_;
  std::vector<int> starts_;  // Empty in batch mode.
  int heads_;
  int channels_;
  ck_tile::index_t row_stride_ = 0;
  ck_tile::index_t head_stride_ = 0;
  ck_tile::index_t batch_stride_ = 0;
  std::vector<Code> codes_;
};

}  // namespace kiln::example

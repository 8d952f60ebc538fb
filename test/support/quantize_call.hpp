// One call of quantize(), with float scales or with MX ones, against its rule to the last bit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/gemm.hpp"
#include "support/gemm_case.hpp"
#include "support/mx_blocks.hpp"
#include "support/rules.hpp"

namespace kiln::test {

struct QuantizeCase {
  static constexpr const char* kProgram = GemmCase::kProgram;
  static constexpr const char* kOperation = "quantize";

  int m = 3;
  int k = 256;
  DataType source = DataType::kBf16;
  DataType values = DataType::kE4m3;
  Scaling scaling = Scaling::kPerRow;
  std::int64_t gap = 0;  // Between rows.
  int shift = 0;
  bool transposed_scales = false;
  std::uint64_t seed = 0;

  void for_each_field(auto&& visit) {
    visit("m", m);
    visit("k", k);
    visit("source", source);
    visit("values", values);
    visit("scaling", scaling);
    visit("gap", gap);
    visit("shift", shift);
    visit("transposed_scales", transposed_scales);
    visit("seed", seed);
  }
};

inline std::string flaw_of(const QuantizeCase& c) {
  Rules rules;
  rules.require(c.m >= 0 && c.k >= 0 && c.shift >= 0, "m, k, shift", "must not be negative");
  rules.require(is_one_of(c.source, kWideTypes), "source", "must be fp16, bf16 or fp32");
  rules.require(is_one_of(c.values, kByteTypes), "values", "must be an 8-bit type");
  rules.require(c.scaling != Scaling::kMx, "scaling", "must be none, row or block");
  rules.require(std::abs(c.k + c.gap) >= c.k, "gap", "must not let rows overlap");
  return rules.flaw;
}

class QuantizeCall {
 public:
  using Case = QuantizeCase;

  explicit QuantizeCall(const QuantizeCase& c)
      : c_(checked(c)),
        blocks_(c.scaling == Scaling::kPerBlock ? (c.k + 127) / 128 : 1),
        row_stride_(c.transposed_scales ? 1 : blocks_),
        block_stride_(c.transposed_scales ? c.m + 1 : 1),
        source_(bytes_of(c.source), {{c.m, c.k + c.gap}, {c.k}}, Role::kInput, c.shift),
        values_(1, {{c.m, c.k + c.gap}, {c.k}}, Role::kOutput, c.shift),
        scales_(4, {{c.m, row_stride_}, {blocks_, block_stride_}}, Role::kOutput) {
    Random random(c.seed);
    for (int row = 0; row < c.m; ++row) {
      for (int block = 0; block < blocks_; ++block) draw_segment(row, block, random);
    }
    source_.upload();
  }

  QuantizeArgs args() const {
    float* scales = c_.scaling == Scaling::kNone ? nullptr : scales_.device<float>();
    return {.m = c_.m,
            .k = c_.k,
            .source = {c_.source, source_.device(), c_.k + c_.gap},
            .values = {c_.values, values_.device(), c_.k + c_.gap},
            .scales = {c_.scaling, scales, row_stride_, block_stride_}};
  }

  reference::Verdict run() const {
    return judge_exact(quantize(args()), {{"scales", &scales_}, {"values", &values_}});
  }

 private:
  void draw_segment(int row, int block, Random& random) {
    const int first = block * 128;
    const int count = c_.scaling == Scaling::kPerBlock ? std::min(c_.k - first, 128) : c_.k;
    const float size = awkward_size(random);
    std::vector<float> values;
    for (int i = first; i < first + count; ++i) {
      reference::encode(c_.source, awkward_value(random, size), source_.host(row, i));
      values.push_back(reference::decode(c_.source, source_.host(row, i)));
    }
    float scale = 1;
    if (c_.scaling != Scaling::kNone) {
      scale = scales_.at<float>(row, block) = expected_scale(values, c_.values);
    }
    for (int i = 0; i < count; ++i) {
      *values_.host(row, first + i) = expected_byte(values[i], scale, c_.values);
    }
  }

  QuantizeCase c_;
  int blocks_;
  int row_stride_;
  int block_stride_;
  ExactArray source_;
  ExactArray values_;
  ExactArray scales_;
};

struct MxQuantizeCase {
  static constexpr const char* kProgram = GemmCase::kProgram;
  static constexpr const char* kOperation = "mx_quantize";

  int m = 3;
  int k = 96;
  DataType source = DataType::kBf16;
  DataType values = DataType::kE2m1;
  MxScaleRule rule = MxScaleRule::kOcp;
  std::optional<MxScaleLayout> tiles{};  // If none, the scales are strided.
  int gap = 0;                           // Elements between rows.
  int shift = 0;
  std::uint64_t seed = 0;

  void for_each_field(auto&& visit) {
    visit("m", m);
    visit("k", k);
    visit("source", source);
    visit("values", values);
    visit("rule", rule);
    visit("tiles", tiles);
    visit("gap", gap);
    visit("shift", shift);
    visit("seed", seed);
  }
};

inline std::string flaw_of(const MxQuantizeCase& c) {
  Rules rules;
  rules.require(c.m >= 0 && c.k >= 0 && c.gap >= 0 && c.shift >= 0, "m, k, gap, shift",
                "must not be negative");
  rules.require(c.k % kMxBlock == 0, "k", "must be a multiple of 32");
  rules.require(is_one_of(c.source, kWideTypes), "source", "must be fp16, bf16 or fp32");
  rules.require(is_one_of(c.values, kMxDataTypes), "values", "must be e4m3, e2m3 or e2m1");
  rules.require(c.gap % 4 == 0, "gap", "must be a multiple of 4");
  return rules.flaw;
}

class MxQuantizeCall {
 public:
  using Case = MxQuantizeCase;

  explicit MxQuantizeCall(const MxQuantizeCase& c)
      : c_(checked(c)),
        source_(bytes_of(c.source), {{c.m, c.k + c.gap}, {c.k}}, Role::kInput, c.shift),
        values_(1, {{c.m, bytes(c.k + c.gap)}, {bytes(c.k)}}, Role::kOutput, c.shift),
        scales_(1, {{reference::mx_tile_bytes(MxScaleLayout::kTiles8, c.m + 1, c.k)}},
                Role::kOutput) {
    Random random(c.seed);
    for (int row = 0; row < c.m; ++row) {
      for (int block = 0; block < c.k / kMxBlock; ++block) {
        const auto source = [&](int i) { return source_.host(row, block * kMxBlock + i); };
        const ExpectedBlock drawn = draw_rounded_block(c.source, source, c.values, c.rule, random);
        reference::write_codes(c.values, values_.host(row), block, drawn.codes);
        const std::int64_t offset =
            reference::mx_scale_offset(scales<const float>(), c.k, row, block);
        scales_.at<std::uint8_t>(offset) = drawn.scale;
      }
    }
    source_.upload();
  }

  QuantizeArgs args() const {
    return {.m = c_.m,
            .k = c_.k,
            .source = {c_.source, source_.device(), c_.k + c_.gap},
            .values = {c_.values, values_.device(), c_.k + c_.gap},
            .scales = scales<float>(),
            .scale_rule = c_.rule};
  }

  reference::Verdict run() const {
    return judge_exact(quantize(args()), {{"scales", &scales_}, {"values", &values_}});
  }

 private:
  int bytes(int elements) const { return elements * bits_of(c_.values) / 8; }

  // Strided ones have a block's together.
  template <class Float>
  ActivationScales<Float> scales() const {
    return {.scaling = Scaling::kMx,
            .block_stride = c_.tiles ? 0 : c_.m + 1,
            .mx_data = scales_.device<std::uint8_t>(),
            .mx_layout = c_.tiles.value_or(MxScaleLayout::kStrided)};
  }

  MxQuantizeCase c_;
  ExactArray source_;
  ExactArray values_;
  ExactArray scales_;
};

}  // namespace kiln::test

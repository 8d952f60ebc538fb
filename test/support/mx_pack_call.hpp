// One MX weight, packed and unpacked, against the reference's layouts and rule to the last bit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/reference/gemm.hpp"
#include "support/gemm_case.hpp"
#include "support/mx_blocks.hpp"
#include "support/rules.hpp"

namespace kiln::test {

struct MxPackCase {
  static constexpr const char* kProgram = GemmCase::kProgram;
  static constexpr const char* kOperation = "mx_pack";

  DataType plain = DataType::kBf16;
  PackedWeight shape{.format = {DataType::kE2m1, Scaling::kMx}, .n = 6, .k = 96, .groups = 2};
  bool interleaved_gates = false;
  MxScaleRule rule = MxScaleRule::kOcp;
  bool transposed = false;  // The scales, and elements of whole bytes.
  int shift = 1;  // Of the plain weight. These three count bytes, if an element is less than one.
  int gap = 3;
  std::int64_t group_gap = 3;
  std::uint64_t seed = 0;

  void for_each_field(auto&& visit) {
    visit("plain", plain);
    visit("dtype", shape.format.dtype);
    visit("n", shape.n);
    visit("k", shape.k);
    visit("groups", shape.groups);
    visit("layout", shape.layout);
    visit("scale_layout", shape.mx_scale_layout);
    visit("interleaved_gates", interleaved_gates);
    visit("rule", rule);
    visit("transposed", transposed);
    visit("shift", shift);
    visit("gap", gap);
    visit("group_gap", group_gap);
    visit("seed", seed);
  }
};

inline std::string flaw_of(const MxPackCase& c) {
  using enum WeightLayout;
  const PackedWeight& w = c.shape;
  Rules rules;
  rules.require(is_one_of(w.format.dtype, kMxDataTypes), "dtype", "must be e4m3, e2m3 or e2m1");
  rules.require(c.plain == w.format.dtype || is_one_of(c.plain, kWideTypes), "plain",
                "must be dtype, fp16, bf16 or fp32");
  rules.require(w.n > 0 && w.k > 0 && w.groups > 0, "n, k, groups", "must be positive");
  rules.require(w.k % kMxBlock == 0, "k", "must be a multiple of 32");
  rules.require(w.layout == kStripes16 || w.layout == kStripes16Paired ||
                    (w.layout == kStripes16GateUp && w.n % 32 == 0),
                "layout", "must be 16, paired, or with n a multiple of 32 gate_up");
  rules.require(w.n % 2 == 0 || !c.interleaved_gates, "interleaved_gates", "needs an even n");
  rules.require(c.rule == MxScaleRule::kOcp || c.plain != w.format.dtype, "rule",
                "is for values that are rounded");
  rules.require(c.shift >= 0 && c.gap >= 0 && c.group_gap >= 0, "shift, gap, group_gap",
                "must not be negative");
  rules.require(c.plain != DataType::kE2m3 || (c.gap % 3 == 0 && c.group_gap % 3 == 0),
                "gap, group_gap", "must be whole elements of FP6");
  return rules.flaw;
}

// Its mirrors hold what packing, and then unpacking, must give.
class MxPackCall {
 public:
  using Case = MxPackCase;

  explicit MxPackCall(const MxPackCase& c)
      : c_(checked(c)),
        axes_(axes_of(c.shape.k * bits() / 8 / bytes_of(c.plain), c.transposed && bits() >= 8)),
        scale_axes_(axes_of(c.shape.k / kMxBlock, c.transposed)),
        source_(bytes_of(c.plain), axes_, Role::kInput, c.shift),
        source_scales_(1, scale_axes_, Role::kInput, c.shift),
        unpacked_(bytes_of(c.plain), axes_, Role::kOutput, c.shift),
        unpacked_scales_(1, scale_axes_, Role::kOutput, c.shift),
        data_(1, {{data_bytes()}}, Role::kOutput),
        scales_(1, {{scale_bytes()}}, Role::kOutput) {
    std::memset(data_.host(), 0, data_bytes());
    std::memset(scales_.host(), 0, scale_bytes());
    Random random(c.seed);
    for (int group = 0; group < c.shape.groups; ++group) {
      for (int row = 0; row < c.shape.n; ++row) {
        for (int block = 0; block < c.shape.k / kMxBlock; ++block) draw(group, row, block, random);
      }
    }
    source_.upload();
    source_scales_.upload();
  }

  PackedWeight packed() const { return packed_in(data_.device(), scales_.device()); }
  PlainWeight<const void> source() const {
    return plain_in<const void>(source_.device(), source_scales_.device());
  }
  PlainWeight<void> destination() const {
    return plain_in<void>(unpacked_.device(), unpacked_scales_.device());
  }

  reference::Verdict run() const {
    reference::Verdict packing = judge_exact(
        pack_weight(source(), packed()), {{"packed.mx_scales", &scales_}, {"packed.data", &data_}});
    if (!packing.ok()) return packing;
    return judge_exact(
        unpack_weight(packed(), destination()),
        {{"destination.data", &unpacked_}, {"destination.mx_scales", &unpacked_scales_}});
  }

  reference::Verdict run_on_host() const {
    if (std::cmp_not_equal(packed_bytes(c_.shape), data_bytes()) ||
        std::cmp_not_equal(scale_count(c_.shape), scale_bytes())) {
      return {.failure = "packed_bytes() or scale_count() is wrong"};
    }
    HostOutput data(data_, data_bytes());
    HostOutput scales(scales_, scale_bytes());
    HostOutput plain(unpacked_, unpacked_.span_bytes());
    HostOutput plain_scales(unpacked_scales_, unpacked_scales_.span_bytes());
    const PackedWeight packed = packed_in(data.data(), scales.data());
    Status status =
        pack_weight_on_host(plain_in<const void>(source_.host(), source_scales_.host()), packed);
    if (status.ok()) {
      status = unpack_weight_on_host(packed, plain_in<void>(plain.data(), plain_scales.data()));
    }
    return judge_exact<HostOutput>(status, {{"packed.mx_scales", &scales},
                                            {"packed.data", &data},
                                            {"destination.data", &plain},
                                            {"destination.mx_scales", &plain_scales}});
  }

 private:
  using Axes = std::vector<ExactArray::Dimension>;

  int bits() const { return bits_of(c_.plain); }
  bool moves() const { return c_.plain == c_.shape.format.dtype; }

  std::int64_t data_bytes() const {
    return c_.shape.groups * reference::packed_elements(c_.shape) * bits_of(c_.shape.format.dtype) /
           8;
  }
  std::int64_t scale_bytes() const {
    return c_.shape.groups *
           reference::mx_tile_bytes(c_.shape.mx_scale_layout, c_.shape.n, c_.shape.k);
  }

  Axes axes_of(int columns, bool transposed) const {
    const int n = c_.shape.n;
    return {{c_.shape.groups, (n + c_.gap) * (columns + c_.gap) + c_.group_gap},
            {n, transposed ? 1 : columns + c_.gap},
            {columns, transposed ? n + c_.gap : 1}};
  }

  PackedWeight packed_in(void* data, void* scales) const {
    PackedWeight weight = c_.shape;
    weight.data = data;
    weight.mx_scales = static_cast<std::uint8_t*>(scales);
    return weight;
  }

  template <class Data>
  PlainWeight<Data> plain_in(Data* data, void* scales) const {
    const auto elements = [&](int axis) { return axes_[axis].stride * 8 / std::min(bits(), 8); };
    PlainWeight<Data> plain{c_.plain, data, elements(1), axes_[2].stride, elements(0)};
    if (moves()) {
      plain.mx_scales = {static_cast<std::uint8_t*>(scales), scale_axes_[1].stride,
                         scale_axes_[2].stride, scale_axes_[0].stride};
    }
    plain.interleaved_gates = c_.interleaved_gates;
    if (std::is_const_v<Data>) plain.scale_rule = c_.rule;
    return plain;
  }

  // `row` is of the plain weight.
  void draw(int group, int row, int block, Random& random) {
    const ExpectedBlock drawn =
        moves() ? draw_codes(group, row, block, random) : draw_values(group, row, block, random);
    const PackedWeight packed = packed_in(data_.host(), scales_.host());
    if (c_.interleaved_gates) row = row / 2 + row % 2 * (packed.n / 2);
    reference::write_codes(packed, group, row, block, drawn.codes);
    packed.mx_scales[reference::mx_scale_offset(packed, group, row, block)] = drawn.scale;
  }

  // Any bits, NaN's included.
  ExpectedBlock draw_codes(int group, int row, int block, Random& random) {
    std::vector<std::byte> bytes;
    for (int i = 4 * bits() * block; i < 4 * bits() * (block + 1); ++i) {
      bytes.push_back(static_cast<std::byte>(random.bits()));
      *source_.host(group, row, i) = *unpacked_.host(group, row, i) = bytes.back();
    }
    const auto scale = static_cast<std::uint8_t>(random.bits());
    *source_scales_.host(group, row, block) = std::byte{scale};
    *unpacked_scales_.host(group, row, block) = std::byte{scale};
    return {reference::read_codes(c_.plain, bytes.data(), 0), scale};
  }

  ExpectedBlock draw_values(int group, int row, int block, Random& random) {
    const DataType type = c_.shape.format.dtype;
    const auto source = [&](int i) { return source_.host(group, row, block * kMxBlock + i); };
    const ExpectedBlock drawn = draw_rounded_block(c_.plain, source, type, c_.rule, random);
    const auto scale = static_cast<float>(reference::mx_scale_value(drawn.scale));
    for (int i = 0; i < kMxBlock; ++i) {
      encode_wide(c_.plain, reference::decode(type, &drawn.codes[i]) * scale, false,
                  unpacked_.host(group, row, block * kMxBlock + i));
    }
    return drawn;
  }

  MxPackCase c_;
  Axes axes_;  // Of elements, or of bytes if those hold more than one.
  Axes scale_axes_;
  ExactArray source_;
  ExactArray source_scales_;
  ExactArray unpacked_;
  ExactArray unpacked_scales_;
  ExactArray data_;
  ExactArray scales_;
};

}  // namespace kiln::test

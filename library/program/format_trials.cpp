#include "format_trials.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kiln/reference/gemm.hpp"
#include "kiln/reference/mx.hpp"
#include "support/gemm_case.hpp"
#include "support/guarded_buffer.hpp"
#include "support/random.hpp"

namespace kiln::program {
namespace {

// They leave no padding in any layout, but the last block of 128 rows is ragged.
constexpr int kRows = 160;
constexpr int kColumns = 256;
constexpr int kElements = kRows * kColumns;

// Seeded bf16 numbers, and what the reference rounds them to.
class RoundedMatrix {
 public:
  // A float scale for each block covers `block_rows` rows.
  RoundedMatrix(WeightFormat format, int block_rows) : format_(format), block_rows_(block_rows) {
    test::Random random(0);
    std::vector<float> values;
    std::vector<float> largest(scale_index(kElements - 1) + 1);
    for (int i = 0; i < kElements; ++i) {
      const float size = std::ldexp(1.F, i / kMxBlock % 7 + i / kColumns % 5 - 8);
      reference::encode(DataType::kBf16, random.normal() * size, &source_[i]);
      values.push_back(reference::decode(DataType::kBf16, &source_[i]));
      largest[scale_index(i)] = std::max(largest[scale_index(i)], std::abs(values[i]));
    }
    for (const float each : largest) add_scale(each);
    for (int i = 0; i < kElements; ++i) {
      reference::encode(format.dtype, values[i] / scales_[scale_index(i)], &codes_[i]);
    }
  }

  void write_source(std::byte* data) const { std::memcpy(data, source_.data(), 2UL * kElements); }

  void write_unpacked(float* data) const {
    for (int i = 0; i < kElements; ++i) {
      data[i] = reference::decode(format_.dtype, &codes_[i]) * scales_[scale_index(i)];
    }
  }

  void write_packed(const PackedWeight& weight) const {
    const int bytes = bytes_of(format_.dtype);
    for (int i = 0; i < kElements; i += is_mx() ? kMxBlock : 1) {
      const int row = i / kColumns;
      const int column = i % kColumns;
      if (is_mx()) {
        reference::write_codes(weight, 0, row, column / kMxBlock, block_at(i));
        weight.mx_scales[reference::mx_scale_offset(weight, 0, row, column / kMxBlock)] =
            mx_scales_[scale_index(i)];
      } else {
        const std::int64_t offset = reference::packed_offset(weight, row, column) * bytes;
        std::memcpy(static_cast<std::byte*>(weight.data) + offset, &codes_[i], bytes);
      }
    }
    if (weight.scales != nullptr) std::ranges::copy(scales_, weight.scales);
  }

  void write_quantized(std::byte* values, std::byte* scales) const {
    if (is_mx()) {
      for (int block = 0; block < kElements / kMxBlock; ++block) {
        reference::write_codes(format_.dtype, values, block, block_at(block * kMxBlock));
      }
      std::memcpy(scales, mx_scales_.data(), mx_scales_.size());
    } else {
      for (int i = 0; i < kElements; ++i) values[i] = static_cast<std::byte>(codes_[i]);
      std::memcpy(scales, scales_.data(), scales_.size() * sizeof(float));
    }
  }

  int scales_per_row() const { return scale_index(kColumns - 1) + 1; }

 private:
  bool is_mx() const { return format_.scaling == Scaling::kMx; }

  int scale_index(int element) const {
    const int row = element / kColumns;
    if (format_.scaling != Scaling::kPerBlock) return is_mx() ? element / kMxBlock : row;
    return row / block_rows_ * (kColumns / kScaleBlock) + element % kColumns / kScaleBlock;
  }

  void add_scale(float largest) {
    if (is_mx()) {
      mx_scales_.push_back(reference::mx_scale_for(format_.dtype, largest, MxScaleRule::kOcp));
      scales_.push_back(static_cast<float>(reference::mx_scale_value(mx_scales_.back())));
    } else {
      const bool scaled = format_.scaling != Scaling::kNone;
      scales_.push_back(scaled ? largest / reference::format_of(format_.dtype).largest : 1);
    }
  }

  reference::MxCodes block_at(int element) const {
    reference::MxCodes block{};
    std::copy_n(codes_.begin() + element, kMxBlock, block.begin());
    return block;
  }

  WeightFormat format_;
  int block_rows_;
  std::vector<std::uint16_t> source_ = std::vector<std::uint16_t>(kElements);
  std::vector<std::uint16_t> codes_ = std::vector<std::uint16_t>(kElements);
  std::vector<float> scales_;
  std::vector<std::uint8_t> mx_scales_;
};

// With room for a matrix of any type. What the call must not write stays poison on both sides.
test::GuardedBuffer matrix_buffer() {
  return {{{0, std::int64_t{4} * kElements}}, test::Role::kOutput};
}

struct Operands {
  test::GuardedBuffer plain = matrix_buffer();
  test::GuardedBuffer values = matrix_buffer();
  test::GuardedBuffer scales = matrix_buffer();

  // The mirrors hold what the device should.
  reference::Verdict judge(const Status& launch) const {
    reference::throw_if_error(launch);
    reference::throw_if_error(runtime::synchronize(nullptr));
    if (!scales.device_matches_host()) return {.failure = "the scales differ from the reference's"};
    if (!values.device_matches_host()) return {.failure = "the codes differ from the reference's"};
    if (!plain.device_matches_host()) return {.failure = "the numbers differ from the reference's"};
    return {};
  }
};

PackedWeight weight_in(WeightFormat format, Family family, std::byte* data, std::byte* scales) {
  PackedWeight weight{format, kRows, kColumns, 1, data, nullptr, fastest_layout(format, family)};
  if (format.scaling == Scaling::kMx) {
    weight.mx_scales = reinterpret_cast<std::uint8_t*>(scales);
  } else if (format.scaling != Scaling::kNone) {
    weight.scales = reinterpret_cast<float*>(scales);
  }
  return weight;
}

reference::Verdict check_pack(WeightFormat format, Family family) {
  const RoundedMatrix matrix(format, kScaleBlock);
  Operands all;
  matrix.write_source(all.plain.host());
  all.plain.upload();
  matrix.write_packed(weight_in(format, family, all.values.host(), all.scales.host()));
  return all.judge(
      pack_weight({DataType::kBf16, all.plain.device(), kColumns},
                  weight_in(format, family, all.values.device(), all.scales.device())));
}

reference::Verdict check_unpack(WeightFormat format, Family family) {
  const RoundedMatrix matrix(format, kScaleBlock);
  Operands all;
  matrix.write_packed(weight_in(format, family, all.values.host(), all.scales.host()));
  all.values.upload();
  all.scales.upload();
  matrix.write_unpacked(reinterpret_cast<float*>(all.plain.host()));
  return all.judge(
      unpack_weight(weight_in(format, family, all.values.device(), all.scales.device()),
                    {DataType::kFp32, all.plain.device(), kColumns}));
}

reference::Verdict check_quantize(WeightFormat format, Family /*family*/) {
  const RoundedMatrix matrix(format, 1);
  Operands all;
  matrix.write_source(all.plain.host());
  all.plain.upload();
  matrix.write_quantized(all.values.host(), all.scales.host());
  ActivationScales<float> scales{format.scaling, nullptr, matrix.scales_per_row(), 1};
  if (format.scaling == Scaling::kMx) {
    scales.mx_data = reinterpret_cast<std::uint8_t*>(all.scales.device());
  } else {
    scales.data = reinterpret_cast<float*>(all.scales.device());
  }
  return all.judge(quantize({.m = kRows,
                             .k = kColumns,
                             .source = {DataType::kBf16, all.plain.device(), kColumns},
                             .values = {format.dtype, all.values.device(), kColumns},
                             .scales = scales}));
}

}  // namespace

std::vector<Trial> format_trials(const Helper& helper, const char* name) {
  using enum DataType;
  std::vector<WeightFormat> formats{{kE4m3, Scaling::kPerRow},     {kE5m2, Scaling::kPerRow},
                                    {kE4m3Fnuz, Scaling::kPerRow}, {kE5m2Fnuz, Scaling::kPerRow},
                                    {kE4m3, Scaling::kPerBlock},   {kE4m3, Scaling::kMx},
                                    {kE2m3, Scaling::kMx},         {kE2m1, Scaling::kMx}};
  auto* check = check_quantize;
  if (helper.job == Helper::Job::kPack || helper.job == Helper::Job::kUnpack) {
    check = helper.job == Helper::Job::kPack ? check_pack : check_unpack;
    formats.insert(formats.end(), {{kFp16}, {kBf16}});
  } else if (helper.job != Helper::Job::kQuantize) {
    return {};
  }
  std::vector<Trial> trials;
  trials.reserve(formats.size());
  for (const WeightFormat format : formats) {
    trials.push_back({std::string(name) + " (" + test::print_value(format.dtype) + ", " +
                          test::print_value(format.scaling) + ')',
                      std::string("kiln selftest ") + name,
                      [=, family = helper.family] { return check(format, family); }});
  }
  return trials;
}

}  // namespace kiln::program

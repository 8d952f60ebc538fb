// One weight without MX, packed and unpacked, against the reference's layouts to the last bit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "kiln/reference/gemm.hpp"
#include "support/exact_array.hpp"
#include "support/gemm_case.hpp"
#include "support/rules.hpp"

namespace kiln::test {

struct PackCase {
  static constexpr const char* kProgram = GemmCase::kProgram;
  static constexpr const char* kOperation = "pack";

  DataType plain = DataType::kBf16;
  WeightFormat format{DataType::kBf16};
  int n = 17;
  int k = 41;
  int groups = 2;
  WeightLayout layout = WeightLayout::kStripes16;
  bool transposed = false;
  bool interleaved_gates = false;
  int shift = 1;  // Of the plain weight.
  int gap = 1;
  std::int64_t group_gap = 5;
  std::uint64_t seed = 0;

  void for_each_field(auto&& visit) {
    visit("plain", plain);
    visit("dtype", format.dtype);
    visit("scaling", format.scaling);
    visit("n", n);
    visit("k", k);
    visit("groups", groups);
    visit("layout", layout);
    visit("transposed", transposed);
    visit("interleaved_gates", interleaved_gates);
    visit("shift", shift);
    visit("gap", gap);
    visit("group_gap", group_gap);
    visit("seed", seed);
  }
};

inline std::string flaw_of(const PackCase& c) {
  const bool bytes = bytes_of(c.format.dtype) == 1;
  Rules rules;
  rules.require(c.format.dtype != DataType::kFp32 && bits_of(c.format.dtype) >= 8, "dtype",
                "must have 8 or 16 bits");
  rules.require(c.plain == c.format.dtype || is_one_of(c.plain, kWideTypes), "plain",
                "must be dtype, fp16, bf16 or fp32");
  rules.require(c.format.scaling == Scaling::kNone || (bytes && c.format.scaling != Scaling::kMx),
                "scaling", "must be none, or for 8-bit types row or block");
  rules.require(c.layout < WeightLayout::kStripes16Narrow ||
                    (bytes && c.layout == WeightLayout::kStripes16Narrow),
                "layout", "is not for this type");
  rules.require(c.n > 0 && c.k > 0 && c.groups > 0, "n, k, groups", "must be positive");
  rules.require(c.n % 2 == 0 || !c.interleaved_gates, "interleaved_gates", "needs an even n");
  rules.require(c.shift >= 0 && c.gap >= 0 && c.group_gap >= 0, "shift, gap, group_gap",
                "must not be negative");
  return rules.flaw;
}

// Its mirrors hold what packing, and then unpacking, must give.
class PackCall {
 public:
  using Case = PackCase;

  explicit PackCall(const PackCase& c)
      : c_(checked(c)),
        shape_{c.format, c.n, c.k, c.groups, nullptr, nullptr, c.layout},
        axes_{{c.groups, (c.n + c.gap) * (c.k + c.gap) + c.group_gap},
              {c.n, c.transposed ? 1 : c.k + c.gap},
              {c.k, c.transposed ? c.n + c.gap : 1}},
        source_(bytes_of(c.plain), axes_, Role::kInput, c.shift),
        unpacked_(bytes_of(c.plain), axes_, Role::kOutput, c.shift),
        data_(bytes_of(c.format.dtype), {{c.groups * group_elements()}}, Role::kOutput),
        scales_(4, {{static_cast<std::int64_t>(scale_count(shape_))}}, Role::kOutput) {
    std::memset(data_.host(), 0, c.groups * group_elements() * bytes_of(c.format.dtype));
    const bool blocks = c.format.scaling == Scaling::kPerBlock;
    const int rows = blocks ? 128 : 1;
    const int columns = blocks ? 128 : c.k;
    Random random(c.seed);
    for (int group = 0; group < c.groups; ++group) {
      for (int row = 0; row < c.n; row += rows) {
        for (int column = 0; column < c.k; column += columns) {
          draw_region({group, row, column}, std::min(rows, c.n - row),
                      std::min(columns, c.k - column), random);
        }
      }
    }
    source_.upload();
  }

  PackedWeight packed() const { return packed_in(data_.device(), scales_.device()); }
  PlainWeight<const void> source() const { return plain_in<const void>(source_.device()); }
  PlainWeight<void> destination() const { return plain_in<void>(unpacked_.device()); }

  reference::Verdict run() const {
    reference::Verdict packing = judge_exact(
        pack_weight(source(), packed()), {{"packed.scales", &scales_}, {"packed.data", &data_}});
    if (!packing.ok()) return packing;
    return judge_exact(unpack_weight(packed(), destination()), {{"destination.data", &unpacked_}});
  }

  reference::Verdict run_on_host() const {
    const std::size_t bytes = c_.groups * group_elements() * bytes_of(c_.format.dtype);
    const std::size_t scale_bytes = c_.format.scaling == Scaling::kNone ? 0 : 4 * regions_;
    if (packed_bytes(shape_) != bytes || 4 * scale_count(shape_) != scale_bytes) {
      return {.failure = "packed_bytes() or scale_count() is wrong"};
    }
    HostOutput data(data_, bytes);
    HostOutput scales(scales_, scale_bytes);
    HostOutput plain(unpacked_, unpacked_.span_bytes());
    const PackedWeight packed = packed_in(data.data(), scales.data());
    Status status = pack_weight_on_host(plain_in<const void>(source_.host()), packed);
    if (status.ok()) status = unpack_weight_on_host(packed, plain_in<void>(plain.data()));
    return judge_exact<HostOutput>(
        status, {{"packed.scales", &scales}, {"packed.data", &data}, {"destination.data", &plain}});
  }

 private:
  struct Place {
    int group;
    int row;
    int column;
  };

  std::int64_t group_elements() const { return reference::packed_elements(shape_); }

  PackedWeight packed_in(void* data, void* scales) const {
    PackedWeight weight = shape_;
    weight.data = data;
    if (c_.format.scaling != Scaling::kNone) weight.scales = static_cast<float*>(scales);
    return weight;
  }

  template <class Data>
  PlainWeight<Data> plain_in(Data* data) const {
    return {c_.plain,        data, axes_[1].stride,     axes_[2].stride,
            axes_[0].stride, {},   c_.interleaved_gates};
  }

  std::byte* in_plain(const ExactArray& plain, Place place) const {
    const int gates = c_.n / 2;
    const int row = c_.interleaved_gates ? place.row % gates * 2 + place.row / gates : place.row;
    return plain.host(place.group, row, place.column);
  }

  void draw_region(Place first, int rows, int columns, Random& random) {
    const DataType type = c_.format.dtype;
    const bool moves = c_.plain == type;
    const float size = awkward_size(random);
    std::vector<float> values;
    for (int i = 0; i < rows * columns; ++i) {
      std::byte* element =
          in_plain(source_, {first.group, first.row + i / columns, first.column + i % columns});
      const std::uint64_t bits = random.bits();
      std::memcpy(element, &bits, bytes_of(c_.plain));
      if (!moves) reference::encode(c_.plain, awkward_value(random, size), element);
      values.push_back(reference::decode(c_.plain, element));
    }
    float scale = 1;
    if (!moves && c_.format.scaling != Scaling::kNone) {
      scale = scales_.at<float>(regions_) = expected_scale(values, type);
    }
    ++regions_;
    for (int i = 0; i < rows * columns; ++i) {
      expect({first.group, first.row + i / columns, first.column + i % columns}, values[i], scale);
    }
  }

  void expect(Place place, float value, float scale) {
    const auto [group, row, column] = place;
    const DataType type = c_.format.dtype;
    std::byte* packed =
        data_.host(group * group_elements() + reference::packed_offset(shape_, row, column));
    std::byte* unpacked = in_plain(unpacked_, place);
    if (c_.plain == type) {
      std::memcpy(packed, in_plain(source_, place), bytes_of(type));
      std::memcpy(unpacked, packed, bytes_of(type));
      return;
    }
    if (bytes_of(type) == 1) {
      *packed = expected_byte(value, scale, type);
    } else {
      encode_wide(type, value, std::signbit(value), packed);
    }
    encode_wide(c_.plain, reference::decode(type, packed) * scale, false, unpacked);
  }

  PackCase c_;
  PackedWeight shape_;
  std::vector<ExactArray::Dimension> axes_;
  ExactArray source_;
  ExactArray unpacked_;
  ExactArray data_;
  ExactArray scales_;
  std::int64_t regions_ = 0;
};

}  // namespace kiln::test

// Packing, unpacking and quantising MX, against the reference's layouts and rule to the last bit.
#include "exact_arrays.hpp"
#include "kiln/reference/gemm.hpp"
#include "kiln/reference/mx.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

struct ExpectedBlock {
  reference::MxCodes codes{};
  std::uint8_t scale = 0;
};

// Draws a block's values into `source(0)` to `source(31)`, and rounds them.
template <class Source>
ExpectedBlock draw_rounded_block(DataType wide, Source source, DataType type, MxScaleRule rule,
                                 Random& random) {
  const float size = awkward_size(random);
  const bool awkward = random.one_in(3);
  std::array<double, kMxBlock> values{};
  double largest = 0;
  for (int i = 0; i < kMxBlock; ++i) {
    reference::encode(wide, awkward ? awkward_value(random, size) : random.normal() * size,
                      source(i));
    values[i] = reference::decode(wide, source(i));
    largest = std::max(largest, std::isnan(values[i]) ? INFINITY : std::abs(values[i]));
  }
  ExpectedBlock block{.scale = reference::mx_scale_for(type, largest, rule)};
  for (int i = 0; std::isfinite(largest) && i < kMxBlock; ++i) {
    const double scaled = values[i] / reference::mx_scale_value(block.scale);
    reference::encode(type, static_cast<float>(scaled), &block.codes[i]);
  }
  return block;
}

struct MxPackCase {
  DataType plain = DataType::kBf16;
  PackedWeight shape{.format = {DataType::kE2m1, Scaling::kMx}, .n = 6, .k = 96, .groups = 2};
  bool interleaved_gates = false;
  MxScaleRule rule = MxScaleRule::kOcp;
  bool transposed = false;  // The scales, and elements of whole bytes.
  std::int64_t group_gap = 3;
  std::uint64_t seed = 0;
};

// Its mirrors hold what packing, and then unpacking, must give.
class MxPackCall {
 public:
  explicit MxPackCall(const MxPackCase& c)
      : c_(c),
        axes_(axes_of(c.shape.k * bits() / 8 / bytes_of(c.plain), c.transposed && bits() >= 8)),
        scale_axes_(axes_of(c.shape.k / kMxBlock, c.transposed)),
        source_(bytes_of(c.plain), axes_, Role::kInput, 1),
        source_scales_(1, scale_axes_, Role::kInput, 1),
        unpacked_(bytes_of(c.plain), axes_, Role::kOutput, 1),
        unpacked_scales_(1, scale_axes_, Role::kOutput, 1),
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

  void expect_right_on_device() const {
    SCOPED_TRACE(c_.seed);
    ASSERT_EQ(pack_weight(source(), packed()).message(), "");
    EXPECT_TRUE(scales_.is_as_expected());
    EXPECT_TRUE(data_.is_as_expected());
    ASSERT_EQ(unpack_weight(packed(), destination()).message(), "");
    EXPECT_TRUE(unpacked_.is_as_expected());
    EXPECT_TRUE(unpacked_scales_.is_as_expected());
  }

  void expect_right_on_host() const {
    SCOPED_TRACE(c_.seed);
    ASSERT_EQ(packed_bytes(c_.shape), data_bytes());
    ASSERT_EQ(scale_count(c_.shape), scale_bytes());
    const auto blank = [](std::int64_t bytes) {
      return std::vector(bytes, std::byte{kPoisonByte});
    };
    const auto matches = [](const std::vector<std::byte>& bytes, const ExactArray& expected) {
      return std::equal(bytes.begin(), bytes.end(), expected.host());
    };
    auto data = blank(data_bytes());
    auto scales = blank(scale_bytes());
    const PackedWeight packed = packed_in(data.data(), scales.data());
    const auto source = plain_in<const void>(source_.host(), source_scales_.host());
    ASSERT_EQ(pack_weight_on_host(source, packed).message(), "");
    EXPECT_TRUE(matches(data, data_) && matches(scales, scales_));

    auto plain = blank(span_of(axes_) * bytes_of(c_.plain));
    auto plain_scales = blank(span_of(scale_axes_));
    const auto destination = plain_in<void>(plain.data(), plain_scales.data());
    ASSERT_EQ(unpack_weight_on_host(packed, destination).message(), "");
    EXPECT_TRUE(matches(plain, unpacked_) && matches(plain_scales, unpacked_scales_));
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

  // Each gap is whole elements of FP6.
  Axes axes_of(int columns, bool transposed) const {
    const int n = c_.shape.n;
    return {{c_.shape.groups, (n + 3) * (columns + 3) + c_.group_gap},
            {n, transposed ? 1 : columns + 3},
            {columns, transposed ? n + 3 : 1}};
  }

  static std::int64_t span_of(const Axes& axes) {
    std::int64_t span = 1;
    for (const auto& [size, stride] : axes) span += (size - 1) * stride;
    return span;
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

// Each format in each layout, from its own type and from a wide one.
std::vector<MxPackCase> mx_pack_cases() {
  using enum WeightLayout;
  std::vector<MxPackCase> cases;
  Random random(3);
  for (std::size_t format = 0; format < kMxDataTypes.size(); ++format) {
    const DataType type = kMxDataTypes[format];
    std::size_t turn = format;
    for (const WeightLayout layout : {kStripes16, kStripes16GateUp, kStripes16Paired}) {
      for (const DataType plain : {type, kWideTypes[turn++ % 3]}) {
        const int n = layout == kStripes16GateUp ? 64 : random.pick({1, 18, 34});
        const auto tiles = random.pick({MxScaleLayout::kTiles4, MxScaleLayout::kTiles8});
        const bool rounds_up = plain != type && turn % 2 == 0;
        cases.push_back({.plain = plain,
                         .shape = {.format = {type, Scaling::kMx},
                                   .n = n,
                                   .k = n == 64 ? 64 : random.pick({32, 160, 288}),
                                   .groups = random.between(1, 2),
                                   .layout = layout,
                                   .mx_scale_layout = tiles},
                         .interleaved_gates = n % 2 == 0 && random.one_in(2),
                         .rule = rounds_up ? MxScaleRule::kRoundUp : MxScaleRule::kOcp,
                         .transposed = random.one_in(2),
                         .seed = cases.size()});
      }
    }
  }
  return cases;
}

using MxOnDevice = OnTarget;
KILN_RUN_ON_EVERY_TARGET(MxOnDevice);

TEST_P(MxOnDevice, PackingGivesTheDocumentedBits) {
  for (const MxPackCase& c : mx_pack_cases()) MxPackCall(c).expect_right_on_device();
}

TEST(MxPack, GivesTheSameBitsOnTheHost) {
  for (const MxPackCase& c : mx_pack_cases()) MxPackCall(c).expect_right_on_host();
}

TEST(MxPack, TakesTheRowsOfAGptOssCheckpoint) {
  MxPackCall({.plain = DataType::kE2m1,
              .shape = {.format = {DataType::kE2m1, Scaling::kMx},
                        .n = 34,
                        .k = 2880,
                        .groups = 2,
                        .layout = WeightLayout::kStripes16Paired},
              .interleaved_gates = true})
      .expect_right_on_device();
}

TEST(MxPack, ReachesGroupsOver4GigabytesApart) {
  MxPackCall({.plain = DataType::kE2m1, .group_gap = std::int64_t{1} << 32})
      .expect_right_on_device();
}

TEST(MxPack, NamesTheArgumentAtFault) {
  struct Args {
    PlainWeight<const void> source;
    PackedWeight packed;
  };
  using enum WeightLayout;
  const auto pack = [](const Args& args) { return pack_weight(args.source, args.packed); };
  const MxPackCall moved({.plain = DataType::kE2m1});
  expect_refusals<Args>(
      {moved.source(), moved.packed()}, pack,
      {{"packed.format.dtype", [](Args& args) { args.packed.format.dtype = DataType::kE5m2; }},
       {"packed.format.dtype", [](Args& args) { args.packed.format.scaling = Scaling::kPerRow; }},
       {"packed.k", [](Args& args) { args.packed.k = 80; }},
       {"packed.n", [](Args& args) { args.packed.layout = kStripes16GateUp; }},
       {"packed.layout", [](Args& args) { args.packed.layout = kStripes32; }},
       {"packed.mx_scale_layout",
        [](Args& args) { args.packed.mx_scale_layout = MxScaleLayout::kStrided; }},
       {"packed.scales",
        [](Args& args) { args.packed.scales = static_cast<float*>(args.packed.data); }},
       {"packed.mx_scales", [](Args& args) { args.packed.mx_scales = nullptr; }},
       {"packed.mx_scales", [](Args& args) { args.packed.mx_scales += 4; }},
       {"packed.mx_scales", [](Args& args) { args.source.mx_scales.data = args.packed.mx_scales; }},
       {"source.dtype", [](Args& args) { args.source.dtype = DataType::kE2m3; }},
       {"source.column_stride", [](Args& args) { args.source.column_stride = 2; }},
       {"source.row_stride", [](Args& args) { ++args.source.row_stride; }},
       {"source.group_stride", [](Args& args) { ++args.source.group_stride; }},
       {"source.mx_scales.data", [](Args& args) { args.source.mx_scales.data = nullptr; }},
       {"source.mx_scales.data", [](Args& args) { args.source.dtype = DataType::kBf16; }},
       {"source.mx_scales.row_stride",
        [](Args& args) { args.source.mx_scales.row_stride = INT64_MIN; }},
       {"source.interleaved_gates",
        [](Args& args) { args.source.interleaved_gates = --args.packed.n != 0; }},
       {"source.scale_rule", [](Args& args) { args.source.scale_rule = MxScaleRule::kRoundUp; }}});

  using Plain = PlainWeight<void>;
  expect_refusals<Plain>(
      moved.destination(), [&](const Plain& plain) { return unpack_weight(moved.packed(), plain); },
      {{"destination.row_stride", [](Plain& plain) { plain.row_stride = 94; }},
       {"destination.mx_scales.row_stride", [](Plain& plain) { plain.mx_scales.row_stride = 2; }},
       {"destination.mx_scales.data",
        [&](Plain& plain) { plain.mx_scales.data = moved.packed().mx_scales; }},
       {"destination.scale_rule", [](Plain& plain) { plain.scale_rule = MxScaleRule::kRoundUp; }}});
}

struct MxQuantizeCase {
  int m = 3;
  int k = 96;
  DataType source = DataType::kBf16;
  DataType values = DataType::kE2m1;
  MxScaleRule rule = MxScaleRule::kOcp;
  MxScaleLayout layout = MxScaleLayout::kStrided;
  int gap = 0;  // Elements between rows.
  int shift = 0;
  std::uint64_t seed = 0;
};

class MxQuantizeCall {
 public:
  explicit MxQuantizeCall(const MxQuantizeCase& c)
      : c_(c),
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

  void expect_right() const {
    SCOPED_TRACE(c_.seed);
    ASSERT_EQ(quantize(args()).message(), "");
    EXPECT_TRUE(scales_.is_as_expected());
    EXPECT_TRUE(values_.is_as_expected());
  }

 private:
  int bytes(int elements) const { return elements * bits_of(c_.values) / 8; }

  // Strided ones have a block's together.
  template <class Float>
  ActivationScales<Float> scales() const {
    return {.scaling = Scaling::kMx,
            .block_stride = c_.layout == MxScaleLayout::kStrided ? c_.m + 1 : 0,
            .mx_data = scales_.device<std::uint8_t>(),
            .mx_layout = c_.layout};
  }

  MxQuantizeCase c_;
  ExactArray source_;
  ExactArray values_;
  ExactArray scales_;
};

TEST_P(MxOnDevice, QuantizingFollowsEachRule) {
  constexpr std::array kLayouts{MxScaleLayout::kStrided, MxScaleLayout::kTiles4,
                                MxScaleLayout::kTiles8};
  std::uint64_t seed = 0;
  for (const DataType values : kMxDataTypes) {
    for (const DataType source : kWideTypes) {
      for (const MxScaleRule rule : {MxScaleRule::kOcp, MxScaleRule::kRoundUp}) {
        const bool unaligned = seed % 4 < 2;
        MxQuantizeCall({.m = seed % 5 == 0 ? 35 : 3,
                        .k = seed % 5 == 0 ? 64 : 288,
                        .source = source,
                        .values = values,
                        .rule = rule,
                        .layout = kLayouts[seed % 3],
                        .gap = unaligned ? 4 : 0,
                        .shift = unaligned ? 1 : 0,
                        .seed = seed})
            .expect_right();
        ++seed;
      }
    }
  }
}

TEST(MxQuantize, NamesTheArgumentAtFault) {
  using Args = QuantizeArgs;
  const MxQuantizeCall call({.values = DataType::kE2m3});
  expect_refusals<Args>(
      call.args(), [](const Args& args) { return quantize(args); },
      {{"k", [](Args& args) { args.k = 48; }},
       {"source.dtype", [](Args& args) { args.source.dtype = DataType::kE2m1; }},
       {"values.dtype", [](Args& args) { args.values.dtype = DataType::kE4m3Fnuz; }},
       {"values.dtype", [](Args& args) { args.scales.scaling = Scaling::kPerRow; }},
       {"values.row_stride", [](Args& args) { args.values.row_stride += 2; }},
       {"values.row_stride", [](Args& args) { args.values.row_stride -= 4; }},
       {"scales.mx_data", [](Args& args) { args.scales.mx_data = nullptr; }},
       {"scales.mx_data",
        [](Args& args) { args.scales.mx_data = static_cast<std::uint8_t*>(args.values.data); }},
       {"scales.data",
        [](Args& args) { args.scales.data = static_cast<float*>(args.values.data); }},
       {"scales.row_stride", [](Args& args) { args.scales.row_stride = 0; }},
       {"scales.block_stride", [](Args& args) { args.scales.mx_layout = MxScaleLayout::kTiles4; }},
       {"scales.mx_layout", [](Args& args) { args.scales.mx_layout = {}; }},
       {"scale_rule", [](Args& args) {
          args.values.dtype = DataType::kE4m3;
          args.scales = {};
          args.scale_rule = MxScaleRule::kRoundUp;
        }}});
}

}  // namespace
}  // namespace kiln::test

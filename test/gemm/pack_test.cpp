// Packing and unpacking, on the host and the device, against the reference's layouts.
#include "exact_arrays.hpp"
#include "kiln/packed_layout.hpp"
#include "kiln/reference/gemm.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

constexpr std::int64_t offset_in(WeightLayout layout, int element_bytes, int row, int column) {
  return PackedLayout::of(layout, element_bytes, 512, 256).offset(row, column);
}

// Worked out from Composable Kernel's shuffles.
static_assert(offset_in(WeightLayout::kStripes16, 2, 17, 37) == 4621);
static_assert(offset_in(WeightLayout::kStripes16, 1, 17, 37) == 4629);
static_assert(offset_in(WeightLayout::kStripes16Narrow, 1, 17, 37) == 4621);
static_assert(offset_in(WeightLayout::kStripes32, 2, 17, 37) == 1165);
static_assert(offset_in(WeightLayout::kStripes16Interleaved, 2, 77, 37) ==
              offset_in(WeightLayout::kStripes16, 2, 83, 37));
static_assert(PackedLayout::of(WeightLayout::kStripes16, 2, 1 << 20, 1 << 20).offset(1 << 19, 0) ==
              std::int64_t{1} << 39);

struct PackCase {
  DataType plain = DataType::kBf16;
  WeightFormat format{DataType::kBf16};
  int n = 17;
  int k = 41;
  int groups = 2;
  WeightLayout layout = WeightLayout::kStripes16;
  bool transposed = false;
  bool interleaved_gates = false;
  std::int64_t group_gap = 5;
  std::uint64_t seed = 0;
};

// Its mirrors hold what packing, and then unpacking, must give.
class PackCall {
 public:
  explicit PackCall(const PackCase& c)
      : c_(c),
        shape_{c.format, c.n, c.k, c.groups, nullptr, nullptr, c.layout},
        axes_{{c.groups, (c.n + 1) * (c.k + 1) + c.group_gap},
              {c.n, c.transposed ? 1 : c.k + 1},
              {c.k, c.transposed ? c.n + 1 : 1}},
        source_(bytes_of(c.plain), axes_, Role::kInput, 1),
        unpacked_(bytes_of(c.plain), axes_, Role::kOutput, 1),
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

  void expect_right_on_device() const {
    SCOPED_TRACE(description());
    ASSERT_EQ(pack_weight(source(), packed()).message(), "");
    EXPECT_TRUE(scales_.is_as_expected());
    EXPECT_TRUE(data_.is_as_expected());
    ASSERT_EQ(unpack_weight(packed(), destination()).message(), "");
    EXPECT_TRUE(unpacked_.is_as_expected());
  }

  void expect_right_on_host() const {
    SCOPED_TRACE(description());
    const std::size_t bytes = packed_bytes(shape_);
    ASSERT_EQ(bytes, c_.groups * group_elements() * bytes_of(c_.format.dtype));
    ASSERT_EQ(scale_count(shape_), c_.format.scaling == Scaling::kNone ? 0 : regions_);
    std::vector<std::byte> data(bytes, std::byte{kPoisonByte});
    std::vector<std::byte> scales(scale_count(shape_) * 4, std::byte{kPoisonByte});
    const PackedWeight packed = packed_in(data.data(), scales.data());
    ASSERT_EQ(pack_weight_on_host(plain_in<const void>(source_.host()), packed).message(), "");
    EXPECT_TRUE(std::equal(data.begin(), data.end(), data_.host()));
    EXPECT_TRUE(std::equal(scales.begin(), scales.end(), scales_.host()));

    const std::byte* end = unpacked_.host(c_.groups - 1, c_.n - 1, c_.k - 1) + bytes_of(c_.plain);
    std::vector<std::byte> plain(end - unpacked_.host(), std::byte{kPoisonByte});
    ASSERT_EQ(unpack_weight_on_host(packed, plain_in<void>(plain.data())).message(), "");
    EXPECT_TRUE(std::equal(plain.begin(), plain.end(), unpacked_.host()));
  }

 private:
  struct Place {
    int group;
    int row;
    int column;
  };

  std::int64_t group_elements() const { return reference::packed_elements(shape_); }

  std::string description() const {
    return (testing::Message() << c_.groups << " x " << c_.n << " x " << c_.k << " of "
                               << name_of(c_.plain) << " as " << name_of(c_.format.dtype)
                               << ", seed " << c_.seed)
        .GetString();
  }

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

// Every pair of types, and then every layout and scaling at sizes around their steps.
std::vector<PackCase> pack_cases() {
  std::vector<PackCase> cases;
  for (const DataType packed : kDataTypes) {
    if (packed == DataType::kFp32) continue;
    const Scaling scaling = bytes_of(packed) == 1 ? Scaling::kPerRow : Scaling::kNone;
    for (const DataType plain : kDataTypes) {
      if (plain != packed && bytes_of(plain) == 1) continue;
      cases.push_back({.plain = plain, .format = {packed, scaling}, .n = 5, .seed = cases.size()});
    }
  }
  Random random(2);
  for (const WeightLayout layout :
       {WeightLayout::kStripes16, WeightLayout::kStripes32, WeightLayout::kStripes16Interleaved,
        WeightLayout::kStripes16Narrow}) {
    for (const WeightFormat format : {WeightFormat{DataType::kBf16},
                                      {DataType::kE5m2},
                                      {DataType::kE4m3, Scaling::kPerRow},
                                      {DataType::kE4m3Fnuz, Scaling::kPerBlock}}) {
      if (layout == WeightLayout::kStripes16Narrow && format.dtype == DataType::kBf16) continue;
      const bool blocks = format.scaling == Scaling::kPerBlock;
      cases.push_back({.format = format,
                       .n = blocks ? random.pick({129, 257}) : random.pick({1, 16, 33}),
                       .k = blocks ? 131 : random.pick({1, 24, 64, 71}),
                       .groups = random.between(1, 2),
                       .layout = layout,
                       .transposed = random.one_in(2),
                       .seed = cases.size()});
    }
  }
  cases.push_back({.n = 6, .interleaved_gates = true});
  cases.push_back({.format = {DataType::kE4m3, Scaling::kPerBlock},
                   .n = 130,
                   .k = 9,
                   .interleaved_gates = true});
  return cases;
}

using PackingOnDevice = OnTarget;
KILN_RUN_ON_EVERY_TARGET(PackingOnDevice);

TEST_P(PackingOnDevice, GivesTheDocumentedBits) {
  for (const PackCase& c : pack_cases()) PackCall(c).expect_right_on_device();
}

TEST(Pack, GivesTheSameBitsOnTheHost) {
  for (const PackCase& c : pack_cases()) PackCall(c).expect_right_on_host();
}

TEST(Pack, ReachesGroupsOver4GigabytesApart) {
  PackCall({.format = {DataType::kE4m3, Scaling::kPerRow}, .group_gap = std::int64_t{1} << 31})
      .expect_right_on_device();
}

TEST(Pack, TakesAWeightWithNoElements) {
  const PackedWeight weight{.format = {DataType::kFp16}, .k = 8};
  EXPECT_EQ(packed_bytes(weight), 0);
  EXPECT_EQ(pack_weight({DataType::kFp32}, weight).message(), "");
  EXPECT_EQ(pack_weight_on_host({DataType::kFp32}, weight).message(), "");
}

TEST(Pack, GivesNoSizeToAWeightThatIsNotValid) {
  EXPECT_EQ(packed_bytes({.format = {DataType::kFp16}, .n = -16, .k = -16}), 0);
  EXPECT_EQ(scale_count({.format = {DataType::kFp16, Scaling::kPerRow}, .n = 16, .k = 16}), 0);
}

TEST(Pack, NamesTheArgumentAtFault) {
  struct Args {
    PlainWeight<const void> source;
    PackedWeight packed;
  };
  const PackCall call({.format = {DataType::kE4m3, Scaling::kPerRow}});
  const NamedFaults<Args> faults{
      {"packed.format.dtype", [](Args& args) { args.packed.format.dtype = DataType::kFp32; }},
      {"packed.format.scaling", [](Args& args) { args.packed.format.dtype = DataType::kFp16; }},
      {"packed.n", [](Args& args) { args.packed.n = -1; }},
      {"packed.k", [](Args& args) { args.packed.k = INT32_MAX; }},
      {"packed.groups", [](Args& args) { args.packed.groups = 0; }},
      {"packed.layout", [](Args& args) { args.packed.layout = WeightLayout{}; }},
      {"packed.layout_version", [](Args& args) { ++args.packed.layout_version; }},
      {"packed.data", [](Args& args) { args.packed.data = nullptr; }},
      {"packed.data", [](Args& args) { args.packed.data = args.packed.scales + 1; }},
      {"packed.data", [](Args& args) { args.source.data = args.packed.data; }},
      {"packed.scales", [](Args& args) { args.packed.scales = nullptr; }},
      {"packed.scales", [](Args& args) { args.packed.format.scaling = Scaling::kNone; }},
      {"source.dtype", [](Args& args) { args.source.dtype = DataType::kE4m3Fnuz; }},
      {"source.data", [](Args& args) { args.source.data = nullptr; }},
      {"source.row_stride", [](Args& args) { args.source.row_stride = INT64_MAX; }}};
  const Args valid{call.source(), call.packed()};
  expect_refusals(
      valid, [](const Args& args) { return pack_weight(args.source, args.packed); }, faults);
  expect_refusals(
      valid, [](const Args& args) { return pack_weight_on_host(args.source, args.packed); },
      faults);

  using Plain = PlainWeight<void>;
  expect_refusals<Plain>(
      call.destination(), [&](const Plain& plain) { return unpack_weight(call.packed(), plain); },
      {{"destination.row_stride", [](Plain& plain) { plain.row_stride = 40; }},
       {"destination.group_stride", [](Plain& plain) { plain.group_stride = 0; }},
       {"destination.data", [&](Plain& plain) { plain.data = call.packed().data; }}});
}

}  // namespace
}  // namespace kiln::test

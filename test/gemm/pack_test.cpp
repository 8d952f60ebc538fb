// Packing and unpacking, on the host and the device, against the reference's layouts.
#include "exact_calls.hpp"
#include "kiln/packed_layout.hpp"
#include "support/on_target.hpp"
#include "support/pack_call.hpp"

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
  for (const PackCase& c : pack_cases()) expect_exact<PackCall>(c);
}

TEST(Pack, GivesTheSameBitsOnTheHost) {
  for (const PackCase& c : pack_cases()) {
    EXPECT_EQ(PackCall(c).run_on_host().failure, "") << print_record(c);
  }
}

TEST(Pack, LeavesAMegabyteBetweenGroupsAloneOnTheHost) {
  EXPECT_EQ(PackCall({.group_gap = 1 << 20}).run_on_host().failure, "");
}

TEST(Pack, ReachesGroupsOver4GigabytesApart) {
  expect_exact<PackCall>(
      {.format = {DataType::kE4m3, Scaling::kPerRow}, .group_gap = std::int64_t{1} << 31});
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

// Packing, unpacking and quantising MX, against the reference's layouts and rule to the last bit.
#include "exact_calls.hpp"
#include "support/mx_pack_call.hpp"
#include "support/on_target.hpp"
#include "support/quantize_call.hpp"

namespace kiln::test {
namespace {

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
  for (const MxPackCase& c : mx_pack_cases()) expect_exact<MxPackCall>(c);
}

TEST(MxPack, GivesTheSameBitsOnTheHost) {
  for (const MxPackCase& c : mx_pack_cases()) {
    EXPECT_EQ(MxPackCall(c).run_on_host().failure, "") << print_record(c);
  }
}

TEST(MxPack, TakesTheRowsOfAGptOssCheckpoint) {
  expect_exact<MxPackCall>({.plain = DataType::kE2m1,
                            .shape = {.format = {DataType::kE2m1, Scaling::kMx},
                                      .n = 34,
                                      .k = 2880,
                                      .groups = 2,
                                      .layout = WeightLayout::kStripes16Paired},
                            .interleaved_gates = true});
}

TEST(MxPack, ReachesGroupsOver4GigabytesApart) {
  expect_exact<MxPackCall>({.plain = DataType::kE2m1, .group_gap = std::int64_t{1} << 32});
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

TEST_P(MxOnDevice, QuantizingFollowsEachRule) {
  constexpr std::array<std::optional<MxScaleLayout>, 3> kTiles{std::nullopt, MxScaleLayout::kTiles4,
                                                               MxScaleLayout::kTiles8};
  std::uint64_t seed = 0;
  for (const DataType values : kMxDataTypes) {
    for (const DataType source : kWideTypes) {
      for (const MxScaleRule rule : {MxScaleRule::kOcp, MxScaleRule::kRoundUp}) {
        const bool unaligned = seed % 4 < 2;
        expect_exact<MxQuantizeCall>({.m = seed % 5 == 0 ? 35 : 3,
                                      .k = seed % 5 == 0 ? 64 : 288,
                                      .source = source,
                                      .values = values,
                                      .rule = rule,
                                      .tiles = kTiles[seed % 3],
                                      .gap = unaligned ? 4 : 0,
                                      .shift = unaligned ? 1 : 0,
                                      .seed = seed});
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

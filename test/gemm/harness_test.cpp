// The harness catches what it is there to catch.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "gemm/fixtures.hpp"
#include "kiln/reference/mx.hpp"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

Status launch_any(const GemmArgs& args) { return gemm(args); }
Status launch_any(const MoeGemmArgs& args) { return moe_gemm(args); }
Status launch_any(const FusedMoeArgs& args) { return fused_moe(args); }

// Launches a call that differs from the one that is judged.
template <class Call>
std::string failure_with(Call& call, const auto& change, const GemmInstance* judged_as = nullptr) {
  auto args = call.args();
  change(args);
  reference::throw_if_error(launch_any(args));
  reference::throw_if_error(runtime::synchronize(nullptr));
  return call.check(judged_as).failure;
}

void flip_bit(const void* base, std::int64_t offset) {
  auto* place = static_cast<std::byte*>(const_cast<void*>(base)) + offset;
  std::byte byte{};
  reference::throw_if_error(runtime::copy(&byte, place, 1));
  byte ^= std::byte{1};
  reference::throw_if_error(runtime::copy(place, &byte, 1));
}

TEST(GemmHarness, CatchesAWrongProduct) {
  GemmCall call({.m = 4,
                 .product = {.n = 32,
                             .k = 256,
                             .a = {DataType::kE4m3, Scaling::kPerBlock},
                             .w = {.scaling = Scaling::kPerRow, .bias = DataType::kFp32}}});
  EXPECT_EQ(failure_with(call, [](GemmArgs&) {}), "");
  EXPECT_THAT(call.check().failure, HasSubstr("nan"));  // Nothing ran.
  EXPECT_THAT(failure_with(call, [](GemmArgs& args) { args.m = 3; }), StartsWith("C[3, 0] is"));
  const std::function<void(GemmArgs&)> mistakes[] = {
      [](GemmArgs& args) { args.bias = {}; },
      [](GemmArgs& args) { args.weight.k -= 1; },
      [](GemmArgs& args) { args.a_scales.block_stride = 0; },
      [](GemmArgs& args) { args.a_scales.row_stride = 0; },
      [](GemmArgs& args) { args.weight.layout = WeightLayout::kStripes32; },
      [](GemmArgs& args) { args.a.dtype = args.weight.format.dtype = DataType::kE4m3Fnuz; }};
  for (const auto& mistake : mistakes) EXPECT_THAT(failure_with(call, mistake), StartsWith("C["));
}

TEST(GemmHarness, GivesMxEveryFiniteCodeAndVariedScales) {
  for (const DataType type : kMxDataTypes) {
    const GemmCall call({.product = with_types({.n = 32, .k = 256}, {type, type})});
    const PackedWeight& weight = call.host_args().weight;
    std::set<int> codes;
    for (int block = 0; block < 256; ++block) {
      for (const int code : reference::read_codes(weight, 0, block / 8, block % 8))
        codes.insert(code);
    }
    EXPECT_EQ(codes.size(), (1 << bits_of(type)) - (type == DataType::kE4m3 ? 2 : 0));
    EXPECT_EQ(std::set(weight.mx_scales, weight.mx_scales + 256).size(), 6);
  }
}

TEST(GemmHarness, CatchesAWrongMxProduct) {
  for (const DataType type : kMxDataTypes) {
    GemmCall call({.m = 2, .product = with_types({.n = 32, .k = 256}, {type, type})});
    EXPECT_EQ(failure_with(call, [](GemmArgs&) {}), "");
    const std::function<void(GemmArgs&)> mistakes[] = {
        [](GemmArgs& args) { args.a_scales.block_stride = 0; },
        [](GemmArgs& args) { args.a_scales.row_stride = 0; },
        [](GemmArgs& args) { --args.a_scales.row_stride; },
        [](GemmArgs& args) {
          args.a_scales.row_stride = 1;
          args.a_scales.block_stride = 2;
        },
        [](GemmArgs& args) { args.weight.layout = WeightLayout::kStripes16Paired; },
        [](GemmArgs& args) { args.weight.mx_scale_layout = MxScaleLayout::kTiles8; }};
    for (const auto& mistake : mistakes) EXPECT_THAT(failure_with(call, mistake), StartsWith("C["));
  }
}

TEST(GemmHarness, CatchesTheWrongRuleForAnMxLayersHiddenValues) {
  const ProductCase product = with_types({.n = 256, .k = 64}, {DataType::kE2m1, DataType::kE2m1});
  LayerCall call({.routes = {.tokens = 4}, .gated = true, .product = product, .down = product.w});
  EXPECT_EQ(failure_with(call, [](FusedMoeArgs&) {}), "");
  EXPECT_NE(failure_with(call, [](FusedMoeArgs& args) { args.scale_rule = MxScaleRule::kRoundUp; }),
            "");
}

TEST(GemmHarness, CatchesOneBitOfAnExactSum) {
  GemmCall call({.product = {.k = 4096, .c = {DataType::kFp32}, .exact = true}});
  ASSERT_EQ(call.launch().message(), "");
  flip_bit(call.args().c.data, 4 * 7);
  EXPECT_THAT(call.check().failure, StartsWith("C[0, 7] is"));
}

TEST(GemmHarness, CatchesAStrayWrite) {
  const GemmCase c{.m = 3,
                   .product = {.k = 256, .c = {.rows = {.gap = 8}}, .workspace = true},
                   .grouping = Grouping::kEnds,
                   .group_rows = {2}};
  const auto failure_after = [&](const std::function<void(const GemmArgs&)>& write) {
    GemmCall call(c);
    reference::throw_if_error(call.launch());
    write(call.args());
    return call.check().failure;
  };
  // Before C, in a gap, in a row of no group, and after C.
  for (const int element : {-1, 16, 48, 64}) {
    EXPECT_EQ(failure_after([&](const GemmArgs& args) { flip_bit(args.c.data, 2 * element); }),
              "C was written outside its rows, at element " + std::to_string(element));
  }
  EXPECT_EQ(failure_after([](const GemmArgs& args) { flip_bit(args.weight.data, 0); }),
            "W was overwritten");
  EXPECT_THAT(failure_after([](const GemmArgs& args) {
                flip_bit(args.workspace.data, static_cast<std::int64_t>(args.workspace.bytes));
              }),
              StartsWith("the workspace was overrun"));
}

TEST(GemmHarness, CatchesAWrongExpertStage) {
  const RoutesCase routes{.tokens = 8, .top_k = 2, .experts = 2};
  MoeCall up({.routes = routes,
              .product = {.c = {DataType::kFp32}},
              .activation = {ActivationKind::kGelu}});
  EXPECT_EQ(failure_with(up, [](MoeGemmArgs&) {}), "");
  EXPECT_NE(
      failure_with(up, [](MoeGemmArgs& args) { args.activation.kind = ActivationKind::kGeluTanh; }),
      "");

  MoeCall down({.stage = MoeStage::kDown, .routes = routes});
  EXPECT_EQ(failure_with(down, [](MoeGemmArgs&) {}), "");
  EXPECT_NE(failure_with(down, [](MoeGemmArgs& args) { args.sorted.weights = nullptr; }), "");
}

void expect_wrong_layers_caught(int tokens, const ProductCase& product,
                                const GemmInstance* judged_as = nullptr) {
  LayerCall call(
      {.routes = {.tokens = tokens, .top_k = 2, .experts = 2}, .gated = true, .product = product});
  EXPECT_EQ(failure_with(call, [](FusedMoeArgs&) {}, judged_as), "");
  const std::function<void(FusedMoeArgs&)> mistakes[] = {
      [](FusedMoeArgs& args) { args.activation.kind = ActivationKind::kGelu; },
      [](FusedMoeArgs& args) { args.routes.top_k = 1; }};
  for (const auto& mistake : mistakes) EXPECT_NE(failure_with(call, mistake, judged_as), "");
}

TEST(GemmHarness, CatchesAWrongLayer) {
  expect_wrong_layers_caught(4, {.n = 256, .k = 64});
  expect_wrong_layers_caught(
      4, {.n = 256, .k = 64, .a = {DataType::kE4m3}, .pipeline = Pipeline::kV2});
}

// Its error leaves many hidden values a choice of two 8-bit codes. The bound then grows with their
// number, and a wrong activation's effect only with the root of that, so this layer is narrow.
TEST(GemmHarness, CatchesAWrongLayerWithinTheBoundsOfHoppersFp8TensorCore) {
  GemmInstance hopper{};
  hopper.config.family = Family::kSm90;
  hopper.config.pipeline = Pipeline::kV3;
  expect_wrong_layers_caught(16, {.n = 32, .k = 64, .a = {DataType::kE4m3}}, &hopper);
}

TEST(GemmHarness, ACaseReadsBackFromItsText) {
  const std::vector<std::string> words{"m=5",          "a.dtype=e4m3",    "w.layout=narrow",
                                       "w.bias.gap=2", "grouping=masked", "group_rows=1,0,4"};
  EXPECT_EQ(replay_command(parse_record<GemmCase>(words), Target::kSm80),
            "kiln_gemm_sweep --target=sm_80 gemm m=5 a.dtype=e4m3 w.layout=narrow w.bias.gap=2 "
            "grouping=masked group_rows=1,0,4");
}

}  // namespace
}  // namespace kiln::test

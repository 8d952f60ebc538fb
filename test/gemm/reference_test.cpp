// The reference against values that were worked out apart from it.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "kiln/reference/gemm.hpp"
#include "kiln/reference/mx.hpp"
#include "support/gemm_tensors.hpp"

namespace kiln::test {
namespace {

std::vector<std::uint16_t> in_bf16(const std::vector<float>& values) {
  std::vector<std::uint16_t> codes(values.size());
  for (std::size_t i = 0; i < codes.size(); ++i)
    reference::encode(DataType::kBf16, values[i], &codes[i]);
  return codes;
}

// Weights of one column: a group is one stripe of 16 vectors of 8 elements.
std::vector<std::uint16_t> one_column(const std::vector<std::vector<float>>& groups) {
  std::vector<float> values(128 * groups.size());
  for (std::size_t g = 0; g < groups.size(); ++g) {
    for (std::size_t row = 0; row < groups[g].size(); ++row)
      values[128 * g + 8 * row] = groups[g][row];
  }
  return in_bf16(values);
}

TEST(GemmReference, ReadsComposableKernelsLayouts) {
  using enum WeightLayout;
  const auto offset = [](DataType type, WeightLayout layout, int row, int column) {
    return reference::packed_offset({.format = {type}, .n = 256, .k = 256, .layout = layout}, row,
                                    column);
  };
  EXPECT_EQ(offset(DataType::kFp16, kStripes16, 17, 37), 4621);
  EXPECT_EQ(offset(DataType::kE4m3, kStripes16, 17, 37), 4629);
  EXPECT_EQ(offset(DataType::kE4m3, kStripes16Narrow, 17, 37), 4621);
  EXPECT_EQ(offset(DataType::kFp16, kStripes32, 17, 37), 4 * 256 + 17 * 8 + 5);
  EXPECT_EQ(offset(DataType::kFp16, kStripes16Interleaved, 77, 0),
            offset(DataType::kFp16, kStripes16, 83, 0));
}

TEST(GemmReference, ReadsComposableKernelsMxLayouts) {
  PackedWeight weight{.format = {DataType::kE2m3, Scaling::kMx}, .n = 512, .k = 256};
  EXPECT_EQ(reference::packed_offset(weight, 17, 37), 4645);
  weight.k = 512;
  EXPECT_EQ(reference::mx_scale_offset(weight, 0, 49, 13), 965);
  weight.mx_scale_layout = MxScaleLayout::kTiles8;
  EXPECT_EQ(reference::mx_scale_offset(weight, 0, 49, 13), 839);
  weight.layout = WeightLayout::kStripes16GateUp;
  EXPECT_EQ(reference::mx_scale_offset(weight, 0, 273, 13), 839);
}

TEST(GemmReference, MultipliesMxBlocks) {
  // A is 0.5 and −6 by turns. W is 1 and 2 by turns, in two vectors of a stripe.
  const std::vector<std::uint8_t> a(32, 0xf1);
  std::vector<std::uint8_t> w(512, 0x42);
  const std::uint8_t a_scales[] = {127, 130};
  std::uint8_t w_scales[128] = {126, 129};
  const reference::GemmResult result =
      reference::gemm({.m = 1,
                       .a = {DataType::kE2m1, a.data()},
                       .a_scales = {Scaling::kMx, nullptr, 0, 1, a_scales},
                       .weight = {.format = {DataType::kE2m1, Scaling::kMx},
                                  .n = 1,
                                  .k = 64,
                                  .data = w.data(),
                                  .mx_scales = w_scales}});
  EXPECT_EQ(result.c[0].value, 16 * (0.5 - 12) * (0.5 + 8 * 4));
}

TEST(GemmReference, ScalesEachBlock) {
  // 1 × 129 ones times 129 × 129 twos, in E4M3.
  const std::vector<std::uint8_t> a(129, 0x38);
  std::vector<std::uint8_t> w(144 * 144, 0x40);
  const float a_scales[] = {3, 5};
  float w_scales[] = {1, 10, 100, 1000};
  const std::vector<float> bias(129, 0.5F);
  const reference::GemmResult result = reference::gemm(
      {.m = 1,
       .a = {DataType::kE4m3, a.data()},
       .a_scales = {Scaling::kPerBlock, a_scales, 0, 1},
       .weight = {{DataType::kE4m3, Scaling::kPerBlock}, 129, 129, 1, w.data(), w_scales},
       .bias = {DataType::kFp32, bias.data()}});
  EXPECT_EQ(result.c[127].value, 2 * (128 * 3 + 5 * 10) + 0.5);
  EXPECT_EQ(result.c[128].value, 2 * (128 * 3 * 100 + 5 * 1000) + 0.5);
}

TEST(GemmReference, KnowsEachGroupingsRows) {
  const auto a = in_bf16(std::vector<float>(130, 1));
  auto w = one_column({{2}, {3}});
  using Row = std::pair<std::int64_t, double>;
  const auto rows_of = [&](Grouping grouping, int m, const std::vector<std::int32_t>& indices) {
    const auto result = reference::gemm({.m = m,
                                         .a = {DataType::kBf16, a.data(), 1},
                                         .weight = {{DataType::kBf16}, 1, 1, 2, w.data()},
                                         .groups = {grouping, indices.data()}});
    std::vector<Row> rows;
    for (std::size_t i = 0; i < result.rows.size(); ++i)
      rows.emplace_back(result.rows[i], result.c[i].value);
    return rows;
  };
  EXPECT_EQ(rows_of(Grouping::kEnds, 5, {1, 3}), (std::vector<Row>{{0, 2}, {1, 3}, {2, 3}}));
  EXPECT_EQ(rows_of(Grouping::kMasked, 5, {2, 1}), (std::vector<Row>{{0, 2}, {1, 2}, {5, 3}}));
  std::vector<std::int32_t> indices(66, -1);
  indices[64] = 1;
  EXPECT_EQ(rows_of(Grouping::kRowIndices, 66, indices), (std::vector<Row>{{64, 3}, {65, 3}}));
}

// One token of value 1, whose slots go to experts 1, −1 and 0.
struct TinyLayer {
  std::vector<std::uint16_t> x = in_bf16({1});
  std::vector<std::uint16_t> gate_up = one_column({{-1, 2}, {8, -9}});
  std::vector<std::uint16_t> down = one_column({{3}, {5}});
  std::vector<std::int32_t> experts{1, -1, 0};
  std::vector<float> weights{0.25F, 7, 0.5F};
  FusedMoeArgs args{.routes = {1, 3, experts.data(), false, 3, {DataType::kFp32, weights.data()}},
                    .x = {DataType::kBf16, x.data()},
                    .gate_up = {{DataType::kBf16}, 2, 1, 2, gate_up.data()},
                    .down = {{DataType::kBf16}, 1, 1, 2, down.data()},
                    .activation = {ActivationKind::kNone},
                    .out = {DataType::kFp32}};
};

TEST(GemmReference, WeighsEachRoute) {
  EXPECT_EQ(reference::fused_moe(TinyLayer().args).c[0].value, 0.25 * 5 * -72 + 0.5 * 3 * -2);
}

TEST(GemmReference, AgreesWithPyTorchsActivations) {
  const TinyLayer tiny;
  const reference::SortResult sorted = reference::moe_sort(tiny.args.routes, 2, 16);
  ASSERT_EQ(sorted.experts, (std::vector{0, 1}));
  ASSERT_EQ(sorted.rows[0], 2 << 24);
  ASSERT_EQ(sorted.rows[1], 3 << 24 | 1);
  const std::int32_t used = 32;
  const auto expect = [&](ActivationKind kind, double of_8_and_minus_9, double of_minus_1_and_2) {
    const auto result =
        reference::moe_gemm({.stage = MoeStage::kGateUp,
                             .tokens = 1,
                             .top_k = 3,
                             .sorted = {16, used, sorted.rows.data(), sorted.experts.data(), &used},
                             .a = tiny.args.x,
                             .weight = tiny.args.gate_up,
                             .activation = {kind}});
    ASSERT_EQ(result.rows, (std::vector<std::int64_t>{0, 2}));
    EXPECT_NEAR(result.c[0].value, of_8_and_minus_9, 1e-7);
    EXPECT_NEAR(result.c[1].value, of_minus_1_and_2, 1e-7);
  };
  expect(ActivationKind::kSilu, -71.97585479, -0.53788284);
  expect(ActivationKind::kGelu, -72.00000000, -0.31731051);
  expect(ActivationKind::kGeluTanh, -72.00000000, -0.31761602);
  expect(ActivationKind::kSwiglu, -41.99971877, -0.46261270);
}

// Otherwise a lost term could hide in it.
TEST(GemmReference, TheBoundIsASmallPartOfATypicalSum) {
  const GemmCase c{.m = 4, .product = {.k = 4096, .a = {DataType::kE4m3}}};
  const GemmTensors tensors(c);
  const auto share = [&](bool tensor_core) {
    double errors = 0;
    double values = 0;
    const auto result =
        reference::gemm(tensors.args(c, Memory::kHost), {{.fp8_tensor_core = tensor_core}});
    for (const auto& [value, error] : result.c) {
      errors += error;
      values += std::abs(value);
    }
    return errors / values;
  };
  EXPECT_LT(share(false), 0.01);
  EXPECT_LT(share(true), 0.1);
}

TEST(GemmReference, AcceptsInfinityOnlyForOverflow) {
  const auto accepts = [](double expected, float actual) {
    std::uint16_t code = 0;
    reference::encode(DataType::kFp16, actual, &code);
    return reference::compare({.columns = 1, .rows = {0}, .c = {{expected}}},
                              {DataType::kFp16, &code})
        .ok();
  };
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(accepts(7e4, kInfinity));
  EXPECT_FALSE(accepts(7e4, -kInfinity));
  EXPECT_FALSE(accepts(7e4, 65504));
  EXPECT_FALSE(accepts(6e4, kInfinity));
  EXPECT_FALSE(accepts(1, std::nanf("")));
  EXPECT_FALSE(accepts(std::nan(""), 1));
  EXPECT_TRUE(accepts(2049, 2048));
  EXPECT_FALSE(accepts(2049.01, 2048));
}

}  // namespace
}  // namespace kiln::test

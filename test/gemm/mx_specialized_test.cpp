// What is peculiar to MX weights in sm_90a's own pipeline.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "gemm/fixtures.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/reference/mx.hpp"

namespace kiln::test {
namespace {

class MxOnHopper : public OnTarget {
 protected:
  // Those that take calls of the case's kind.
  template <class Case = GemmCase>
  static std::vector<const GemmInstance*> instances(const Case& c = {}, bool with_slim = false) {
    std::vector<const GemmInstance*> found;
    for (const GemmInstance& instance : gemm_instances()) {
      const GemmConfig& config = instance.config;
      if (config.family == Family::kSm90 && config.pipeline == Pipeline::kV3 && config.mx &&
          (with_slim || !config.slim) && is_for(config, c)) {
        found.push_back(&instance);
      }
    }
    EXPECT_FALSE(found.empty());
    return found;
  }

  template <class Case>
  static void expect_right_suited(const GemmInstance* instance, const Case& c) {
    expect_right_on(*instance, suited(c, instance->config));
  }
};

KILN_RUN_ON_HOPPER(MxOnHopper);

// One block takes several of these tiles, so a stage in which teams have met is loaded again.
TEST_P(MxOnHopper, GroupsTakeProductsOfSeveralWidths) {
  for (const GemmInstance* instance : instances()) {
    const int quarter = instance->config.block_m / 4;
    GemmCase c{.m = 12 * quarter,
               .product = {.n = 72, .k = instance->config.block_k + 32},
               .grouping = Grouping::kEnds,
               .group_rows = {quarter + 1, 1, 3 * quarter, 0, 5 * quarter}};
    expect_right_suited(instance, c);
  }
}

TEST_P(MxOnHopper, TeamsAndPartsAddEveryTermOnce) {
  for (const GemmInstance* instance : instances()) {
    const int k = 3 * instance->config.block_k + 96;
    expect_right_suited(
        instance, GemmCase{.m = 19,
                           .product = {.n = 40, .k = k, .c = {DataType::kFp16}, .workspace = true},
                           .split_k = 3});
  }
}

TEST_P(MxOnHopper, TwoBlocksShareTheirTokens) {
  for (const GemmInstance* instance : instances()) {
    const GemmConfig& config = instance->config;
    expect_right_suited(instance,
                        GemmCase{.m = 2 * config.block_m + 5,
                                 .product = {.n = config.block_n + 8, .k = config.block_k + 32}});
  }
}

// A wave chooses its way to decode from 16 channels' next four scales. Here just one of those is at
// an end of the range that one factor covers, or past it, and its place varies.
TEST_P(MxOnHopper, ALoneLargeOrSmallScaleIsApplied) {
  constexpr int kScales[]{127, 128, 129, 130, 255, 0, 1, 97, 98, 99, 111, 112, 113};
  constexpr int kStripes = std::size(kScales);
  for (const GemmInstance* instance : instances(GemmCase{}, /*with_slim=*/true)) {
    const Values ones{Distribution::kConstant, 1};
    GemmCall call(suited(GemmCase{.product = {.n = 16 * kStripes, .k = 128, .a = {.values = ones}}},
                         instance->config));
    const PackedWeight& weight = call.host_args().weight;
    std::fill_n(weight.mx_scales, scale_count(weight), 0);
    for (int row = 0; row < weight.n; ++row) {
      const int stripe = row / 16;
      for (int block = 0; block < 4; ++block) {
        const bool is_lone_row = row % 16 == 5 * stripe % 16;
        const bool is_lone = is_lone_row && block == stripe % 4;
        // Larger terms would hide a small one's error.
        if (is_lone_row && !is_lone) reference::write_codes(weight, 0, row, block, {});
        weight.mx_scales[reference::mx_scale_offset(weight, 0, row, block)] =
            static_cast<std::uint8_t>(is_lone ? kScales[stripe] : 120);
      }
    }
    const PackedWeight& device = call.args().weight;
    ASSERT_TRUE(runtime::copy(device.data, weight.data, packed_bytes(weight)).ok());
    ASSERT_TRUE(runtime::copy(device.mx_scales, weight.mx_scales, scale_count(weight)).ok());
    call.forget_expected();
    EXPECT_EQ(call.run(instance).failure, "") << instance->name;
  }
}

// The teams have met before the activation, and a tile's rows are several panels.
TEST_P(MxOnHopper, EachStageOfExpertsIsRight) {
  for (const MoeStage stage : {MoeStage::kGateOnly, MoeStage::kGateUp, MoeStage::kDown}) {
    MoeCase c{.stage = stage,
              .routes = {.tokens = 21, .top_k = 2, .experts = 2, .absent_one_in = 7},
              .product = {.n = 64, .w = {.bias = DataType::kFp32}, .workspace = true}};
    for (const GemmInstance* instance : instances(c)) {
      c.product.k = 2 * instance->config.block_k - 32;
      expect_right_suited(instance, c);
    }
  }
}

TEST_P(MxOnHopper, OtherLayoutsAreRefused) {
  const GemmInstance& instance = *instances().at(0);
  const auto refusal_of = [&](WeightLayout layout, MxScaleLayout scale_layout) {
    GemmCase c = suited(GemmCase{}, instance.config);
    c.product.w.layout = layout;
    c.product.w.scale_layout = scale_layout;
    return GemmCall(c).launch(&instance).message();
  };
  EXPECT_THAT(refusal_of(WeightLayout::kStripes16, MxScaleLayout::kTiles4),
              testing::HasSubstr("paired stripes"));
  EXPECT_THAT(refusal_of(WeightLayout::kStripes16Paired, MxScaleLayout::kTiles8),
              testing::HasSubstr("tiles of 4 blocks"));
}

// With 48 gates, the up values start within a tile of scales.
TEST_P(MxOnHopper, GatesMustBeWholeTilesOfScales) {
  const MoeCase gated{.stage = MoeStage::kGateUp, .routes = {.tokens = 5, .experts = 2}};
  for (const GemmInstance* instance : instances(gated)) {
    MoeCase c = suited(gated, instance->config);
    c.product.n = 2 * 96;
    expect_right_on(*instance, c);
    c.product.n = 2 * 48;
    EXPECT_THAT(MoeCall(c).launch(instance).message(), testing::HasSubstr("multiple of 32 gates"));
  }
}

}  // namespace
}  // namespace kiln::test

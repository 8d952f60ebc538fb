// Which instance a GEMM call gets, and how its sums are split: in this build, and by the cost rule
// alone on a made-up table.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gemm/blank_gemm.hpp"
#include "gemm/fixtures.hpp"
#include "kiln/host/gemm_dispatch.hpp"
#include "support/gemm_call.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

using testing::HasSubstr;

class GemmChoices : public OnTarget {
 protected:
  BlankGemm call_;
};
KILN_RUN_ON_EVERY_TARGET(GemmChoices);

TEST_P(GemmChoices, EveryPairOfTypesHasAKernelInEveryLayout) {
  int served = 0;
  for (const DataType w : kDataTypes) {
    for (const DataType a : kDataTypes) {
      GemmArgs args = call_.args(w);
      args.a.dtype = a;
      if (bytes_of(a) != 1) args.a_scales = {};
      if (!host::validate(args).ok()) continue;
      ++served;
      for (const WeightLayout layout : {WeightLayout::kStripes16, WeightLayout::kStripes32}) {
        args.weight.layout = layout;
        const GemmChoice choice = explain_gemm(args);
        ASSERT_EQ(choice.status.message(), "");
        EXPECT_EQ(choice.chosen->config.family, family_of(GetParam()));
      }
    }
  }
  EXPECT_EQ(served, 14);
}

TEST_P(GemmChoices, DescribeNamesTheChoiceAndWhyEachBetterOneLost) {
  GemmArgs args = call_.args(DataType::kBf16);
  ASSERT_FALSE(explain_gemm(args).chosen->config.general);
  ++args.a.row_stride;
  const GemmChoice choice = explain_gemm(args);
  EXPECT_TRUE(choice.chosen->config.general);
  const std::string text = choice.describe();
  ASSERT_NE(choice.chosen, choice.candidates.front().instance);
  for (const auto& [instance, refusal] : choice.candidates) {
    EXPECT_THAT(text, HasSubstr(instance->name));
    if (instance == choice.chosen) break;
    ASSERT_NE(refusal, nullptr);
    EXPECT_THAT(text, HasSubstr(refusal));
  }
}

TEST(GemmChoicesOnNvidia, E4m3HasASpecialisedKernelForAnyC) {
  for (const Target target : targets()) {
    if (target != Target::kSm80 && target != Target::kSm90a) continue;
    const ScopedOptions options({.target = target});
    for (const GemmCase& c : {GemmCase{.product = {.a = {DataType::kE4m3}, .c = {DataType::kFp32}}},
                              GemmCase{.product = {.n = 17, .a = {DataType::kE4m3}}}}) {
      GemmCall call(c);
      EXPECT_FALSE(call.chosen()->config.general) << name_of(target);
      EXPECT_EQ(call.run().failure, "") << name_of(target);
    }
  }
}

TEST_P(GemmChoices, AForcedPipelineIsUsedOrRefused) {
  GemmArgs args = call_.args(DataType::kBf16);
  const Pipeline fastest = GetParam() == Target::kSm90a ? Pipeline::kV3 : Pipeline::kV2;
  EXPECT_EQ(explain_gemm(args).chosen->config.pipeline, fastest);
  args.pipeline = Pipeline::kV2;
  EXPECT_EQ(explain_gemm(args).chosen->config.pipeline, Pipeline::kV2);
  args.pipeline = Pipeline::kV3;
  ++args.a.row_stride;
  const Status status = gemm(args);
  EXPECT_EQ(status.code(), StatusCode::kUnsupported);
  EXPECT_THAT(status.message(), testing::StartsWith("pipeline: no v3"));
  EXPECT_TRUE(call_.untouched());
}

TEST_P(GemmChoices, AnInstanceThatCannotServeACallRefusesIt) {
  GemmArgs args = call_.args(DataType::kBf16);
  ++args.a.row_stride;
  const GemmInstance* general = explain_gemm(args).chosen;
  for (const GemmInstance& instance : gemm_instances()) {
    if (&instance == general) continue;
    EXPECT_THAT(gemm(args, instance).message(),
                testing::StartsWith(std::string("instance: ") + instance.name + " cannot serve"));
  }
  EXPECT_TRUE(call_.untouched());
}

TEST_P(GemmChoices, OnlyFewLongSumsAskForAWorkspace) {
  GemmArgs few = shaped_gemm(1, 64, 16384);
  few.pipeline = Pipeline::kV2;
  EXPECT_GE(gemm_workspace_bytes(few), sizeof(float) * 2 * 64);
  few.split_k = 1;
  EXPECT_EQ(gemm_workspace_bytes(few), 0U);
  EXPECT_EQ(gemm_workspace_bytes(shaped_gemm(8192, 8192, 4096)), 0U);
  EXPECT_EQ(gemm_workspace_bytes(shaped_gemm(1, 64, 64)), 0U);
}

TEST_P(GemmChoices, ASplitAsksForAWorkspaceUnlessItsPartsMeetInACluster) {
  constexpr std::size_t kPartials = sizeof(float) * 2 * 8192 * 8192;
  GemmArgs args = shaped_gemm(8192, 8192, 4096);
  args.split_k = 2;
  EXPECT_EQ(gemm_workspace_bytes(args), GetParam() == Target::kSm90a ? 0 : kPartials);
  args.pipeline = Pipeline::kV2;
  EXPECT_EQ(gemm_workspace_bytes(args), kPartials);
  args.groups.grouping = Grouping::kMasked;
  args.weight.groups = 3;
  EXPECT_EQ(gemm_workspace_bytes(args), 3 * kPartials);
}

class GemmCostRule : public testing::Test {
 protected:
  static constexpr int kUnits = 128;

  void add(const char* name, int block_m, int block_n, int speed, bool general = false) {
    GemmConfig config{};
    config.family = Family::kSm80;
    config.a_dtype = config.w_dtype = DataType::kBf16;
    config.pipeline = Pipeline::kV2;
    config.general = general;
    config.routed = Feature::kDynamic;
    config.block_m = block_m;
    config.block_n = block_n;
    config.block_k = 64;
    config.blocks_per_cu = 1;
    config.speed = speed;
    table_.push_back({name, config, nullptr});
  }

  void SetUp() override {
    add("general", 32, 128, 1000, true);
    add("short", 16, 128, 40);
    add("square", 128, 128, 90);
    add("wide", 128, 256, 100);
  }

  host::GemmCall bound(const GemmArgs& args, std::size_t workspace_bytes = 0) const {
    host::GemmCall call = host::call_of(args);
    call.workspace.bytes = workspace_bytes;
    call.instances = table_;
    call.device = {.target = Target::kSm80, .compute_units = kUnits};
    call.family = Family::kSm80;
    return call;
  }

  static std::string chosen(const host::GemmCall& call) {
    return host::select(call).instance->name;
  }

  std::vector<GemmInstance> table_;
};

TEST_F(GemmCostRule, WeighsATilesSpeedAgainstPaddingAndIdleUnits) {
  EXPECT_EQ(chosen(bound(shaped_gemm(1, 16384, 4096))), "short");
  EXPECT_EQ(chosen(bound(shaped_gemm(256, 8192, 4096))), "square");
  EXPECT_EQ(chosen(bound(shaped_gemm(8192, 8192, 4096))), "wide");
}

TEST_F(GemmCostRule, CountsTheRowsOfEachGroup) {
  GemmArgs args = shaped_gemm(1024, 4096, 4096);
  args.groups.grouping = Grouping::kEnds;
  EXPECT_EQ(chosen(bound(args)), "wide");
  args.weight.groups = 128;
  EXPECT_EQ(chosen(bound(args)), "short");

  // The capacity of sorted routes says nothing of their number.
  host::GemmCall routed = bound(args);
  routed.params.m = 1 << 20;
  routed.params.groups = {};
  routed.params.routed = {
      .sorted = {.block = 128}, .tokens = 16, .top_k = 8, .stage = MoeStage::kDown};
  EXPECT_EQ(chosen(routed), "short");
  routed.params.routed.tokens = 1 << 16;
  EXPECT_EQ(chosen(routed), "wide");
}

TEST_F(GemmCostRule, SplitsToFillTheDeviceAsFarAsTheWorkspaceGoes) {
  const GemmArgs args = shaped_gemm(16, 2048, 16384);
  const host::GemmPlan best = host::select(bound(args, SIZE_MAX)).plan;
  EXPECT_THAT(best.split_k * 2048 / 128,
              testing::AllOf(testing::Gt(kUnits / 2), testing::Le(kUnits)));
  EXPECT_EQ(best.workspace_bytes, sizeof(float) * best.split_k * 16 * 2048);
  EXPECT_EQ(host::select(bound(args, best.workspace_bytes)).plan.split_k, best.split_k);

  const host::GemmPlan cramped = host::select(bound(args, best.workspace_bytes / 2)).plan;
  EXPECT_GT(cramped.split_k, 1);
  EXPECT_LE(cramped.workspace_bytes, best.workspace_bytes / 2);
  EXPECT_EQ(host::select(bound(args)).plan.split_k, 1);
}

TEST_F(GemmCostRule, AProductThatFillsTheDeviceIsNotSplit) {
  table_ = {table_.back()};
  // Its last round of tiles is nearly empty.
  const GemmArgs args = shaped_gemm(128 * (kUnits + 1), 256, 1 << 16);
  EXPECT_EQ(host::select(bound(args, SIZE_MAX)).plan.workspace_bytes, 0U);
}

TEST_F(GemmCostRule, TheCallersSplitAndScheduleReachTheKernel) {
  GemmArgs args = shaped_gemm(8192, 8192, 64);
  float partials = 0;
  args.split_k = 5;
  args.schedule = GemmSchedule::kPersistent;
  args.workspace.data = &partials;
  const host::GemmCall call = bound(args, SIZE_MAX);
  const GemmParams params = host::planned_params(call, host::select(call).plan);
  EXPECT_EQ(params.split_k, 5);
  EXPECT_TRUE(params.persistent);
  EXPECT_EQ(params.partials, &partials);
  EXPECT_EQ(host::explain(bound(args)).status.message(),
            "workspace.bytes: must be at least 1342177280 for this split_k, but is 0");
}

TEST_F(GemmCostRule, ACallWithoutAKernelSaysHowToBuildOne) {
  GemmArgs args = shaped_gemm(1, 64, 64);
  args.a.dtype = args.weight.format.dtype = DataType::kFp16;
  host::GemmCall call = bound(args);
  EXPECT_THAT(host::explain(call).describe(),
              testing::AllOf(HasSubstr("fp16 by fp16"), HasSubstr("KILN_GENERAL_INSTANCES")));
  call.device.target = Target::kGfx950;
  call.family = Family::kGfx950;
  EXPECT_EQ(host::explain(call).status.message(),
            "this build has no GEMM kernels for gfx950; add it to GPU_TARGETS");
  EXPECT_EQ(host::family_for({.target = Target::kSm90a}, call.instances), Family::kSm80);
}

}  // namespace
}  // namespace kiln::test

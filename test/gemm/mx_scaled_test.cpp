// What is peculiar to MX × MX on the scaled matrix instructions of gfx950 and gfx1250.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "gemm/fixtures.hpp"
#include "kiln/host/gemm_scaled_plan.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "emulator/mutant.hpp"
#include "kiln/arch/cdna/gfx950.hpp"
#include "kiln/arch/rdna/gfx1250.hpp"
#include "kiln/host/launch_gemm_scaled.hpp"
#endif

namespace kiln::test {
namespace {

struct ScaledInstance {
  Target target;
  const GemmInstance* instance;
};

void PrintTo(const ScaledInstance& scaled, std::ostream* out) { *out << scaled.instance->name; }

std::vector<ScaledInstance> scaled_instances() {
  std::vector<ScaledInstance> found;
  for (const Target target : targets()) {
    for (const GemmInstance& instance : gemm_instances()) {
      if (runs_on(target, instance.config) && host::is_scaled(instance.config))
        found.push_back({target, &instance});
    }
  }
  return found;
}

TEST(ScaledInstances, EachWayToSharedMemoryIsBuilt) {
  for (const Target target : targets()) {
    bool built[2] = {};
    for (const auto& [place, instance] : scaled_instances())
      built[instance->config.tensor_copies ? 1 : 0] |= place == target;
    EXPECT_EQ(built[0], target == Target::kGfx950 || target == Target::kGfx1250);
    EXPECT_EQ(built[1], target == Target::kGfx1250);
  }
}

class Scaled : public testing::TestWithParam<ScaledInstance> {
 protected:
  static const GemmInstance& instance() { return *GetParam().instance; }
  static const GemmConfig& config() { return instance().config; }
  static GemmCase own(const GemmCase& c) { return suited(c, config()); }

  // The instance refuses the case for that reason, and another one answers it.
  template <class Case>
  static void expect_passed_on(const Case& c, const char* reason) {
    CallOf<Case> call(c);
    EXPECT_THAT(call.launch(&instance()).message(), testing::HasSubstr(reason));
    EXPECT_EQ(call.run().failure, "");
  }

 private:
  ScopedOptions options_{{.target = GetParam().target}};
};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Scaled);  // Other targets have none.
INSTANTIATE_TEST_SUITE_P(, Scaled, testing::ValuesIn(scaled_instances()),
                         [](const auto& test) { return std::string(test.param.instance->name); });

TEST_P(Scaled, IsTheDefaultAndAvoidsBankConflicts) {
  GemmCall call(own({.m = 16, .product = {.n = config().block_n, .k = config().block_k}}));
  EXPECT_TRUE(host::is_scaled(call.chosen()->config));
  const std::int64_t before = bank_conflicts_so_far();
  EXPECT_EQ(call.run(&instance()).failure, "");
  EXPECT_EQ(bank_conflicts_so_far(), before);
}

// Past the end lie other rows' elements, and scales that are NaN.
TEST_P(Scaled, AStepMayEndAfterAnyBlockInEveryOrderOfScales) {
  constexpr ScaleOrder kOrders[] = {ScaleOrder::kByRow, ScaleOrder::kByBlock, ScaleOrder::kTiles4,
                                    ScaleOrder::kTiles8};
  const int step = config().block_k;
  int turn = 0;
  for (const int k : {32, 160, step - 32, step + 32, step + 96}) {
    const MxScaleLayout layout = turn % 2 == 0 ? MxScaleLayout::kTiles8 : MxScaleLayout::kTiles4;
    const ActivationsCase a{
        .scale_order = kOrders[turn++ % 4], .scale_gap = 1, .rows = {.gap = 16}};
    expect_right_on(
        instance(),
        own({.m = 19, .product = {.n = 24, .k = k, .a = a, .w = {.scale_layout = layout}}}));
  }
}

TEST_P(Scaled, APartMayStartAtAnOddStepOrHaveNone) {
  expect_right_on(instance(), own({.m = 3,
                                   .product = {.k = config().block_k + 64, .workspace = true},
                                   .split_k = 3,
                                   .schedule = GemmSchedule::kPersistent}));
}

TEST_P(Scaled, ReachesRowsWithin2GigabytesAndPassesOnTheRest) {
  const auto with_gap = [](std::int64_t bytes) {
    return own({.m = 3, .product = {.k = 64, .a = {.rows = {.gap = bytes}}}});
  };
  expect_right_on(instance(), with_gap(INT32_MAX / 3 - 256));
  expect_passed_on(with_gap(1 << 30), "within 2 GB");

  // Each tile has an origin of its own. Routed ones share A's.
  constexpr ProductCase kSpread{.n = 32, .k = 64, .a = {.rows = {.gap = 1 << 29}}};
  expect_right_on(
      instance(),
      own({.m = 3, .product = kSpread, .grouping = Grouping::kMasked, .group_rows = {0, 0, 0, 2}}));
  const char* reason = config().tensor_copies ? "routing" : "within 2 GB";
  const MoeCase routed{.routes = {.tokens = 5}, .product = kSpread};
  expect_passed_on(suited(routed, config()), reason);
  // The second product has a row for each route.
  const MoeCase down{
      .stage = MoeStage::kDown, .routes = {.top_k = 5, .experts = 5}, .product = kSpread};
  expect_passed_on(suited(down, config()), reason);
}

TEST_P(Scaled, PassesOnWhatItsLoadsCannotRead) {
  GemmCase paired = own({});
  paired.product.w.layout = WeightLayout::kStripes16Paired;
  expect_passed_on(paired, "plain order");
  GemmCase misaligned = own({});
  misaligned.product.a.rows.offset = 8;
  expect_passed_on(misaligned, "16-byte vectors");
  if (config().tensor_copies) return;
  MoeCase gated = suited(MoeCase{.stage = MoeStage::kGateUp}, config());
  gated.product.n = 48;
  expect_passed_on(gated, "gates in whole stripes");
}

#if defined(KILN_BACKEND_EMULATOR)

template <class RealArch, Target kTarget, bool kTensorCopies>
struct ScaledMutant {
  using Arch = emulator::Mutant<RealArch>;
  static constexpr const char* kName = "mutant";
  static constexpr GemmConfig kConfig{.family = family_of(kTarget),
                                      .a_dtype = DataType::kE4m3,
                                      .w_dtype = DataType::kE2m1,
                                      .pipeline = Pipeline::kV3,
                                      .general = false,
                                      .block_scales = Feature::kOff,
                                      .routed = Feature::kOff,
                                      .gated = Feature::kOff,
                                      .block_m = 16,
                                      .block_n = 64,
                                      .block_k = 256,
                                      .waves = 4,
                                      .stages = 2,
                                      .blocks_per_cu = 1,
                                      .speed = 100,
                                      .mx = true,
                                      .tensor_copies = kTensorCopies,
                                      .slim = false};

  // The first three occurrences are those of the three steps.
  static void expect_each_mistake_is_caught() {
    using emulator::Mistake;
    using testing::HasSubstr;
    if (!std::ranges::count(targets(), kTarget)) return;
    const ScopedOptions options({.target = kTarget});
    const GemmInstance instance{kName, kConfig, launch_gemm_scaled<ScaledMutant>};
    GemmCall call(suited(GemmCase{.m = 16, .product = {.n = 64, .k = 768}, .split_k = 1}, kConfig));
    const auto failure = [&](Mistake mistake, int occurrence = 0) {
      emulator::mutation = {mistake, occurrence};
      return call.run(&instance).failure;
    };
    EXPECT_EQ(failure(Mistake::kNone), "");
    EXPECT_NE(failure(Mistake::kScaleMap), "");
    for (int step = 0; step < 3; ++step) {
      EXPECT_THAT(failure(Mistake::kBarrier, step), HasSubstr("race"));
      EXPECT_THAT(failure(Mistake::kCopyWait, step), HasSubstr("in flight"));
      if (kTarget == Target::kGfx950) {
        EXPECT_THAT(failure(Mistake::kLaxCopyWait, step), HasSubstr("in flight"));
      }
    }
    EXPECT_THAT(failure(Mistake::kCopyWait, 3), HasSubstr("in flight"));
  }
};

TEST(ScaledInstances, TheEmulatorCatchesPlantedMistakes) {
  ScaledMutant<arch::Gfx950, Target::kGfx950, false>::expect_each_mistake_is_caught();
  ScaledMutant<arch::Gfx1250, Target::kGfx1250, false>::expect_each_mistake_is_caught();
  ScaledMutant<arch::Gfx1250, Target::kGfx1250, true>::expect_each_mistake_is_caught();
}

#endif

}  // namespace
}  // namespace kiln::test

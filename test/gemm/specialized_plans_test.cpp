// The ways in which sm_90a's own pipeline cuts up a call: each is right, and a good one is chosen.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "gemm/fixtures.hpp"
#include "gemm/forced_plan.hpp"
#include "kiln/host/gemm_dispatch.hpp"

namespace kiln::test {
namespace {

std::vector<const GemmInstance*> unrouted_instances() {
  std::vector<const GemmInstance*> found;
  for (const GemmInstance& instance : gemm_instances()) {
    const GemmConfig& config = instance.config;
    if (config.family == Family::kSm90 && config.pipeline == Pipeline::kV3 &&
        config.routed == Feature::kOff && !config.slim) {
      found.push_back(&instance);
    }
  }
  return found;
}

using SpecializedPlans = OnTarget;
KILN_RUN_ON_HOPPER(SpecializedPlans);

template <class Body>
void for_each_instance(Body body) {
  const auto instances = unrouted_instances();
  ASSERT_FALSE(instances.empty());
  for (const GemmInstance* instance : instances) {
    SCOPED_TRACE(instance->name);
    body(*instance, instance->config);
  }
}

void expect_the_same_bits_from_each_sharing(const GemmInstance& instance, const GemmCase& c,
                                            int row_tiles = 0) {
  GemmCall call(suited(c, instance.config));
  std::vector<std::byte> bits;
  for (const Sharing sharing : kSharings) {
    if (!host::can_share(instance.config, host::call_of(call.args()).params, sharing)) continue;
    const ForcedPlan plan(instance, sharing, row_tiles);
    ASSERT_EQ(call.run(plan.instance()).failure, "") << "sharing " << static_cast<int>(sharing);
    if (bits.empty()) bits = call.bits();
    EXPECT_EQ(call.bits(), bits);
  }
}

TEST_P(SpecializedPlans, EveryWidthOfAProductIsRight) {
  for_each_instance([](const GemmInstance& instance, const GemmConfig& config) {
    GemmCase c{.m = 0, .product = {.n = 16, .k = 32}, .grouping = Grouping::kEnds, .split_k = 1};
    c.group_rows.clear();
    for (int width = config.block_m; width > 0; width -= width_step(config)) {
      c.group_rows.push_back(width - 1);
      c.m += width - 1;
    }
    GemmCall call(suited(c, config));
    EXPECT_EQ(call.run(ForcedPlan(instance, Sharing::kNothing).instance()).failure, "");
  });
}

// The tiles have two heights, and the one column of them leaves a sharer of tokens past C's end.
TEST_P(SpecializedPlans, LowTilesGiveTheSameBitsWhateverTheyShare) {
  for_each_instance([](const GemmInstance& instance, const GemmConfig& config) {
    const int step = width_step(config);
    const int m =
        step < config.block_m ? std::min(5 * step, 2 * config.block_m - step) - 5 : 2 * step - 5;
    const ProductCase product{
        .n = config.block_n - 8, .k = 2 * host::part_unit(config) - 32, .workspace = true};
    for (const int split_k : {1, 2}) {
      expect_the_same_bits_from_each_sharing(instance,
                                             {.m = m, .product = product, .split_k = split_k}, 2);
    }
  });
}

// Half of such a tile is no whole number of the swizzle's rows. The boxes end where the stage does.
TEST_P(SpecializedPlans, TheHighestTileButOneGivesTheSameBitsWhateverItShares) {
  for_each_instance([](const GemmInstance& instance, const GemmConfig& config) {
    expect_the_same_bits_from_each_sharing(
        instance,
        {.m = config.block_m - 8, .product = {.n = config.block_n + 8, .k = 32}, .split_k = 1});
  });
}

// A group of few rows leaves a sharer of weights with none.
TEST_P(SpecializedPlans, GroupsGiveTheSameBitsWhateverTheyShare) {
  for_each_instance([](const GemmInstance& instance, const GemmConfig& config) {
    if (config.mx) return;
    for (const auto& [grouping, split_k] :
         {std::pair(Grouping::kEnds, 1), {Grouping::kMasked, 1}, {Grouping::kEnds, 2}}) {
      const int k = 32 + (split_k - 1) * host::part_unit(config);
      expect_the_same_bits_from_each_sharing(instance,
                                             {.m = config.block_m + 9,
                                              .product = {.n = 72, .k = k, .workspace = true},
                                              .grouping = grouping,
                                              .group_rows = {3, 0, config.block_m + 1},
                                              .split_k = split_k});
    }
  });
}

constexpr int kUnits = 132;

GemmConfig dense_config(int block_m) {
  GemmConfig config{};
  config.a_dtype = config.w_dtype = DataType::kBf16;
  config.block_m = block_m;
  config.block_n = 128;
  config.block_k = 64;
  config.stages = 4;
  config.blocks_per_cu = 1;
  config.speed = 100;
  return config;
}

host::GemmCall dense_call(const GemmConfig& config, int m, int n, int k) {
  host::GemmCall call = host::call_of(shaped_gemm(m, n, k, config.a_dtype, config.w_dtype));
  call.device = {.target = Target::kSm90a, .compute_units = kUnits};
  return call;
}

TEST_P(SpecializedPlans, AreOnesThatTheKernelCanRun) {
  for_each_instance([](const GemmInstance& /*instance*/, const GemmConfig& config) {
    std::mt19937 random(0);
    const auto size = [&] { return static_cast<int>(std::exp2(random() % 1400 / 100.)); };
    for (int i = 0; i < 500; ++i) {
      const int m = size();
      const int n = 8 * size();
      host::GemmCall call = dense_call(config, m, n, 32 * size());
      call.split_k = i % 2 * (i % 9);
      if (call.split_k > 1 && !host::can_split(config, call.params, call.split_k)) continue;
      const host::GemmPlan plan = host::SpecializedPlanner(config, call).best();
      ASSERT_GE(plan.row_tiles * config.block_m, m);
      ASSERT_EQ(plan.row_tiles % (plan.sharing == Sharing::kWeights ? 2 : 1), 0);
      ASSERT_TRUE(host::can_share(config, call.params, plan.sharing));
      ASSERT_TRUE(host::can_split(config, call.params, plan.split_k));
      ASSERT_TRUE(call.split_k == 0 || call.split_k == plan.split_k);
      ASSERT_LE(plan.split_k * (plan.sharing == Sharing::kNothing ? 1 : 2), 8);
    }
  });
}

// Each question differs from the one before in a single number, and there are more than slots.
TEST_P(SpecializedPlans, AreRememberedOnlyForTheSameQuestion) {
  std::mt19937 random(0);
  const auto one_of = [&]<class T>(T& field, std::initializer_list<T> values) {
    return [&random, &field, values = std::vector(values)] {
      field = values[random() % values.size()];
    };
  };
  GemmConfig config = dense_config(128);
  host::GemmCall call = dense_call(config, 300, 4096, 4096);
  GemmParams& params = call.params;
  params.routed = {.sorted = {.block = 16}, .tokens = 50, .top_k = 2};
  const std::function<void()> changes[]{
      one_of(config.a_dtype, {DataType::kBf16, DataType::kE4m3}),
      one_of(config.w_dtype, {DataType::kBf16, DataType::kE4m3}),
      one_of(config.mx, {false, true}),
      one_of(config.routed, {Feature::kOff, Feature::kOn}),
      one_of(config.block_m, {64, 128}),
      one_of(config.block_n, {64, 128}),
      one_of(config.block_k, {64, 128}),
      one_of(config.waves, {4, 8}),
      one_of(config.stages, {3, 6}),
      one_of(config.blocks_per_cu, {1, 2}),
      one_of(config.speed, {80, 100}),
      one_of(params.m, {20, 300}),
      one_of(params.weight.n, {512, 4096}),
      one_of(params.weight.k, {512, 4096}),
      one_of(params.weight.groups, {1, 4}),
      one_of(params.groups.grouping, {Grouping::kNone, Grouping::kEnds, Grouping::kMasked}),
      one_of(params.routed.stage, {MoeStage{}, MoeStage::kGateUp, MoeStage::kDown}),
      one_of(params.routed.tokens, {50, 900}),
      one_of(params.routed.top_k, {1, 2}),
      one_of(params.routed.sorted.block, {16, 64}),
      one_of(params.routed.a_is_sorted, {false, true}),
      one_of(call.split_k, {0, 1}),
      one_of(call.schedule, {GemmSchedule::kAuto, GemmSchedule::kTilePerBlock}),
      one_of(call.device.compute_units, {114, kUnits})};
  const auto fields = [](const host::GemmPlan& plan) {
    return std::tuple(plan.split_k, plan.persistent, plan.sharing, plan.row_tiles,
                      plan.nanoseconds);
  };
  for (int i = 0; i < 5000; ++i) {
    changes[random() % std::size(changes)]();
    ASSERT_EQ(fields(host::specialized_plan(config, call)),
              fields(host::SpecializedPlanner(config, call).best()));
  }
}

// A layer whose first product shared tokens instead was 9% slower on an H100.
TEST_P(SpecializedPlans, LetTallGroupsShareTheirWeights) {
  GemmConfig config = dense_config(160);
  config.block_n = 256;
  config.routed = Feature::kOn;
  host::GemmCall call = dense_call(config, 8192, 28672, 4096);
  call.params.weight.groups = 8;
  call.params.groups.grouping = Grouping::kEnds;
  call.params.routed = {
      .tokens = 4096, .top_k = 2, .stage = MoeStage::kGateUp, .a_is_sorted = true};
  EXPECT_EQ(host::SpecializedPlanner(config, call).best().sharing, Sharing::kWeights);
}

TEST_P(SpecializedPlans, EndTheLastBoxAtTheLastRow) {
  const GemmConfig config = dense_config(128);
  const auto end_box = [&](int m, int row_tiles, Sharing sharing) {
    GemmParams params = dense_call(config, m, 256, 256).params;
    params.row_tiles = row_tiles;
    params.sharing = sharing;
    const EndBox box = host::end_box_of(config, params);
    return std::pair(box.first_row, box.rows);
  };
  EXPECT_EQ(end_box(134, 2, Sharing::kNothing), std::pair(72, 62));
  EXPECT_EQ(end_box(134, 2, Sharing::kTokens), std::pair(112, 22));  // Boxes have 40 rows.
  EXPECT_EQ(end_box(20, 4, Sharing::kWeights), std::pair(16, 4));    // Two tiles have no rows.
  EXPECT_EQ(end_box(160, 2, Sharing::kNothing), std::pair(-1, 0));
  EXPECT_EQ(end_box(99, 1, Sharing::kNothing), std::pair(-1, 0));  // Its one box has 99 rows.
}

#if defined(KILN_BACKEND_EMULATOR)

TEST_P(SpecializedPlans, LeaveTheCopyEngineNoRowToFill) {
  for_each_instance([](const GemmInstance& instance, const GemmConfig& config) {
    GemmCall call(suited({.m = 2 * config.block_m - 3,
                          .product = {.n = 2 * config.block_n, .k = host::part_unit(config)},
                          .split_k = 1},
                         config));
    for (const Sharing sharing : kSharings) {
      ASSERT_EQ(call.run(ForcedPlan(instance, sharing).instance()).failure, "");
      EXPECT_EQ(emulator::last_statistics().filled_rows, 0);
    }
    // Only the device knows where a group ends.
    GemmCall grouped(suited({.m = 5,
                             .product = {.n = config.block_n, .k = host::part_unit(config)},
                             .grouping = Grouping::kEnds,
                             .group_rows = {5},
                             .split_k = 1},
                            config));
    ASSERT_EQ(grouped.run(&instance).failure, "");
    EXPECT_GT(emulator::last_statistics().filled_rows, 0);
  });
}

#endif

// Three rows of 56 tiles would leave most units idle in a second round.
TEST_P(SpecializedPlans, LowerTheTilesToFillTheLastRound) {
  const GemmConfig config = dense_config(256);
  const auto row_tiles = [&](int m, int n) {
    return host::SpecializedPlanner(config, dense_call(config, m, n, 2048)).best().row_tiles;
  };
  EXPECT_EQ(row_tiles(600, 7168), 4);
  EXPECT_EQ(row_tiles(4096, 128 * kUnits), 16);
}

// The wider tile's ring leaves little room for its results. Races gave both orders.
TEST_P(SpecializedPlans, PreferRoomForTheResultsOnlyIfKIsShort) {
  GemmConfig high = dense_config(256);
  high.speed = 91;
  GemmConfig wide = dense_config(160);
  wide.block_n = 256;
  wide.speed = 94;
  const auto time = [](const GemmConfig& config, int m, int n, int k) {
    return host::SpecializedPlanner(config, dense_call(config, m, n, k)).best().nanoseconds;
  };
  EXPECT_LT(time(high, 16384, 4096, 128), time(wide, 16384, 4096, 128));
  EXPECT_GT(time(high, 6765, 1536, 14336), time(wide, 6765, 1536, 14336));
}

// Otherwise each tile of channels would read all of A, which is most of such a call's bytes.
TEST_P(SpecializedPlans, ShareTheTokensOfANarrowWeight) {
  GemmConfig config = dense_config(128);
  config.block_n = 64;
  config.stages = 8;
  const auto plan = host::SpecializedPlanner(config, dense_call(config, 4096, 256, 7168)).best();
  EXPECT_EQ(plan.sharing, Sharing::kTokens);
}

}  // namespace
}  // namespace kiln::test

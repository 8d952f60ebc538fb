// Offsets past 32 bits, every small M, and the same bits on every run.
#include <gtest/gtest.h>

#include <cstdint>
#include <set>
#include <vector>

#include "gemm/fixtures.hpp"
#include "support/recording.hpp"

namespace kiln::test {
namespace {

using Limits = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Limits);

TEST_P(Limits, WeightsLieOver4GigabytesFromTheirStart) {
  constexpr ProductCase kFar{.n = 128, .k = 1024, .idle_groups = (1 << 15) + 1};  // 2³² elements.
  expect_right_on_each_kind(GemmCase{.m = 2, .product = kFar, .grouping = Grouping::kRowIndices});
  expect_right_on_each_kind(MoeCase{.stage = MoeStage::kGateUp, .product = kFar});
}

TEST_P(Limits, RowsLieOver4GigabytesApart) {
  constexpr Rows kFar{.gap = 1 << 28};
  for (const ProductCase& product :
       {ProductCase{.n = 32, .a = {.rows = kFar}, .workspace = true},
        ProductCase{.n = 32, .c = {.rows = kFar}, .workspace = true}}) {
    expect_right(GemmCase{.m = 18, .product = product});
    expect_right(GemmCase{.m = 18, .product = product, .split_k = 2});
    expect_right(
        GemmCase{.m = 9, .product = product, .grouping = Grouping::kMasked, .group_rows = {1, 9}});
    expect_right(MoeCase{.stage = MoeStage::kGateUp, .routes = {.tokens = 18}, .product = product});
    expect_right(MoeCase{.stage = MoeStage::kDown, .routes = {.tokens = 18}, .product = product});
  }
}

// The emulator asks for every M's instance, but runs the whole sum only where the instance changes.
// It runs a short one for a share of the others, which the targets cover together.
TEST_P(Limits, EveryMFrom1To300HasAKernel) {
  const auto case_of = [](int m, int k) {
    return GemmCase{.m = m,
                    .product = {.n = 32,
                                .k = k,
                                .a = {DataType::kE4m3, Scaling::kPerRow},
                                .w = {.scaling = Scaling::kPerRow},
                                .exact = true,
                                .workspace = true}};
  };
  const std::vector<Target> all = targets();
  const GemmCall largest(case_of(300, 4096));
  std::set<const GemmInstance*> seen;
  for (int m = 1; m <= 300; ++m) {
    GemmArgs args = largest.args();
    args.m = m;
    const GemmChoice choice = explain_gemm(args);
    ASSERT_TRUE(choice.chosen != nullptr) << "m = " << m << ": " << choice.describe();
    const bool whole = seen.insert(choice.chosen).second || !kEmulated;
    if (whole || all[m % all.size()] == GetParam()) {
      expect_right_on(*choice.chosen, case_of(m, whole ? 4096 : 32));
    }
  }
}

// Nothing tidies the workspace between runs, and the emulator orders the waves anew for each.
template <class Call>
void expect_replays_agree(Call& call, const GemmInstance* instance) {
  ASSERT_EQ(call.run(instance).failure, "");
  const std::vector<std::byte> eager = call.bits();
  ASSERT_FALSE(eager.empty());
  const Recording graph([&](Stream stream) { return call.launch(instance, stream); });
  for (std::uint64_t replay = 1; replay <= (kEmulated ? 2 : 100); ++replay) {
    const ScopedOptions wave_order({.seed = 1000 + replay});
    ASSERT_EQ(graph.run().message(), "");
    ASSERT_EQ(call.check(instance).failure, "") << "replay " << replay;
    ASSERT_TRUE(call.bits() == eager) << "replay " << replay;
  }
}

constexpr int kGrowth = kEmulated ? 1 : 8;

TEST_P(Limits, SplitKGivesTheSameBitsOnEveryReplay) {
  const GemmCase c{
      .m = 5 * kGrowth,
      .product = {.n = 40 * kGrowth, .k = 520 * kGrowth, .c = {DataType::kFp32}, .workspace = true},
      .split_k = 4};
  for (const auto& fit : each_kind(c)) {
    SCOPED_TRACE(fit.instance->name);
    GemmCall call(fit.c);
    expect_replays_agree(call, fit.instance);
  }
}

TEST_P(Limits, ExpertsGiveTheSameBitsOnEveryReplay) {
  const RoutesCase routes{.tokens = 6 * kGrowth, .top_k = 3, .experts = 4, .absent_one_in = 9};
  const ProductCase product{.n = 32 * kGrowth, .k = 32 * kGrowth};
  for (const auto& fit :
       each_kind(MoeCase{.stage = MoeStage::kDown, .routes = routes, .product = product})) {
    SCOPED_TRACE(fit.instance->name);
    MoeCall call(fit.c);
    expect_replays_agree(call, fit.instance);
  }
  LayerCall call({.routes = routes, .gated = true, .product = product, .down_n = 32 * kGrowth});
  expect_replays_agree(call, nullptr);
}

#if defined(KILN_BACKEND_EMULATOR)

// The harness's tensors belong to neither of the emulator's devices, so one index decides.
template <class Pointer>
void expect_follows(Pointer& index, const auto& launch) {
  runtime::DeviceGuard guard;
  ASSERT_TRUE(guard.enter(1).ok());
  const reference::DeviceBuffer copy(std::vector{*static_cast<const std::int32_t*>(index)});
  index = copy.data();
  ASSERT_TRUE(runtime::set_device(0).ok());
  EXPECT_EQ(launch().message(), "");
  EXPECT_EQ(emulator::last_statistics().device, 1);
  EXPECT_EQ(current_device().index, 0);
}

TEST(Devices, EveryKindOfProductFollowsItsMemory) {
  GemmCall dense({.grouping = Grouping::kEnds});
  GemmArgs dense_args = dense.args();
  expect_follows(dense_args.groups.indices, [&] { return gemm(dense_args); });
  EXPECT_EQ(dense.check().failure, "");

  MoeCall stage({.stage = MoeStage::kDown, .product = {.workspace = true}});
  MoeGemmArgs stage_args = stage.args();
  expect_follows(stage_args.sorted.used_rows, [&] { return moe_gemm(stage_args); });
  EXPECT_EQ(stage.check().failure, "");

  LayerCall whole({});
  FusedMoeArgs whole_args = whole.args();
  expect_follows(whole_args.routes.experts, [&] { return fused_moe(whole_args); });
  EXPECT_EQ(whole.check().failure, "");
}

TEST(Devices, PackingQuantisingAndSortingFollowTheirMemory) {
  runtime::DeviceGuard guard;
  ASSERT_TRUE(guard.enter(1).ok());
  const reference::DeviceBuffer plain(std::vector{1.F});
  const reference::DeviceBuffer<std::uint8_t> bytes(256);
  const reference::DeviceBuffer<std::int32_t> used_rows(1);
  ASSERT_TRUE(runtime::set_device(0).ok());
  const auto expect_followed = [](const char* call, const Status& status) {
    EXPECT_EQ(status.message(), "") << call;
    EXPECT_EQ(emulator::last_statistics().device, 1) << call;
    EXPECT_EQ(current_device().index, 0) << call;
  };
  const PackedWeight packed{{DataType::kE4m3}, 1, 1, 1, bytes.data()};
  expect_followed("pack", pack_weight({DataType::kFp32, plain.data(), 1}, packed));
  expect_followed("unpack", unpack_weight(packed, {DataType::kFp32, plain.data(), 1}));
  expect_followed("quantize", quantize({.m = 1,
                                        .k = 1,
                                        .source = {DataType::kFp32, plain.data(), 1},
                                        .values = {DataType::kE4m3, bytes.data(), 1}}));
  expect_followed("sort", moe_sort({.routes = {.top_k = 1},
                                    .num_experts = 1,
                                    .sorted = {.block = 16, .used_rows = used_rows.data()}}));
}

#endif

}  // namespace
}  // namespace kiln::test

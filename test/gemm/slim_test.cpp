// The kernel for a few tokens on sm_90a: each way to divide a call, and which calls it gets.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "gemm/fixtures.hpp"
#include "kiln/host/gemm_dispatch.hpp"

namespace kiln::test {
namespace {

class SlimProducts : public OnTarget {
 protected:
  static std::vector<const GemmInstance*> instances() {
    std::vector<const GemmInstance*> found;
    for (const GemmInstance& instance : gemm_instances()) {
      if (instance.config.slim) found.push_back(&instance);
    }
    EXPECT_FALSE(found.empty());
    return found;
  }

  // As on a chip of so many compute units. Returns how the stripes were divided.
  static SlimGemmShares expect_right(const GemmInstance& instance, GemmCase c, int compute_units) {
    c = suited(c, instance.config);
    GemmCall call(c);
    Device device = current_device();
    device.compute_units = compute_units;
    reference::throw_if_error(instance.launch(host::call_of(call.args()).params, device, nullptr));
    EXPECT_EQ(call.check(&instance).failure, "")
        << replay_command(c, GetParam(), instance.name) << " on " << compute_units;
    return host::slim_shares(instance.config, c.product.n, device);
  }

  // The choice on an H100, for a bf16 A and room for any split.
  static const GemmConfig& chosen(int m, int n, int k, DataType w = DataType::kBf16) {
    host::GemmCall call = host::call_of(shaped_gemm(m, n, k, DataType::kBf16, w));
    call.workspace.bytes = SIZE_MAX;
    call.instances = gemm_instances();
    call.device = {.target = Target::kSm90a, .compute_units = 132};
    call.family = Family::kSm90;
    return host::select(call).instance->config;
  }
};
KILN_RUN_ON_HOPPER(SlimProducts);

// The teams are uneven, and the last stripe is ragged.
TEST_P(SlimProducts, TeamsOfEverySizeShareTheStripes) {
  for (const GemmInstance* instance : instances()) {
    const GemmConfig& config = instance->config;
    const int most_bits = std::countr_zero<unsigned>(config.waves);
    for (int bits = 0; bits <= most_bits; ++bits) {
      const int block_stripes = (config.block_n / kStripeRows << bits) - 1;
      const GemmCase c{
          .m = 3, .product = {.n = 2 * block_stripes * kStripeRows - 21, .k = 2 * config.block_k}};
      EXPECT_EQ(expect_right(*instance, c, 2).team_bits, bits) << instance->name;
    }
  }
}

TEST_P(SlimProducts, ABlockMayHaveTeamsWithNoStripe) {
  for (const GemmInstance* instance : instances()) {
    const int block_stripes = instance->config.block_n / kStripeRows + 1;
    const int n = (block_stripes - 1) * block_stripes * kStripeRows + 1;
    const SlimGemmShares shares =
        expect_right(*instance, {.product = {.n = n, .k = 32}}, block_stripes);
    EXPECT_EQ(shares.block_stripes, block_stripes);
    EXPECT_EQ(shares.team_bits, 1);
  }
}

TEST_P(SlimProducts, AWideCallTakesSeveralRounds) {
  for (const GemmInstance* instance : instances()) {
    const GemmConfig& config = instance->config;
    const int n = config.waves * config.block_n + 5;
    const SlimGemmShares shares = expect_right(*instance, {.product = {.n = n, .k = 32}}, 1);
    EXPECT_LT(shares.block_stripes * kStripeRows, n);
  }
}

// Each wave's ring wraps around, and the last step is ragged.
TEST_P(SlimProducts, AddEveryTermOnce) {
  for (const GemmInstance* instance : instances()) {
    const GemmConfig& config = instance->config;
    const int k = ((config.stages + 1) * config.waves + 1) * config.block_k + 24;
    expect_right(
        *instance,
        {.m = config.block_m, .product = {.n = 24, .k = k, .c = {DataType::kFp32}, .exact = true}},
        1);
  }
}

TEST_P(SlimProducts, TakeEveryHeightIntoAnyC) {
  for (const GemmInstance* instance : instances()) {
    for (int m = 1; m <= instance->config.block_m; ++m) {
      const DataType type = std::array{DataType::kBf16, DataType::kFp16, DataType::kFp32}[m % 3];
      const ProductCase product{.n = 17 + m,
                                .k = 96,
                                .a = {.scaling = Scaling::kPerRow, .rows = {.gap = 16}},
                                .w = {.scaling = Scaling::kPerRow, .bias = type},
                                .c = {type, {.offset = m % 2, .gap = m % 4}}};
      expect_right(*instance, {.m = m, .product = product}, 2);
    }
  }
}

// The epilogue has a few, whatever K is.
TEST_P(SlimProducts, StepsHaveNoBankConflicts) {
  for (const GemmInstance* instance : instances()) {
    const auto conflicts_of = [&](int k) {
      const std::int64_t before = bank_conflicts_so_far();
      expect_right(*instance, {.m = instance->config.block_m, .product = {.n = 48, .k = k}}, 1);
      return bank_conflicts_so_far() - before;
    };
    EXPECT_EQ(conflicts_of(128), conflicts_of(512)) << instance->name;
  }
}

TEST_P(SlimProducts, RefuseWhatTheyWouldIgnore) {
  const GemmInstance& instance = *instances().at(0);
  const auto refusal_of = [&](auto change) {
    GemmCase c = suited(GemmCase{}, instance.config);
    change(c);
    return GemmCall(c).launch(&instance).message();
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal_of([&](GemmCase& c) { c.m = instance.config.block_m + 1; }),
              HasSubstr("fewer rows"));
  EXPECT_THAT(refusal_of([](GemmCase& c) { c.grouping = Grouping::kEnds; }), HasSubstr("groups"));
  EXPECT_THAT(refusal_of([](GemmCase& c) { c.split_k = 1; }), HasSubstr("split_k"));
  EXPECT_THAT(refusal_of([](GemmCase& c) { c.schedule = GemmSchedule::kPersistent; }),
              HasSubstr("schedule"));
}

TEST_P(SlimProducts, GetFewTokensUnlessMostUnitsWouldIdle) {
  EXPECT_TRUE(chosen(1, 6144, 4096).slim);
  EXPECT_TRUE(chosen(32, 6144, 4096).slim);
  EXPECT_FALSE(chosen(33, 6144, 4096).slim);
  EXPECT_FALSE(chosen(32, 64, 65536).slim);
}

TEST_P(SlimProducts, YieldToASplitOfV2WhereNoOtherV3Serves) {
  EXPECT_TRUE(chosen(16, 6144, 4096, DataType::kE4m3).slim);
  EXPECT_FALSE(chosen(16, 64, 65536, DataType::kE4m3).slim);
}

TEST_P(SlimProducts, AreNoBetterChoiceInTheExplanationOfATallCall) {
  GemmCall call({.m = 300, .product = {.n = 64, .k = 64, .w = {.dtype = DataType::kE4m3}}});
  EXPECT_THAT(explain_gemm(call.args()).describe(), testing::Not(testing::HasSubstr("slim")));
}

}  // namespace
}  // namespace kiln::test

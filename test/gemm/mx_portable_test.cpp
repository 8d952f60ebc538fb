// What is peculiar to MX in the portable pipeline.
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "gemm/fixtures.hpp"

namespace kiln::test {
namespace {

class MxPortable : public OnTarget {
 protected:
  static std::vector<const GemmInstance*> instances() {
    std::vector<const GemmInstance*> found;
    for (const GemmInstance& instance : gemm_instances()) {
      const GemmConfig& config = instance.config;
      if (config.mx && config.pipeline == Pipeline::kV2 && runs_on(GetParam(), config))
        found.push_back(&instance);
    }
    EXPECT_FALSE(found.empty());
    return found;
  }
};
KILN_RUN_ON_EVERY_TARGET(MxPortable);

TEST_P(MxPortable, HasNoBankConflicts) {
  for (const GemmInstance* instance : instances()) {
    const std::int64_t conflicts = bank_conflicts_so_far();
    const GemmConfig& config = instance->config;
    const GemmCase c{.m = config.block_m, .product = {.n = 32, .k = config.block_k}};
    expect_right_on(*instance, suited(c, config));
    EXPECT_EQ(bank_conflicts_so_far(), conflicts) << instance->name;
  }
}

// Its gates end within a stripe, and its K within a chunk.
TEST_P(MxPortable, ASpecialisedInstanceTakesAnyWidthOfGates) {
  for (const GemmInstance* instance : instances()) {
    if (instance->config.general) continue;
    MoeCase c = suited(
        MoeCase{.stage = MoeStage::kGateUp, .routes = {.tokens = 3, .top_k = 1, .experts = 2}},
        instance->config);
    c.product.n = 2 * 21;
    c.product.k = 96;
    expect_right_on(*instance, c);
  }
}

// A block of FP6 is 24 bytes, so its rows need be aligned to only 8.
TEST_P(MxPortable, ASpecialisedInstanceTakesOnlyRowsThatItCanLoadWhole) {
  for (const GemmInstance* instance : instances()) {
    if (instance->config.general) continue;
    GemmCase c = suited(GemmCase{.m = 3}, instance->config);
    c.product.k = kMxBlock;
    const bool is_fp6 = c.product.a.dtype == DataType::kE2m3;
    c.product.a.rows.offset = is_fp6 ? 8 : 0;
    expect_right_on(*instance, c);
    c.product.a.rows.offset = 4;
    EXPECT_EQ(GemmCall(c).launch(instance).code(), StatusCode::kUnsupported) << instance->name;
  }
}

}  // namespace
}  // namespace kiln::test

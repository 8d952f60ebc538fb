// Every instance of the build, around its own tile.
#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "gemm/fixtures.hpp"

namespace kiln::test {
namespace {

struct PlacedInstance {
  Target target;
  const GemmInstance* instance;
};

void PrintTo(const PlacedInstance& placed, std::ostream* out) { *out << placed.instance->name; }

std::vector<PlacedInstance> each_instance() {
  std::vector<PlacedInstance> placed;
  for (const Target target : targets()) {
    for (const GemmInstance& instance : gemm_instances()) {
      if (runs_on(target, instance.config)) placed.push_back({target, &instance});
    }
  }
  return placed;
}

class Instance : public testing::TestWithParam<PlacedInstance> {
  ScopedOptions options_{{.target = GetParam().target}};
};

INSTANTIATE_TEST_SUITE_P(, Instance, testing::ValuesIn(each_instance()), [](const auto& test) {
  return std::string(name_of(test.param.target)) + "_" + test.param.instance->name;
});

TEST_P(Instance, IsRightOnWholeAndRaggedTiles) {
  const GemmInstance& instance = *GetParam().instance;
  const GemmConfig& config = instance.config;
  // Only MX instances keep these orders of bits and scales.
  const ProductCase whole{.n = config.block_n,
                          .k = 2 * config.block_k,
                          .a = {.scale_order = ScaleOrder::kTiles8},
                          .w = {.layout = WeightLayout::kStripes16Paired},
                          .exact = true};
  // The ring of stages wraps around.
  const ProductCase ragged{.n = config.block_n + 19,
                           .k = (config.stages + 1) * config.block_k + 21,
                           .a = {.scaling = Scaling::kPerRow, .rows = {.gap = 3}},
                           .w = {.scaling = Scaling::kPerRow,
                                 .bias = DataType::kFp32,
                                 .scale_layout = MxScaleLayout::kTiles8},
                           .c = {DataType::kFp16, {.gap = 5}},
                           .workspace = true};
  int calls = 0;
  const auto run = [&](const auto& c) {
    if (!is_for(config, c)) return;
    expect_right_on(instance, suited(c, config));
    ++calls;
  };
  run(GemmCase{.m = config.block_m, .product = whole, .split_k = 1});
  run(GemmCase{.m = config.block_m + 3, .product = ragged});
  const MoeCase routed{.routes = {.tokens = config.block_m / 2 + 3, .top_k = 2, .experts = 2},
                       .block = config.block_m};
  for (const MoeStage stage : {MoeStage::kGateUp, MoeStage::kDown}) {
    MoeCase c = routed;
    c.stage = stage;
    c.product = stage == MoeStage::kGateUp ? ragged : whole;
    c.product.n += c.product.n % 2;
    run(c);
  }
  EXPECT_GT(calls, 0);
}

}  // namespace
}  // namespace kiln::test

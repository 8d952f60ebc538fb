// Every main kernel of backward that the machine can run, at lengths around its own tile.
#include <gtest/gtest.h>

#include <sstream>
#include <string>
#include <vector>

#include "attention/backward_fixtures.hpp"

namespace kiln::test {
namespace {

struct MainKernel {
  Target target;
  const BackwardInstance* instance;
};

std::vector<MainKernel> each_main_kernel() {
  std::vector<MainKernel> kernels;
  for (const Target target : targets()) {
    for (const BackwardInstance* each : main_kernels_of(target)) kernels.push_back({target, each});
  }
  return kernels;
}

std::string kernel_name(const testing::TestParamInfo<MainKernel>& info) {
  const BackwardConfig& config = info.param.instance->config;
  std::ostringstream name;
  name << name_of(info.param.target) << '_'
       << (config.general ? "general" : print_value(config.pipeline)) << '_'
       << name_of(config.dtype) << "_d" << config.head_dim_qk << '_' << info.index;
  return name.str();
}

class BackwardTile : public testing::TestWithParam<MainKernel> {
  ScopedOptions options_{{.target = GetParam().target}};
};

INSTANTIATE_TEST_SUITE_P(, BackwardTile, testing::ValuesIn(each_main_kernel()), kernel_name);

TEST_P(BackwardTile, IsRightAroundIt) {
  const BackwardInstance* instance = GetParam().instance;
  const BackwardConfig& config = instance->config;
  const int m = config.block_m;
  const int n = config.block_n;
  // A kernel that walks along the head is the same at any size past two slices of its columns.
  const int head_dim = config.stages == 0 && kEmulated ? config.columns + 16 : kMaxHeadDim;

  // Enough queries to go round the ring of stages. What the instance leaves to the call is off.
  BackwardCase whole = backward_shaped((config.stages + 1) * m, n);
  whole.forward.head_dim_qk = whole.forward.head_dim_v = head_dim;
  expect_gradients_on(instance, suited(whole, config));

  // Or on.
  const auto ragged_side = [](int tile) {
    return Side{.lengths = {tile - 1, 1, tile + 1}, .form = LengthForm::kLengths, .padding = 1};
  };
  BackwardCase ragged = suited({.forward = {.mode = Mode::kGroup,
                                            .batch = 3,
                                            .head_dim_qk = head_dim,
                                            .head_dim_v = head_dim,
                                            .queries = ragged_side(m),
                                            .keys = ragged_side(n),
                                            .mask = {.left = n / 2, .right = 0, .sink_tokens = 2},
                                            .soft_cap = {.cap = 3},
                                            .bias = {.on = true},
                                            .alibi = {Per::kSequence, 0.01F},
                                            .sink_logits = {Per::kHead},
                                            .dropout = {.probability = 0.2F, .seed = 5}},
                                .dbias = true,
                                .dsink = true,
                                .deterministic = true,
                                .strict = true},
                               config);
  ragged.forward.head_dim_qk -= config.general ? 3 : 8;
  ragged.forward.head_dim_v -= config.general ? 5 : 8;
  expect_gradients_on(instance, ragged);
}

}  // namespace
}  // namespace kiln::test

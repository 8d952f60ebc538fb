// Every instance that the machine can run, at lengths around its own tile.
#include <gtest/gtest.h>

#include <sstream>
#include <string>
#include <vector>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

struct Subject {
  Target target;
  const ForwardInstance* instance;
};

std::vector<Subject> each_instance() {
  std::vector<Subject> subjects;
  for (const Target target : targets()) {
    for (const ForwardInstance& instance : attention_forward_instances()) {
      if (instance.config.family == family_of(target)) subjects.push_back({target, &instance});
    }
  }
  return subjects;
}

class Instance : public testing::TestWithParam<Subject> {
 protected:
  // Whatever the instance leaves to the call is switched off.
  static AttentionCase plain_case() {
    return suited({.head_dim_qk = kMaxHeadDim, .head_dim_v = kMaxHeadDim}, config());
  }

  // Or on.
  static AttentionCase full_case() {
    AttentionCase c{.mode = Mode::kGroup,
                    .head_dim_qk = kMaxHeadDim,
                    .head_dim_v = kMaxHeadDim,
                    .lse = true,
                    .mask = {.left = config().block_n + 3, .right = 0, .sink_tokens = 2},
                    .soft_cap = {.cap = 3},
                    .bias = {.on = true},
                    .alibi = {Per::kSequence, 0.01F},
                    .sink_logits = {Per::kHead},
                    .dropout = {.probability = 0.2F, .seed = 5, .store = true},
                    .skip_up_to = 1};
    if (bytes_of(config().dtype) == 1) {
      c.out_dtype = DataType::kBf16;
      c.q_descale = c.k_descale = c.v_descale = {Per::kSequence};
    }
    return suited(c, config());
  }

  static const ForwardConfig& config() { return GetParam().instance->config; }

 private:
  ScopedOptions options_{{.target = GetParam().target}};
};

// CTest pads every line to the longest name, and an instance's own has some 180 letters.
std::string short_name(const testing::TestParamInfo<Subject>& info) {
  const auto& [target, instance] = info.param;
  const ForwardConfig& config = instance->config;
  std::ostringstream name;
  name << name_of(target) << '_' << name_of(kind_of(*instance)) << '_' << name_of(config.dtype)
       << "_d" << config.head_dim_qk << "_m" << config.block_m << 'n' << config.block_n << '_'
       << info.index;
  return name.str();
}

INSTANTIATE_TEST_SUITE_P(, Instance, testing::ValuesIn(each_instance()), short_name);

TEST_P(Instance, IsRightAroundItsTile) {
  const int m = config().block_m;
  const int n = config().block_n;

  // Enough keys to go round the ring of stages.
  AttentionCase whole = plain_case();
  whole.queries.lengths = {m};
  whole.keys.lengths = {(config().stages + 1) * n};
  expect_right_on({GetParam().instance}, whole);

  AttentionCase ragged = full_case();
  ragged.batch = 4;
  const int vector = bytes_of(config().dtype) == 1 ? 16 : 8;
  ragged.head_dim_qk -= config().general ? 3 : vector;
  ragged.head_dim_v -= config().general ? 5 : vector;
  ragged.queries = {
      .lengths = {m - 1, 1, m + 1, 2 * m + 1}, .form = LengthForm::kLengths, .padding = 1};
  ragged.keys = {
      .lengths = {n + 1, n, n - 1, 2 * n + 1}, .form = LengthForm::kLengths, .padding = 1};
  expect_right_on({GetParam().instance}, ragged);

  // Where a tile has rows of several heads, some begin in one strip of queries and end in the next.
  AttentionCase grouped = full_case();
  grouped.head_ratio = 5;
  grouped.head_dim_qk = grouped.head_dim_v = 16;
  grouped.queries.lengths = grouped.keys.lengths = {70};
  if (config().pipeline == Pipeline::kV3) expect_right_on({GetParam().instance}, grouped);

  if (config().paged != Feature::kDynamic && config().split != Feature::kDynamic) return;
  ragged.cache.page_size = 24;
  ragged.num_splits = 2;
  ragged.workspace = true;
  ragged.dropout = {};
  ragged.batch = 2;
  expect_right_on({GetParam().instance}, suited(ragged, config()));
}

}  // namespace
}  // namespace kiln::test

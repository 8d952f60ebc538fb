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
  // A dynamic feature is switched on if `dynamic_on`.
  static AttentionCase case_for(bool dynamic_on) {
    const auto on = [&](Feature feature) {
      return feature == Feature::kDynamic ? dynamic_on : feature == Feature::kOn;
    };
    return {.dtype = config().dtype,
            .mode = on(config().group_mode) ? Mode::kGroup : Mode::kBatch,
            .head_dim_qk = config().head_dim_qk,
            .head_dim_v = config().head_dim_v,
            .lse = on(config().lse),
            .mask = on(config().mask) ? Mask::causal() : Mask{}};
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
  AttentionCase whole = case_for(false);
  whole.queries.lengths = {m};
  whole.keys.lengths = {(config().stages + 1) * n};
  expect_right_on({GetParam().instance}, whole);

  AttentionCase ragged = case_for(true);
  ragged.batch = 4;
  ragged.head_dim_qk -= config().general ? 3 : 8;
  ragged.head_dim_v -= config().general ? 5 : 8;
  ragged.queries = {
      .lengths = {m - 1, 1, m + 1, 2 * m + 1}, .form = LengthForm::kLengths, .padding = 1};
  ragged.keys = {
      .lengths = {n + 1, n, n - 1, 2 * n + 1}, .form = LengthForm::kLengths, .padding = 1};
  expect_right_on({GetParam().instance}, ragged);
}

}  // namespace
}  // namespace kiln::test

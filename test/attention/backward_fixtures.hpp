// A fixture that repeats a backward test on each target, and there on each kind of main kernel.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "support/backward_call.hpp"
#include "support/on_target.hpp"
#include "support/switches.hpp"
#include "support/targets.hpp"

namespace kiln::test {

inline std::vector<const BackwardInstance*> main_kernels_of(Target target) {
  std::vector<const BackwardInstance*> instances;
  for (const BackwardInstance& instance : attention_backward_instances()) {
    const BackwardConfig& config = instance.config;
    if (config.kernel == BackwardKernel::kMain && config.family == family_of(target)) {
      instances.push_back(&instance);
    }
  }
  return instances;
}

// A failure prints the command that replays it.
inline void expect_gradients_on(const BackwardInstance* instance, const BackwardCase& c) {
  BackwardCall call(c);
  const std::int64_t conflicts = bank_conflicts_so_far();
  EXPECT_EQ(call.run(instance).failure, "")
      << replay_command(c, current_device().target, instance != nullptr ? instance->name : "");
  if (instance != nullptr && instance->config.pipeline == Pipeline::kV2) {
    EXPECT_EQ(bank_conflicts_so_far(), conflicts) << instance->name;
  }
}

// One head of one sequence, by the three-times rule alone.
inline BackwardCase backward_shaped(int seqlen_q, int seqlen_k) {
  return {.forward = {.queries = {.lengths = {seqlen_q}}, .keys = {.lengths = {seqlen_k}}},
          .strict = true};
}

class GradientTest : public OnTarget {
 protected:
  // The instance of each kind that comes nearest to the case, among those of 16 bits that have all
  // of its options. The kinds are "general", and "v2" and "v3" for specialised instances.
  static std::map<std::string, const BackwardInstance*> nearest(const BackwardCase& c) {
    std::map<std::string, const BackwardInstance*> found;
    for (const BackwardInstance* instance : main_kernels_of(GetParam())) {
      const BackwardConfig& config = instance->config;
      if (bytes_of(config.dtype) != 2 || !keeps_options(c, suited(c, config))) continue;
      const char* specialised = config.pipeline == Pipeline::kV3 ? "v3" : "v2";
      const BackwardInstance*& best = found[config.general ? "general" : specialised];
      if (best == nullptr || distance(c, config) < distance(c, best->config)) best = instance;
    }
    EXPECT_TRUE(found.contains("general")) << "the build has no instance for" << print_record(c);
    return found;
  }

  static void expect_gradients(const BackwardCase& c) {
    for (const auto& [kind, instance] : nearest(c)) {
      expect_gradients_on(instance, suited(c, instance->config));
    }
  }

 private:
  static bool keeps_options(const BackwardCase& c, const BackwardCase& fitted) {
    const auto is_kept = [&](const Switch& each) {
      return !each.is_on(c.forward) || each.is_on(fitted.forward);
    };
    return std::ranges::all_of(switches(), is_kept) && fitted.dbias >= c.dbias &&
           fitted.deterministic >= c.deterministic &&
           fitted.forward.head_dim_qk == c.forward.head_dim_qk &&
           fitted.forward.head_dim_v == c.forward.head_dim_v;
  }

  // A smaller bucket is nearer, and then an instance that needs less added to the case.
  static std::tuple<int, std::size_t> distance(const BackwardCase& c,
                                               const BackwardConfig& config) {
    return {config.head_dim_qk + config.head_dim_v, print_record(suited(c, config)).size()};
  }
};

}  // namespace kiln::test

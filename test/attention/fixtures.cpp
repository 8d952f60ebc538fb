#include "attention/fixtures.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <tuple>

namespace kiln::test {
namespace {

bool takes(Feature feature, bool wanted) {
  return feature == Feature::kDynamic || (feature == Feature::kOn) == wanted;
}

}  // namespace

Kind kind_of(const ForwardInstance& instance) {
  if (instance.config.general) return Kind::kGeneral;
  return instance.config.pipeline == Pipeline::kV3 ? Kind::kV3 : Kind::kV2;
}

Kind fastest_kind(Target target) { return target == Target::kSm90a ? Kind::kV3 : Kind::kV2; }

Verdict expect_right_on(const ForwardInstance& instance, const AttentionCase& c,
                        const AttentionCall::Edit& edit) {
  const Verdict verdict = AttentionCall(c, edit).run(&instance);
  EXPECT_TRUE(verdict.ok()) << verdict.failure << "\n  "
                            << replay_command(c, current_device().target, instance.name)
                            << (edit ? "\n  (with inputs that the test edited)" : "");
  return verdict;
}

std::vector<Platform> each_target() {
  std::vector<Platform> platforms;
  for (const Target target : targets()) {
    platforms.push_back({.target = target, .name = std::string(name_of(target))});
  }
  return platforms;
}

std::vector<Platform> each_kind() {
  std::vector<Platform> platforms;
  for (const auto& [target, unused, name] : each_target()) {
    platforms.push_back({target, Kind::kGeneral, name + "_general"});
    platforms.push_back({target, Kind::kV2, name + "_v2"});
    if (fastest_kind(target) == Kind::kV3) platforms.push_back({target, Kind::kV3, name + "_v3"});
  }
  return platforms;
}

PlatformTest::Fit PlatformTest::fit(AttentionCase c) {
  const auto distance = [&](const ForwardConfig& config) {
    return std::tuple(
        config.dtype != c.dtype, !takes(config.lse, c.lse),
        std::abs(config.head_dim_qk - c.head_dim_qk) + std::abs(config.head_dim_v - c.head_dim_v));
  };
  const ForwardInstance* best = nullptr;
  for (const ForwardInstance& instance : attention_forward_instances()) {
    const ForwardConfig& config = instance.config;
    if (config.family == family_of(GetParam().target) && kind_of(instance) == GetParam().kind &&
        takes(config.group_mode, c.mode == Mode::kGroup) && takes(config.mask, c.mask.bounded()) &&
        (best == nullptr || distance(config) < distance(best->config))) {
      best = &instance;
    }
  }
  if (best == nullptr) throw std::runtime_error("the build has no instance for" + print_record(c));
  c.dtype = best->config.dtype;
  c.head_dim_qk = std::min(c.head_dim_qk, best->config.head_dim_qk);
  c.head_dim_v = std::min(c.head_dim_v, best->config.head_dim_v);
  if (!takes(best->config.lse, c.lse)) {
    c.lse = !c.lse;
    c.lse_layout = {};
  }
  return {c, best};
}

Verdict PlatformTest::expect_right(const AttentionCase& c, const AttentionCall::Edit& edit) {
  const Fit fitted = fit(c);
  return expect_right_on(*fitted.instance, fitted.c, edit);
}

Verdict PlatformTest::expect_right_in_type(const AttentionCase& c,
                                           const AttentionCall::Edit& edit) {
  EXPECT_EQ(fit(c).c.dtype, c.dtype) << "the build has no instance for" << print_record(c);
  return expect_right(c, edit);
}

}  // namespace kiln::test

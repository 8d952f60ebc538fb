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

const char* name_of(Kind kind) {
  if (kind == Kind::kGeneral) return "general";
  return kind == Kind::kV3 ? "v3" : "v2";
}

Kind kind_of(const ForwardInstance& instance) {
  if (instance.config.general) return Kind::kGeneral;
  return instance.config.pipeline == Pipeline::kV3 ? Kind::kV3 : Kind::kV2;
}

Kind fastest_kind(Target target) { return target == Target::kSm90a ? Kind::kV3 : Kind::kV2; }

Verdict expect_right_on(const std::vector<const ForwardInstance*>& instances,
                        const AttentionCase& c, const AttentionCall::Edit& edit) {
  AttentionCall call(c, edit);
  std::vector<Verdict> verdicts;
  for (const ForwardInstance* instance : instances) {
    const Verdict& verdict = verdicts.emplace_back(call.run(instance));
    EXPECT_TRUE(verdict.ok()) << verdict.failure << "\n  "
                              << replay_command(c, current_device().target, instance->name)
                              << (edit ? "\n  (with inputs that the test edited)" : "");
  }
  return std::ranges::max(verdicts, {}, &Verdict::o_error);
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
    for (const Kind kind : {Kind::kGeneral, Kind::kV2, Kind::kV3}) {
      if (kind <= fastest_kind(target))
        platforms.push_back({target, kind, name + "_" + name_of(kind)});
    }
  }
  return platforms;
}

PlatformTest::Fit PlatformTest::fit(AttentionCase c) {
  std::vector<const ForwardInstance*> instances;
  for (const ForwardInstance& instance : attention_forward_instances()) {
    const ForwardConfig& config = instance.config;
    if (config.family == family_of(GetParam().target) && kind_of(instance) == GetParam().kind &&
        takes(config.group_mode, c.mode == Mode::kGroup) && takes(config.mask, c.mask.bounded())) {
      instances.push_back(&instance);
    }
  }
  if (instances.empty())
    throw std::runtime_error("the build has no instance for" + print_record(c));

  // The bucket comes last, so that only the tiles of one bucket tie.
  const auto distance = [&](const ForwardInstance* instance) {
    const ForwardConfig& config = instance->config;
    return std::tuple(
        config.dtype != c.dtype, !takes(config.lse, c.lse),
        std::abs(config.head_dim_qk - c.head_dim_qk) + std::abs(config.head_dim_v - c.head_dim_v),
        config.head_dim_qk, config.head_dim_v);
  };
  const auto least = distance(std::ranges::min(instances, {}, distance));
  std::erase_if(instances, [&](const ForwardInstance* each) { return distance(each) != least; });

  const ForwardConfig& nearest = instances.front()->config;
  c.dtype = nearest.dtype;
  c.head_dim_qk = std::min(c.head_dim_qk, nearest.head_dim_qk);
  c.head_dim_v = std::min(c.head_dim_v, nearest.head_dim_v);
  if (!takes(nearest.lse, c.lse)) {
    c.lse = !c.lse;
    c.lse_layout = {};
  }
  return {c, instances};
}

Verdict PlatformTest::expect_right(const AttentionCase& c, const AttentionCall::Edit& edit) {
  const Fit fitted = fit(c);
  return expect_right_on(fitted.instances, fitted.c, edit);
}

Verdict PlatformTest::expect_right_in_type(const AttentionCase& c,
                                           const AttentionCall::Edit& edit) {
  EXPECT_EQ(fit(c).c.dtype, c.dtype) << "the build has no instance for" << print_record(c);
  return expect_right(c, edit);
}

}  // namespace kiln::test

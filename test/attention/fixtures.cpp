#include "attention/fixtures.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <tuple>

#include "kiln/reference/format.hpp"

namespace kiln::test {
namespace {

// Only its LSE may have to change.
bool takes_as_it_is(const ForwardConfig& config, const AttentionCase& c) {
  return bytes_of(config.dtype) == 2 && std::ranges::all_of(switches(), [&](const Switch& each) {
           return each.feature == &ForwardConfig::lse || each.agrees(config, c);
         });
}

// Instances tie only if they suit the case alike, and are tiles of one bucket. Of two that take it,
// the one with less left to run time is nearer, as it is for the dispatcher.
auto distance(const ForwardConfig& config, const AttentionCase& c) {
  int changes = 0;
  int dynamic = 0;
  unsigned changed = 0;
  for (const Switch& each : switches()) {
    const bool changes_it = !each.agrees(config, c);
    changed = 2 * changed + changes_it;
    changes += changes_it && each.feature != &ForwardConfig::lse;
    dynamic += config.*each.feature == Feature::kDynamic;
  }
  return std::tuple(
      changes, config.dtype != c.dtype, changed,
      std::abs(config.head_dim_qk - c.head_dim_qk) + std::abs(config.head_dim_v - c.head_dim_v),
      config.head_dim_qk, config.head_dim_v, dynamic);
}

bool is_of(const ForwardInstance& instance, const Platform& platform) {
  return instance.config.family == family_of(platform.target) && !instance.config.latent &&
         (instance.config.kv_dtype != instance.config.dtype) == platform.narrow_cache &&
         kind_of(instance) == platform.kind &&
         (!platform.subject || platform.subject(instance.config));
}

std::vector<Platform> each_kind_that(const std::function<bool(const ForwardConfig&)>& subject,
                                     std::vector<Platform> platforms = each_kind()) {
  for (Platform& platform : platforms) platform.subject = subject;
  std::erase_if(platforms, [](const Platform& platform) {
    return std::ranges::none_of(attention_forward_instances(),
                                [&](const ForwardInstance& each) { return is_of(each, platform); });
  });
  return platforms;
}

}  // namespace

const char* name_of(Kind kind) {
  if (kind == Kind::kGeneral) return "general";
  if (kind == Kind::kDecode) return "decode";
  return kind == Kind::kV3 ? "v3" : "v2";
}

Kind kind_of(const ForwardInstance& instance) {
  if (instance.config.general) return Kind::kGeneral;
  if (instance.config.decode) return Kind::kDecode;
  return instance.config.pipeline == Pipeline::kV3 ? Kind::kV3 : Kind::kV2;
}

Kind fastest_kind(Target target) {
  return target == Target::kSm90a || target == Target::kGfx950 ? Kind::kV3 : Kind::kV2;
}

AttentionCase shaped(int seqlen_q, int seqlen_k) {
  return {.queries = {.lengths = {seqlen_q}}, .keys = {.lengths = {seqlen_k}}, .lse = true};
}

void set_row(const TensorView<void>& view, DataType type, int row, float value) {
  for (int channel = 0; channel < 64; ++channel) {
    const std::int64_t element = row * view.row_stride + channel;
    reference::encode(type, value, static_cast<std::byte*>(view.data) + element * bytes_of(type));
  }
}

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
  for (const Platform& each : each_target()) {
    for (const Kind kind : {Kind::kGeneral, Kind::kV2, Kind::kV3}) {
      if (kind <= fastest_kind(each.target)) {
        platforms.push_back({each.target, kind, each.name + "_" + name_of(kind)});
      }
    }
  }
  return platforms;
}

std::vector<Platform> each_kind_with(Feature ForwardConfig::* feature) {
  return each_kind_that([=](const ForwardConfig& config) {
    return bytes_of(config.dtype) == 2 && config.*feature != Feature::kOff;
  });
}

std::vector<Platform> each_type_of(int bytes) {
  std::vector<Platform> platforms;
  for (const DataType type : kDataTypes) {
    if (bytes_of(type) != bytes) continue;
    for (Platform& each : each_kind_that([=](auto& config) { return config.dtype == type; })) {
      each.name.append("_").append(name_of(type));
      platforms.push_back(each);
    }
  }
  return platforms;
}

std::vector<Platform> each_kind_with_narrow_cache() {
  std::vector<Platform> platforms = with_decode(each_kind());
  for (Platform& platform : platforms) platform.narrow_cache = true;
  return each_kind_that([](const ForwardConfig& /*config*/) { return true; }, platforms);
}

std::vector<Platform> with_decode(std::vector<Platform> platforms) {
  for (const Platform& each : each_target()) {
    platforms.push_back({each.target, Kind::kDecode, each.name + "_" + name_of(Kind::kDecode)});
  }
  return platforms;
}

PlatformTest::Fit PlatformTest::fit(const AttentionCase& c) {
  std::vector<const ForwardInstance*> instances;
  for (const ForwardInstance& instance : attention_forward_instances()) {
    if (is_of(instance, GetParam()) && (GetParam().subject || takes_as_it_is(instance.config, c))) {
      instances.push_back(&instance);
    }
  }
  if (instances.empty()) {
    throw std::runtime_error("the build has no instance for" + print_record(c));
  }
  const auto how_far = [&](const ForwardInstance* each) { return distance(each->config, c); };
  const auto least = how_far(std::ranges::min(instances, {}, how_far));
  std::erase_if(instances, [&](const ForwardInstance* each) { return how_far(each) != least; });
  return {suited(c, instances.front()->config), instances};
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

#include "gemm/fixtures.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <tuple>

namespace kiln::test {
namespace {

template <class Case>
std::vector<Fit<Case>> fits_of(const Case& c) {
  const Target target = current_device().target;
  const auto distance = [&](const GemmInstance* instance) {
    const ProductCase& given = c.product;
    const ProductCase fitted = suited(given, instance->config);
    return std::tuple(bytes_of(fitted.a.dtype) != bytes_of(given.a.dtype),
                      bytes_of(fitted.w_dtype()) != bytes_of(given.w_dtype()),
                      given.is_mx() && fitted.w_dtype() != given.w_dtype(),
                      fitted.w.scaling != given.w.scaling, fitted.a.dtype != given.a.dtype,
                      instance->config.block_m * instance->config.block_n);
  };
  std::vector<Fit<Case>> fits;
  const auto add = [&](const std::string& kind, bool general, Pipeline pipeline) {
    std::vector<const GemmInstance*> found;
    for (const GemmInstance& instance : gemm_instances()) {
      const GemmConfig& config = instance.config;
      if (runs_on(target, config) && config.general == general && config.pipeline == pipeline &&
          !config.slim && config.mx == c.product.is_mx() && is_for(config, c)) {
        found.push_back(&instance);
      }
    }
    if (found.empty()) throw std::runtime_error("the build has no " + kind + " instance for it");
    const GemmInstance* nearest = std::ranges::min(found, {}, distance);
    fits.push_back({nearest, suited(c, nearest->config)});
  };
  add("general", true, Pipeline::kV2);
  add("specialised v2", false, Pipeline::kV2);
  const bool has_scaled_products = target == Target::kGfx950 || target == Target::kGfx1250;
  if (target == Target::kSm90a || (c.product.is_mx() && has_scaled_products))
    add("v3", false, Pipeline::kV3);
  return fits;
}

template <class Case, class Call>
void expect_run(Call& call, const Case& c, const GemmInstance* instance) {
  EXPECT_EQ(call.run(instance).failure, "")
      << replay_command(c, current_device().target, instance != nullptr ? instance->name : "");
}

template <class Case>
void expect_right_on_servers(const Case& c) {
  CallOf<Case> call(c);
  const std::vector<const GemmInstance*> servers = call.servers();
  EXPECT_TRUE(std::ranges::any_of(servers, [](const auto* one) { return one->config.general; }))
      << replay_command(c, current_device().target);
  for (const GemmInstance* instance : servers) expect_run(call, c, instance);
}

}  // namespace

std::vector<MxPair> mx_pairs() {
  std::vector<MxPair> pairs;
  for (const DataType w : kMxDataTypes) {
    pairs.insert(pairs.end(), {{DataType::kFp16, w}, {DataType::kBf16, w}});
    for (const DataType a : kMxDataTypes) {
      if (can_multiply({a, Scaling::kMx}, {w, Scaling::kMx})) pairs.push_back({a, w});
    }
  }
  return pairs;
}

ProductCase with_types(ProductCase c, MxPair pair) {
  c.a.dtype = pair.a;
  c.a.scaling = bytes_of(pair.a) == 1 ? Scaling::kMx : Scaling::kNone;
  c.w.dtype = pair.w;
  c.w.scaling = Scaling::kMx;
  return c;
}

bool is_for(const GemmConfig& config, const GemmCase& /*c*/) {
  return config.routed != Feature::kOn;
}

bool is_for(const GemmConfig& config, const MoeCase& c) {
  return config.routed != Feature::kOff &&
         config.gated != (c.stage == MoeStage::kGateUp ? Feature::kOff : Feature::kOn);
}

MoeCase suited(MoeCase c, const GemmConfig& config) {
  c.product = suited(c.product, config);
  if (config.pipeline == Pipeline::kV3) c.product.workspace = true;
  return c;
}

std::vector<Fit<GemmCase>> each_kind(const GemmCase& c) { return fits_of(c); }
std::vector<Fit<MoeCase>> each_kind(const MoeCase& c) { return fits_of(c); }

void expect_right_on(const GemmInstance& instance, const GemmCase& c) {
  GemmCall call(c);
  expect_run(call, c, &instance);
}

void expect_right_on(const GemmInstance& instance, const MoeCase& c) {
  MoeCall call(c);
  expect_run(call, c, &instance);
}

void expect_right(const GemmCase& c) { expect_right_on_servers(c); }
void expect_right(const MoeCase& c) { expect_right_on_servers(c); }

void expect_right(const LayerCase& c) {
  LayerCall call(c);
  expect_run(call, c, nullptr);
}

}  // namespace kiln::test

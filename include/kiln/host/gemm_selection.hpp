// Which instances can serve a GEMM call, and which of them is best.
#pragma once

#include <tuple>

#include "kiln/host/dispatch.hpp"
#include "kiln/host/gemm_plan.hpp"
#include "kiln/host/gemm_portable_plan.hpp"
#include "kiln/host/gemm_scaled_plan.hpp"
#include "kiln/host/gemm_slim_plan.hpp"
#include "kiln/host/gemm_specialized_memo.hpp"

namespace kiln::host {

inline bool takes_types(const GemmConfig& config, const GemmParams& params) {
  const auto takes = [](DataType own, DataType given) {
    return own == given || (own == kAny8Bit && bytes_of(given) == 1);
  };
  return config.mx == params.is_mx() && takes(config.a_dtype, params.a.dtype) &&
         takes(config.w_dtype, params.weight.format.dtype);
}

// Why the instance cannot serve the call, or null.
inline const char* refusal(const GemmConfig& config, const GemmCall& call) {
  const GemmParams& params = call.params;
  if (config.family != call.family) return "it is for another target";
  if (!takes_types(config, params)) return "it is for other data types";
  if (call.pipeline != Pipeline::kAuto && config.pipeline != call.pipeline) {
    return "another pipeline was asked for";
  }
  if (!serves(config.block_scales, has_block_scales(params))) return "its scale setting differs";
  if (!serves(config.routed, params.is_routed())) return "its routing setting differs";
  if (!serves(config.gated, params.is_gated())) return "its gate setting differs";
  if (config.general) return nullptr;
  if (params.weight.k == 0) return "it needs at least one column of A";
  if (config.slim) return slim_refusal(config, call);
  if (is_scaled(config)) return scaled_refusal(config, call);
  return config.pipeline == Pipeline::kV3 ? specialized_refusal(config, call)
                                          : portable_refusal(config, call);
}

struct GemmSelection {
  const GemmInstance* instance = nullptr;
  GemmPlan plan{};
};

inline GemmSelection planned(const GemmInstance& instance, const GemmCall& call) {
  const GemmConfig& config = instance.config;
  if (config.slim) return {&instance, slim_plan(config, call)};
  if (is_scaled(config)) return {&instance, scaled_plan(config, call)};
  return {&instance, config.pipeline == Pipeline::kV3 ? specialized_plan(config, call)
                                                      : portable_plan(config, call)};
}

// Lower is better: specialised before general, v3 before v2, then the time.
inline auto rank(const GemmSelection& selection) {
  const GemmConfig& config = selection.instance->config;
  const bool is_own = config.pipeline == Pipeline::kV3 && selection.plan.outranks_portable;
  return std::tuple(config.general, !is_own, selection.plan.nanoseconds);
}

// Its instance is null if none serves.
inline GemmSelection select(const GemmCall& call) {
  GemmSelection best;
  for (const GemmInstance& instance : call.instances) {
    if (refusal(instance.config, call) != nullptr) continue;
    const GemmSelection selection = planned(instance, call);
    if (best.instance == nullptr || rank(selection) < rank(best)) best = selection;
  }
  return best;
}

}  // namespace kiln::host

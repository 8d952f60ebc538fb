// Which calls the instances of sm_90a's own pipeline take, and how they run them.
#pragma once

#include "kiln/host/gemm_plan.hpp"

namespace kiln::host {

// Why an instance of the call's types and features cannot serve it, or null.
inline const char* specialized_refusal(const GemmConfig& /*config*/, const GemmCall& call) {
  const GemmParams& params = call.params;
  if (params.weight.layout != WeightLayout::kStripes16) return "it needs stripes of 16 rows";
  if (!has_vector_rows(params.a, params.weight.k)) {
    return "it needs A in rows of whole, aligned 16-byte vectors, in rising order";
  }
  return nullptr;
}

inline GemmPlan specialized_plan(const GemmConfig& config, const GemmCall& call) {
  constexpr UnitRates kRates{
      .flops = 6000, .loaded_bytes = 55, .memory_bytes = 22, .tile_ns = 1500, .sum_ns = 2000};
  const double tiles = likely_tiles(config, call.params);
  return with_best_split(
      config, call, call.schedule != GemmSchedule::kTilePerBlock,
      [&](const GemmPlan& plan) { return estimated_ns(config, call, plan, tiles, kRates); });
}

}  // namespace kiln::host

// Which calls AMD's scaled matrix instructions take, and how their instances run them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/gemm_plan.hpp"

namespace kiln::host {

inline bool is_scaled(const GemmConfig& config) {
  return config.pipeline == Pipeline::kV3 &&
         (config.family == Family::kGfx950 || config.family == Family::kGfx1250);
}

// How many rows of A a tile may have to span. Routes lead to any of them.
inline std::int64_t rows_in_reach(const GemmConfig& config, const GemmParams& params) {
  const RoutedRows& routed = params.routed;
  if (!params.is_routed()) return std::min(config.block_m, params.m);
  return std::int64_t{routed.tokens} * (routed.stage == MoeStage::kDown ? routed.top_k : 1);
}

// Why an instance of the call's types and features cannot serve it, or null.
inline const char* scaled_refusal(const GemmConfig& config, const GemmCall& call) {
  const GemmParams& params = call.params;
  if (params.weight.layout == WeightLayout::kStripes16Paired) {
    return "it needs the weight's bits in their plain order";
  }
  if (!has_vector_rows(params.a, params.weight.k)) return kNeedsVectorRows;
  if (params.is_gated() && params.c_columns() % 16 != 0) return "it needs gates in whole stripes";
  const std::int64_t pitch = std::max<std::int64_t>(params.a.row_stride, params.weight.k);
  const double reach = static_cast<double>(rows_in_reach(config, params)) *
                       static_cast<double>(pitch) * bits_of(config.a_dtype) / 8;
  return reach > INT32_MAX ? "it needs a tile's rows of A within 2 GB" : nullptr;
}

inline GemmPlan scaled_plan(const GemmConfig& config, const GemmCall& call) {
  // Round figures. FP4 and FP6 multiply twice as fast as FP8, unless they meet it.
  const bool is_narrow = bits_of(config.a_dtype) < 8 && bits_of(config.w_dtype) < 8;
  const UnitRates rates{.flops = is_narrow ? 12000. : 6000.,
                        .loaded_bytes = 80,
                        .memory_bytes = 25,
                        .tile_ns = 1500,
                        .sum_ns = 2500};
  const double tiles = likely_tiles(config, call.params);
  return with_best_split(
      config, call, call.schedule == GemmSchedule::kPersistent,
      [&](const GemmPlan& plan) { return estimated_ns(config, call, plan, tiles, rates); });
}

}  // namespace kiln::host

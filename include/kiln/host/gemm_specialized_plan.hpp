// Which calls the instances of sm_90a's own pipeline take, and how they run them.
#pragma once

#include "kiln/host/gemm_plan.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"

namespace kiln::host {

// Of A.
inline std::int64_t most_rows(const GemmParams& params) {
  if (params.is_routed()) return std::int64_t{params.routed.tokens} * params.routed.top_k;
  return std::int64_t{params.m} *
         (params.groups.grouping == Grouping::kMasked ? params.weight.groups : 1);
}

// Whether each part has a step, and the ring has room for the parts' sums.
inline bool can_split(const GemmConfig& config, const GemmParams& params, int parts) {
  constexpr int kMostParts = 8;  // A cluster's blocks.
  const int room = config.stages * (config.block_m + config.block_n) * 128;
  const int sums = round_up(config.block_m / 16, parts) * 16 * config.block_n * 4;
  return parts == 1 ||
         (parts <= kMostParts && parts <= tiles_over(params.weight.k, kScaleBlock) && sums <= room);
}

// Why an instance of the call's types and features cannot serve it, or null.
inline const char* specialized_refusal(const GemmConfig& config, const GemmCall& call) {
  const GemmParams& params = call.params;
  const PackedWeight& weight = params.weight;
  if (weight.layout != WeightLayout::kStripes16) return "it needs stripes of 16 rows";
  if (!has_vector_rows(params.a, weight.k) || params.a.row_stride == 0) {
    return "it needs A in rows of whole, aligned 16-byte vectors, in rising order";
  }
  if (bytes_of(params.c.dtype) != 2) return "it needs a C of 16-bit elements";
  if (!has_vector_rows(params.c, params.c_columns()) || params.c.row_stride == 0) {
    return "it needs C in rows of whole, aligned 16-byte vectors, in rising order";
  }
  // So that a tile's end, and a distance in bytes, fit 32 bits too.
  constexpr std::int64_t kLimit = 1 << 30;
  if (std::max({most_rows(params), params.a.row_stride, params.c.row_stride, std::int64_t{weight.n},
                std::int64_t{weight.k}}) >= kLimit ||
      std::int64_t{weight.n} * weight.k >= kLimit << 8 ||
      most_gemm_tiles(params, config.block_m, config.block_n, {}) >= kLimit / 8) {
    return "its sizes and strides are too large";
  }
  const bool has_blocks = has_block_scales(params);
  if (has_blocks && params.a_scales.scaling != weight.format.scaling) {
    return "it needs block scales on both A and W, or on neither";
  }
  if (params.is_gated() && params.c_columns() % (has_blocks ? 64 : 16) != 0) {
    return "it needs a multiple of 16 gates, or of 64 with block scales";
  }
  if (params.routed.only_slot >= 0) return "it needs a workspace for the routes' rows";
  if (call.split_k > 1 && call.schedule == GemmSchedule::kPersistent) {
    return "it is persistent only without split-K";
  }
  if (call.split_k > 1 && !can_split(config, params, call.split_k))
    return "it needs a smaller split_k";
  return nullptr;
}

// What is left to decide once the plan is made.
struct SpecializedLaunch {
  int sharers = 1;
  int box_rows = 1;
  int band = 8;
  int prefetched_steps = 0;
  int blocks_per_cu = 1;
  bool streams_weights = false;
};

inline int box_rows_for(const GemmConfig& config, const GemmParams& params, int sharers) {
  if (params.groups.grouping != Grouping::kNone) return std::max(config.block_m / 4, 16);
  const int rows = std::min(params.m, config.block_m);
  return sharers == 1 ? rows : round_up(ceil_div(rows, sharers), 8);
}

inline SpecializedLaunch specialized_launch(const GemmConfig& config, const GemmParams& params,
                                            const Device& /*device*/) {
  const bool shares = !params.is_routed() && config.block_m >= 128 && params.split_k <= 2 &&
                      column_tiles(params, config.block_n) % 2 == 0;
  const int sharers = shares ? 2 : 1;
  return {.sharers = sharers,
          .box_rows = box_rows_for(config, params, sharers),
          .blocks_per_cu = config.blocks_per_cu};
}

inline GemmPlan specialized_plan(const GemmConfig& config, const GemmCall& call) {
  constexpr UnitRates kRates{
      .flops = 6000, .loaded_bytes = 55, .memory_bytes = 22, .tile_ns = 1500, .sum_ns = 0};
  const double tiles = likely_tiles(config, call.params);
  const auto planned = [&](int parts) {
    GemmPlan plan{.split_k = parts,
                  .persistent = parts == 1 && call.schedule != GemmSchedule::kTilePerBlock};
    plan.nanoseconds =
        estimated_ns(config, call, {parts, 1}, tiles, kRates) + (parts > 1 ? 500 : 0);
    return plan;
  };
  GemmPlan best = planned(std::max(call.split_k, 1));
  if (call.split_k != 0 || call.schedule == GemmSchedule::kPersistent) return best;
  for (const int parts : {2, 4, 8}) {
    if (!can_split(config, call.params, parts)) break;
    if (const GemmPlan plan = planned(parts); plan.nanoseconds < best.nanoseconds) best = plan;
  }
  return best;
}

}  // namespace kiln::host

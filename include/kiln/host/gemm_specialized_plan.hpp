// Which calls the instances of sm_90a's own pipeline take, and how they run them.
#pragma once

#include "kiln/host/gemm_plan.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"

namespace kiln::host {

// Of A.
inline std::int64_t most_rows(const GemmParams& params) {
  if (params.is_routed() && !params.routed.a_is_sorted) {
    return std::int64_t{params.routed.tokens} * params.routed.top_k;
  }
  return params.c_rows();  // Sorted rows have no grouping, and so are m too.
}

// Of one column of a tile's A and W.
inline int column_bits(const GemmConfig& config) {
  return config.block_m * bits_of(config.a_dtype) + config.block_n * bits_of(config.w_dtype);
}

// The parts of a sum are cut at multiples of this.
inline int part_unit(const GemmConfig& config) { return std::max(config.block_k, kScaleBlock); }

// Whether each part has a step, and the ring has room for the parts' sums.
inline bool can_split(const GemmConfig& config, const GemmParams& params, int parts) {
  constexpr int kMostParts = 8;  // A cluster's blocks.
  const int room = config.stages * config.block_k * column_bits(config) / 8;
  const int sums = round_up(config.block_m / 16, parts) * 16 * config.block_n * 4;
  return parts == 1 || (parts <= kMostParts &&
                        parts <= tiles_over(params.weight.k, part_unit(config)) && sums <= room);
}

// Why an instance of the call's types and features cannot serve it, or null.
inline const char* specialized_refusal(const GemmConfig& config, const GemmCall& call) {
  const GemmParams& params = call.params;
  const PackedWeight& weight = params.weight;
  if (config.mx) {
    if (weight.layout != WeightLayout::kStripes16Paired) return "it needs paired stripes";
    if (weight.mx_scale_layout != MxScaleLayout::kTiles4)
      return "it needs scales in tiles of 4 blocks";
    if (params.is_gated() && params.c_columns() % 32 != 0) return "it needs a multiple of 32 gates";
  } else if (weight.layout != WeightLayout::kStripes16) {
    return "it needs stripes of 16 rows";
  }
  if (!has_vector_rows(params.a, weight.k) || params.a.row_stride == 0) return kNeedsVectorRows;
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

// Whether all tiles that want some weights will read them at about the same time, so that L2 does
// better to keep A.
inline bool streams_weights(const GemmConfig& config, const GemmParams& params) {
  const auto [groups, rows, per_tile] = likely_rows(params);
  return rows <= (groups == 1 ? 2 * config.block_m : config.block_m / 2);
}

// Two blocks load their tokens together where those would be most of L2's traffic.
inline int sharers_of(const GemmConfig& config, const GemmParams& params, int parts) {
  const bool shares = !params.is_routed() && parts <= 2 && !streams_weights(config, params) &&
                      column_tiles(params, config.block_n) % 2 == 0;
  return shares ? 2 : 1;
}

// Of A's map.
inline int box_rows_of(const GemmConfig& config, const GemmParams& params, int sharers) {
  if (params.is_routed() || params.groups.grouping != Grouping::kNone) {
    return std::max(config.block_m / 4, 16);
  }
  return std::min(params.m, config.block_m / sharers);
}

// The constants are fitted to an H100's times on some 190 shapes, each with every tile and split,
// and MX's on 137 more.
inline double specialized_ns(const GemmConfig& config, const GemmCall& call, int parts) {
  constexpr UnitRates kRates{
      .flops = 6900, .loaded_bytes = 83, .memory_bytes = 19, .tile_ns = 2700, .sum_ns = 950};
  constexpr double kSentSumNs = 0.2;
  constexpr double kDecodingWidth = 64;  // Decoding MX takes as long as a product of this width.
  const PackedWeight& weight = call.params.weight;
  const auto [groups, rows, per_tile] = likely_rows(call.params);
  const double tiles = likely_tiles(config, call.params);
  const int sharers = sharers_of(config, call.params, parts);
  const int bytes = bytes_of(config.a_dtype);
  const double w_bytes = bits_of(config.w_dtype) / 8.;
  const int unit = part_unit(config);
  const double depth = ceil_div(tiles_over(weight.k, unit), parts) * unit;
  const double tokens = std::min<double>(rows, config.block_m);

  // A product's width is a multiple of a quarter of the tile's, and of 16.
  const double step = std::max(config.block_m / 4, 16);
  const double mean_tokens = rows * groups * tiles_over(weight.n, config.block_n) / tiles;
  const double width = groups == 1 ? std::ceil(tokens / step) * step
                                   : std::min<double>(mean_tokens + step / 2, config.block_m);
  const double work = config.mx ? std::hypot(width, kDecodingWidth) : width;
  const double multiplying =
      depth * work * config.block_n * bytes / (kRates.flops * config.speed / 100);
  const double loading =
      depth * (tokens / sharers * bytes + config.block_n * w_bytes) / kRates.loaded_bytes;

  // A cluster lies within one group of some sixteen units, and large ones leave remainders.
  const int cluster = parts * sharers;
  const int eighths = cluster <= 2 ? 8 : (cluster <= 4 ? 7 : 6);
  const int units = call.device.compute_units;
  const double turns = std::ceil(tiles * parts / std::max(units * eighths / 8, 1));
  const double busiest =
      turns * (std::max(multiplying, loading) + kRates.tile_ns / config.blocks_per_cu);
  const double streaming = groups * weight.n * weight.k * w_bytes / (kRates.memory_bytes * units);
  const double summing = parts > 1 ? kRates.sum_ns + kSentSumNs * tokens * config.block_n : 0;
  // The larger of the two, and more where they are close.
  return std::sqrt(std::hypot(busiest * busiest, streaming * streaming)) + summing;
}

inline GemmPlan specialized_plan(const GemmConfig& config, const GemmCall& call) {
  const auto planned = [&](int parts) {
    return GemmPlan{.split_k = parts,
                    .persistent = parts == 1 && call.schedule != GemmSchedule::kTilePerBlock,
                    .nanoseconds = specialized_ns(config, call, parts)};
  };
  GemmPlan best = planned(std::max(call.split_k, 1));
  if (call.split_k != 0 || call.schedule == GemmSchedule::kPersistent) return best;
  const double room = call.device.compute_units * config.blocks_per_cu;
  const double tiles = likely_tiles(config, call.params);
  for (const int parts : {2, 3, 4, 5, 6, 8}) {
    if (tiles * parts > 2 * room || !can_split(config, call.params, parts)) continue;
    if (const GemmPlan plan = planned(parts); plan.nanoseconds < best.nanoseconds) best = plan;
  }
  return best;
}

}  // namespace kiln::host

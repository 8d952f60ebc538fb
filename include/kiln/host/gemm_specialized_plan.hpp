// Which calls the instances of sm_90a's own pipeline take, and how they run them.
#pragma once

#include "kiln/host/gemm_plan.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/kernel/gemm/specialized_widths.hpp"
#include "kiln/tile/mapped_matrix.hpp"

namespace kiln::host {

inline constexpr int kMostClusterBlocks = 8;

// Of A.
inline std::int64_t most_rows(const GemmParams& params) {
  if (params.gathers_rows()) {
    return std::int64_t{params.routed.tokens} * params.routed.top_k;
  }
  return params.c_rows();  // Sorted rows are never masked, and so are m too.
}

// Without any scales.
inline int ring_bytes(const GemmConfig& config) {
  const int column_bits =
      config.block_m * bits_of(config.a_dtype) + config.block_n * bits_of(config.w_dtype);
  return config.stages * config.block_k * column_bits / 8;
}

// The parts of a sum are cut at multiples of this.
inline int part_unit(const GemmConfig& config) { return std::max(config.block_k, kScaleBlock); }

// Whether each part has a step, and the ring has room for the parts' sums.
inline bool can_split(const GemmConfig& config, const GemmParams& params, int parts) {
  const int sums = round_up(config.block_m / 16, parts) * 16 * config.block_n * 4;
  return parts == 1 ||
         (parts <= kMostClusterBlocks && parts <= tiles_over(params.weight.k, part_unit(config)) &&
          sums <= ring_bytes(config));
}

// Why sm_90a's own kernels cannot read the weight, or null.
inline const char* layout_refusal(const PackedWeight& weight) {
  if (weight.format.scaling != Scaling::kMx) {
    return weight.layout == WeightLayout::kStripes16 ? nullptr : "it needs stripes of 16 rows";
  }
  if (weight.layout != WeightLayout::kStripes16Paired) return "it needs paired stripes";
  if (weight.mx_scale_layout != MxScaleLayout::kTiles4)
    return "it needs scales in tiles of 4 blocks";
  return nullptr;
}

// Why an instance of the call's types and features cannot serve it, or null.
inline const char* specialized_refusal(const GemmConfig& config, const GemmCall& call) {
  const GemmParams& params = call.params;
  const PackedWeight& weight = params.weight;
  if (const char* reason = layout_refusal(weight)) return reason;
  if (config.mx && params.is_gated() && params.c_columns() % 32 != 0) {
    return "it needs a multiple of 32 gates";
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

// Of the highest of a dense call's tiles.
inline int tile_height(const GemmConfig& config, int m, int row_tiles) {
  return EvenCut::of(m, row_tiles, width_step(config)).height(0);
}

// Whether a dense call's tiles of the same channels take each step at about the same time.
inline bool keep_pace(const GemmConfig& config, int m, int row_tiles, Sharing sharing) {
  if (row_tiles != 2) return row_tiles == 1;
  return sharing == Sharing::kWeights || 4 * m >= 7 * tile_height(config, m, row_tiles);
}

// Whether all tiles that want some weights will read them at about the same time, so that L2 does
// better to keep A.
inline bool streams_weights(const GemmConfig& config, const GemmParams& params) {
  if (params.is_dense()) {
    const auto row_tiles = static_cast<int>(most_row_tiles(params, config.block_m));
    return keep_pace(config, params.m, row_tiles, params.sharing);
  }
  return params.sharing != Sharing::kWeights &&
         likely_rows(params).per_group <= config.block_m / 2.;
}

// Tokens must come by the copy engine. Weights need two slabs, and even tiles in pairs.
inline bool can_share(const GemmConfig& config, const GemmParams& params, Sharing sharing) {
  if (sharing == Sharing::kTokens) return !params.gathers_rows();
  return sharing == Sharing::kNothing ||
         (!config.mx && config.block_n >= 128 && config.block_m > width_step(config) &&
          RowUnits::of(params, config.block_m).rows == 0);
}

// Of A's map.
inline int box_rows_of(const GemmConfig& config, const GemmParams& params) {
  if (!params.is_dense()) return std::max(config.block_m / 4, 16);
  const auto tiles = static_cast<int>(most_row_tiles(params, config.block_m));
  const int height = tile_height(config, params.m, tiles);
  return params.sharing == Sharing::kTokens ? round_up(height / 2, MappedMatrix::kSwizzleRows)
                                            : std::min(params.m, height);
}

// Of a call that has rows. With more tiles than steps, the last tiles have none.
inline EndBox end_box_of(const GemmConfig& config, const GemmParams& params) {
  if (!params.is_dense()) return {};
  const int step = width_step(config);
  const auto tiles = static_cast<int>(most_row_tiles(params, config.block_m));
  const int last = std::min(tiles, tiles_over(params.m, step)) - 1;
  const RowTile tile = EvenCut::of(params.m, tiles, step).tile({0, params.m, 0}, last);
  const int rows = tile.count % box_rows_of(config, params);
  return rows == 0 ? EndBox{} : EndBox{params.m - rows, rows};
}

// A band of tiles should hold few groups, so that L2 has to keep few weights.
inline GemmOrder order_of(const GemmParams& params) {
  const bool has_low_bands = !params.is_dense() || params.sharing == Sharing::kWeights;
  return {.band = has_low_bands ? 4 : 8, .span = params.sharing == Sharing::kTokens ? 2 : 1};
}

}  // namespace kiln::host

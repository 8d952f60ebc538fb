// How a call is cut into tiles.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/device.hpp"
#include "kiln/kernel/attention/head_bundle.hpp"
#include "kiln/kernel/attention/params.hpp"
#include "kiln/kernel/attention/tile_order.hpp"

namespace kiln::host {

// Each part of a split counts.
inline int row_blocks(const ForwardParams& params, const ForwardConfig& config) {
  return ceil_div(params.queries.max_length, config.block_m) * parts_of(params);
}

// In group mode, an upper bound.
inline std::int64_t tile_count(const ForwardParams& params, const ForwardConfig& config) {
  return std::int64_t{params.batch} * params.num_heads_q * row_blocks(params, config);
}

// The tiles of each sequence. Those of a head all read one source: in forward, its K and V.
struct HeadGrid {
  int sequences;
  int heads;
  int row_blocks;
  int heads_per_source;
  std::int64_t source_rows;  // As rows_in_use() gives them.

  std::int64_t tiles() const { return std::int64_t{sequences} * heads * row_blocks; }
};

// Under a window, only that much of a source is in use at a time.
inline std::int64_t rows_in_use(const ForwardParams& params, int rows, int tile_rows) {
  return std::clamp<std::int64_t>(
      rows, 1, std::int64_t{params.window_left} + params.window_right + tile_rows);
}

inline HeadGrid grid_of(const ForwardParams& params, const ForwardConfig& config) {
  return {params.batch, params.num_heads_q, row_blocks(params, config), params.heads_per_kv,
          rows_in_use(params, params.likely_keys, config.block_m)};
}

constexpr bool is_warp_specialized(const ForwardConfig& config) {
  return config.family == Family::kSm90 && config.pipeline == Pipeline::kV3;
}

// Only Hopper's pipeline has tiles of several heads.
inline HeadBundle bundle_of(const ForwardParams& params, const ForwardConfig& config) {
  return {Divisor(is_warp_specialized(config) ? params.heads_per_kv : 1)};
}

// A grid with bundles in the place of heads.
inline HeadGrid bundled_grid(const ForwardParams& params, const ForwardConfig& config,
                             const HeadBundle& bundle) {
  HeadGrid grid = grid_of(params, config);
  if (bundle.heads.value() == 1) return grid;
  grid.heads /= bundle.heads.value();
  grid.heads_per_source /= bundle.heads.value();
  grid.row_blocks = bundle.tiles(params.queries.max_length, config.block_m) * parts_of(params);
  return grid;
}

inline TileOrder tile_order(const ForwardParams& params, const HeadGrid& grid,
                            const Device& device) {
  // Without a mask a head's tiles are alike, and do best side by side.
  std::int64_t sources = 1;
  if (params.masked) {
    const std::int64_t source_bytes =
        grid.source_rows * (params.head_dim_qk + params.head_dim_v) * 2;
    sources = std::max<std::int64_t>(device.l2_bytes / 3 / source_bytes, 1);
  }
  const std::int64_t heads = std::int64_t{grid.sequences} * grid.heads;
  // A few heads more do not deserve a section of their own.
  if (4 * heads <= 5 * sources * grid.heads_per_source) sources = heads;
  return {
      .heads = static_cast<unsigned>(heads),
      .row_blocks = static_cast<unsigned>(grid.row_blocks),
      .heads_per_section = static_cast<unsigned>(std::min(sources * grid.heads_per_source, heads)),
      .paired_heads = 0};
}

inline ChipletOrder chiplet_order(const ForwardParams& params, const HeadGrid& grid,
                                  const Device& device) {
  const unsigned chiplets = chiplets_of(device.target);
  const TileOrder whole = tile_order(params, grid, device);
  ChipletOrder order{chiplets, static_cast<unsigned>(grid.heads_per_source), whole, whole};
  order.dealt.heads = chiplets > 1 ? whole.heads / chiplets : 0;
  order.left_over.heads -= chiplets * order.dealt.heads;
  // Sequences of unknown lengths balance only if each of them is spread over all chiplets.
  const bool ragged = is_ragged(params.queries) || is_ragged(params.keys);
  const unsigned longest_run = ragged ? grid.heads / chiplets : order.dealt.heads;
  order.heads_per_run = std::max(std::min(order.heads_per_run, longest_run), 1U);
  while (grid.heads_per_source % order.heads_per_run != 0 ||
         order.dealt.heads % order.heads_per_run != 0) {
    --order.heads_per_run;
  }
  return order;
}

inline TileOrder tile_order(const ForwardParams& params, const ForwardConfig& config,
                            const Device& device) {
  return tile_order(params, grid_of(params, config), device);
}

inline ChipletOrder chiplet_order(const ForwardParams& params, const ForwardConfig& config,
                                  const Device& device) {
  return chiplet_order(params, grid_of(params, config), device);
}

// Whether a head's longest tile is likely to take at least twice as long as its shortest.
inline bool has_sloping_tiles(const ForwardParams& params) {
  const int queries = params.queries.max_length;
  return params.masked && params.window_left + params.window_right >= queries / 4 &&
         (params.top_left || params.likely_keys <= 2 * queries);
}

// Whether all tiles are likely to take about equally long.
inline bool has_like_tiles(const ForwardParams& params) {
  return !has_sloping_tiles(params) &&
         (params.batch == 1 || !(is_ragged(params.queries) || is_ragged(params.keys)));
}

}  // namespace kiln::host

// How a forward call is cut into tiles.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/device.hpp"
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

inline TileOrder tile_order(const ForwardParams& params, const ForwardConfig& config,
                            const Device& device) {
  // Without a mask a head's tiles are alike, and do best side by side.
  std::int64_t kv_heads = 1;
  if (params.masked) {
    // Under a window, only that much of a head is in use at a time.
    const std::int64_t window =
        std::int64_t{params.window_left} + params.window_right + config.block_m;
    const std::int64_t keys = std::clamp<std::int64_t>(params.likely_keys, 1, window);
    const std::int64_t head_bytes = keys * (params.head_dim_qk + params.head_dim_v) * 2;
    kv_heads = std::max<std::int64_t>(device.l2_bytes / 3 / head_bytes, 1);
  }
  const std::int64_t heads = std::int64_t{params.batch} * params.num_heads_q;
  return {
      .heads = static_cast<unsigned>(heads),
      .row_blocks = static_cast<unsigned>(row_blocks(params, config)),
      .heads_per_section = static_cast<unsigned>(std::min(kv_heads * params.heads_per_kv, heads)),
      .paired_heads = 0};
}

inline ChipletOrder chiplet_order(const ForwardParams& params, const ForwardConfig& config,
                                  const Device& device) {
  const unsigned chiplets = chiplets_of(device.target);
  const TileOrder whole = tile_order(params, config, device);
  ChipletOrder order{chiplets, static_cast<unsigned>(params.heads_per_kv), whole, whole};
  order.dealt.heads = chiplets > 1 ? whole.heads / chiplets : 0;
  order.left_over.heads -= chiplets * order.dealt.heads;
  // Sequences of unknown lengths balance only if each of them is spread over all chiplets.
  const bool ragged = is_ragged(params.queries) || is_ragged(params.keys);
  const unsigned longest_run = ragged ? params.num_heads_q / chiplets : order.dealt.heads;
  order.heads_per_run = std::max(std::min(order.heads_per_run, longest_run), 1U);
  while (params.heads_per_kv % order.heads_per_run != 0 ||
         order.dealt.heads % order.heads_per_run != 0) {
    --order.heads_per_run;
  }
  return order;
}

// Whether a head's longest tile is likely to take at least twice as long as its shortest.
inline bool has_sloping_tiles(const ForwardParams& params) {
  const int queries = params.queries.max_length;
  return params.masked && params.window_left + params.window_right >= queries / 4 &&
         (params.top_left || params.likely_keys <= 2 * queries);
}

}  // namespace kiln::host

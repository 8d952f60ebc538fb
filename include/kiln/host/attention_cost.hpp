// How long a forward call would take on an instance, for choosing among the tiles of a bucket.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kiln/attention_instances.hpp"
#include "kiln/host/device.hpp"
#include "kiln/host/last_round_plan.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/params.hpp"

namespace kiln::host {

// On sm_90a's v3, to begin and end a tile takes as long as so many keys, however wide its blocks
// are. Four groups hide more of it. The counts are fitted to races on an H200.
inline double keys_per_tile(const ForwardConfig& config) {
  if (!is_warp_specialized(config)) return 0;
  return config.block_m < 4 * HeadBundle::kStripRows ? 160 : 128;
}

// The mean number of blocks that a tile visits under a mask, if it spans so many queries.
inline double masked_blocks(const ForwardConfig& config, const ForwardParams& params, double span,
                            double keys) {
  const double window = 1.0 + params.window_left + params.window_right;
  const double queries = params.queries.max_length;
  const double visible = std::min(window, keys - std::min(queries, keys) / 2);
  // Half of an edge is hidden. On sm_90a a group passes over the blocks that it cannot see.
  const double edge = is_warp_specialized(config) ? std::min<double>(span, config.block_n) : span;
  const double hidden = (window < keys ? 2 : 1) * edge / 2;
  const double ragged_edge = std::fmod(span, config.block_n) == 0 ? 0 : 0.5;
  return (visible + hidden) / config.block_n + ragged_edge;
}

// In arbitrary units. It weighs a tile's rate against the padding and the idle compute units that
// its size brings.
inline double estimated_time(const ForwardConfig& config, const ForwardParams& params,
                             const Device& device) {
  // Tiles of another shape would add in another order.
  if (params.batch_invariant) return 1.0 / config.speed;
  const HeadBundle bundle = bundle_of(params, config);
  const double keys = static_cast<double>(params.likely_keys) / parts_of(params);
  const std::int64_t tiles = bundled_grid(params, config, bundle).tiles();
  const double rounds = static_cast<double>(tiles) / (device.compute_units * config.blocks_per_cu);

  const double per_tile = keys_per_tile(config) / config.block_n;
  double longest = std::ceil(keys / config.block_n);
  double blocks = std::ceil(rounds) * (longest + per_tile);
  if (params.masked) {
    // Tiles are uneven, and pack well.
    const double span = bundle.mean_span(config.block_m);
    const double reach = span + 1 + params.window_left + params.window_right;
    longest = std::min(longest, std::ceil(reach / config.block_n));
    const double mean = std::min(masked_blocks(config, params, span, keys), longest);
    blocks = std::max(longest + per_tile, rounds * (mean + per_tile));
  }
  if (const LastRoundPlan last = plan_last_round(params, config, tiles, device);
      last.round.tiles > 0) {
    blocks = std::min(blocks, (std::floor(rounds) + last.share) * (longest + per_tile));
  }
  return blocks * config.block_n * config.block_m * config.blocks_per_cu / config.speed;
}

}  // namespace kiln::host

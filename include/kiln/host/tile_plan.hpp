// How a forward call is cut into tiles.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/device.hpp"
#include "kiln/kernel/attention/scheduler.hpp"

namespace kiln::host {

inline int row_blocks(const ForwardParams& params, const ForwardConfig& config) {
  return ceil_div(params.queries.max_length, config.block_m * config.cluster);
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
    const std::int64_t keys = params.keys.max_length == kUnknownLength ? params.queries.max_length
                                                                       : params.keys.max_length;
    const std::int64_t head_bytes =
        std::max<std::int64_t>(keys, 1) * (params.head_dim_qk + params.head_dim_v) * 2;
    kv_heads = std::max<std::int64_t>(device.l2_bytes / 3 / head_bytes, 1);
  }
  const std::int64_t sequences = params.queries.starts != nullptr ? 1 : params.batch;
  const std::int64_t heads =
      std::min(kv_heads * params.heads_per_kv, sequences * params.num_heads_q);
  return {.row_blocks = static_cast<unsigned>(row_blocks(params, config)),
          .heads_per_section = static_cast<unsigned>(heads)};
}

}  // namespace kiln::host

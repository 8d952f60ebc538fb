// The order of the work in the warp-specialised backward pipeline.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/backward_parts.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/scheduler.hpp"

namespace kiln::host {

inline Schedule backward_schedule(const BackwardParams& call, int block_n, const Device& device) {
  const ForwardParams& forward = call.forward;
  const unsigned heads =
      forward.batch * (forward.num_heads_q / call.heads_per_gradient) * call.query_parts.count;
  const int key_blocks = ceil_div(forward.likely_keys, block_n);
  const auto heads_of = [&](int rounds) {
    return std::min<unsigned>(ceil_div(rounds * device.compute_units, std::max(key_blocks, 1)),
                              heads);
  };
  // A head's key blocks share its queries and sums in L2, and so do best side by side. Where each
  // waits for the one before, they must start further apart.
  unsigned section = 1;
  if (call.deterministic && call.own_sums) {
    // Long causal heads wait the most. Blocks of 64 keys need L2 too much to be spread further.
    const bool is_long = has_sloping_tiles(forward) && key_blocks >= 32 && block_n > 64 &&
                         call.heads_per_gradient == 1;
    section = heads_of(is_long ? 6 : 1 + static_cast<int>(forward.masked));
  }
  // The last heads' short blocks even out their long ones. But blocks that start so far apart find
  // nothing of a large group of heads in L2, so there are fewer of those.
  const bool is_large =
      !call.deterministic && is_large_group(forward, call.heads_per_gradient, block_n, device);
  return {
      .order = {.heads = heads,
                .row_blocks = static_cast<unsigned>(key_blocks),
                .heads_per_section = section,
                .paired_heads = 0,
                .final_heads = forward.masked && call.own_sums ? heads_of(is_large ? 1 : 2) : 0},
      .in_pairs = !call.own_sums && has_sloping_tiles(forward),
      .counts_first_round = call.deterministic};
}

// A single round of causal blocks lasts as long as its longest. In the order of arrival that one
// would come last to every tile of dQ, and so would have to finish them all.
inline bool is_faster_in_order(const BackwardParams& params, const BackwardConfig& main,
                               const Device& device) {
  return main.deterministic == Feature::kDynamic && params.own_sums &&
         has_sloping_tiles(params.forward) &&
         main_blocks(params.forward, params.heads_per_gradient, main.block_n) <=
             device.compute_units;
}

// Staggered key blocks keep all of a head's queries and sums in use at once, which L2 must then
// hold for every running head. Under a mask, long sequences lose more by that than they gain.
inline bool staggers(const BackwardParams& call, int block_n, const Device& device) {
  constexpr int kLongQueries = 3000;
  const ForwardParams& forward = call.forward;
  if (call.deterministic || !call.own_sums) return false;
  if (forward.masked && forward.queries.max_length > kLongQueries) return false;
  const double heads = std::min(static_cast<double>(forward.batch) * forward.num_heads_q,
                                1.0 * call.heads_per_gradient * device.compute_units /
                                    ceil_div(std::max(forward.likely_keys, 1), block_n));
  const std::int64_t head_bytes =
      bytes_in_l2(forward.queries.max_length, forward.head_dim_qk, forward.head_dim_v);
  return heads * static_cast<double>(head_bytes) <= static_cast<double>(device.l2_bytes) / 2;
}

}  // namespace kiln::host

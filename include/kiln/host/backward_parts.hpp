// A block of keys sums dK and dV over its whole group of query heads. Where that leaves too few
// blocks to fill the device, or too many queries for L2, the group is cut into parts, which a last
// kernel adds up. If single heads are still too few, v3 cuts their queries too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "kiln/attention_backward.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/backward_params.hpp"

namespace kiln::host {

// A head's Q, dO and sums of dQ, which all its blocks of keys go through.
inline std::int64_t bytes_in_l2(std::int64_t queries, int head_dim_qk, int head_dim_v) {
  return queries *
         (6 * std::clamp(head_dim_qk, 0, kMaxHeadDim) + 2 * std::clamp(head_dim_v, 0, kMaxHeadDim));
}

// Whether blocks of keys that start at different times find nothing of so many heads in L2.
inline bool is_large_group(const ForwardParams& forward, int heads, int block_n,
                           const Device& device) {
  const std::int64_t queries = rows_in_use(forward, forward.queries.max_length, block_n);
  return heads > 1 && heads * bytes_in_l2(queries, forward.head_dim_qk, forward.head_dim_v) >
                          device.l2_bytes / 16;
}

// The arguments need not be valid. Upstream's calls have no workspace, and a batch's size must not
// change the order of a sum.
inline bool may_have_parts(const AttentionBackwardArgs& args, std::int64_t keys) {
  const AttentionArgs& forward = args.forward;
  return args.dq_accumulator.sums.data == nullptr && !args.gradients_per_query_head &&
         !forward.batch_invariant && bytes_of(forward.dtype) == 2 && forward.num_heads_kv >= 1 &&
         keys >= 1 && keys <= kMaxLength;
}

inline constexpr int kLikelyBlockKeys = 128;

// What the workspace has room for. Its size cannot depend on the device, so this aims at a few
// rounds of blocks on any.
inline int most_head_parts(const AttentionBackwardArgs& args, std::int64_t keys) {
  constexpr int kEnoughBlocks = 512;
  constexpr std::int64_t kSmallBytes = 16 << 20;
  const AttentionArgs& forward = args.forward;
  if (!may_have_parts(args, keys)) return 1;
  const std::int64_t blocks = ceil_div<std::int64_t>(keys, kLikelyBlockKeys) * forward.num_heads_kv;
  const int group = forward.num_heads_q / forward.num_heads_kv;
  const std::int64_t head_bytes =
      bytes_in_l2(forward.queries.max_length, forward.head_dim_qk, forward.head_dim_v);
  // With many more keys than queries, the parts would dwarf the rest of the workspace.
  const bool may_grow = forward.keys.max_length / 2 <= forward.queries.max_length;
  const auto is_enough = [&](int parts) {
    return blocks >= ceil_div(kEnoughBlocks, parts) &&
           (!may_grow || head_bytes <= kSmallBytes / (group / parts));
  };
  int most = 1;
  for (int parts = 2; parts <= std::min(group, kEnoughBlocks) && !is_enough(most); ++parts) {
    if (group % parts == 0) most = parts;
  }
  return most;
}

// Likewise, of each head's queries. They take no more room than dQ's sums, so they are only for
// calls with several times as many queries as keys. Both counts are of the whole batch.
inline int most_query_parts(const AttentionBackwardArgs& args, std::int64_t queries,
                            std::int64_t keys) {
  constexpr int kMostBlocks = 400;
  constexpr int kLeastQueries = 256;  // Of a part.
  constexpr int kMostParts = 32;
  const AttentionArgs& forward = args.forward;
  if (!may_have_parts(args, keys) ||
      std::min({forward.num_heads_q, forward.head_dim_qk, forward.head_dim_v}) < 1) {
    return 1;
  }
  const double blocks = 1.0 * ceil_div<std::int64_t>(keys, kLikelyBlockKeys) * forward.num_heads_q;
  const double like_sums =
      1.0 * queries * forward.head_dim_qk / keys / (1.0 * forward.head_dim_qk + forward.head_dim_v);
  const double most =
      std::min({kMostBlocks / blocks, like_sums, 1.0 * forward.queries.max_length / kLeastQueries});
  return static_cast<int>(std::clamp<double>(most, 1, kMostParts));
}

// Each such instance holds a second kernel, so they are only those that cross-attention needs most.
constexpr bool cuts_queries(const BackwardConfig& main) {
  return main.pipeline == Pipeline::kV3 && main.head_dim_qk <= 128 && main.dropout == Feature::kOff;
}

inline std::int64_t main_blocks(const ForwardParams& forward, int heads_per_block, int block_n) {
  return std::int64_t{forward.batch} * (forward.num_heads_q / heads_per_block) *
         ceil_div(forward.likely_keys, block_n);
}

// Where the queries are cut, each head of the group is on its own, and of_group stays 1.
struct PartCounts {
  int of_group = 1;
  int of_queries = 1;

  bool operator==(const PartCounts&) const = default;
};

// Of the main kernel and the sum of the parts, in steps of the main loop.
inline double time_in_parts(const BackwardParams& params, const BackwardConfig& main,
                            const Device& device, PartCounts parts) {
  constexpr double kBlockTime = 2;        // To start a block and to write its gradients.
  constexpr double kSumTime = 2;          // To start the last kernel, and for each round of blocks.
  constexpr double kQueryPartTime = 0.1;  // The last kernel reads a row's parts one by one.
  constexpr double kFloatRows = 450;      // A block's floats cost as much as so many queries.
  constexpr double kL2MissCost = 1.08;
  constexpr double kLoneBlockCost = 1.75;  // In v3 the longest blocks go first, and share nothing.
  const ForwardParams& forward = params.forward;
  const bool in_floats = parts.of_queries > 1;
  const int heads = in_floats ? 1 : params.heads_per_gradient / parts.of_group;
  const std::int64_t blocks = main_blocks(forward, heads, main.block_n) * parts.of_queries;
  const std::int64_t slots = std::int64_t{device.compute_units} * main.blocks_per_cu;
  const double rounds = static_cast<double>(blocks) / static_cast<double>(slots);

  const int queries = ceil_div(forward.queries.max_length, parts.of_queries);
  const int seen = std::min(
      queries, std::min(forward.window_left + forward.window_right, kMaxLength) + main.block_n);
  const double longest = static_cast<double>(ceil_div(seen, main.block_m)) * heads + kBlockTime;
  const bool is_lone =
      main.pipeline == Pipeline::kV3 && is_large_group(forward, heads, main.block_n, device);
  const double main_time =
      has_sloping_tiles(forward) || is_ragged(forward.keys)
          ? std::max(longest * (is_lone ? kLoneBlockCost : 1), rounds * (longest + kBlockTime) / 2)
          : longest * static_cast<double>(ceil_div(blocks, slots));
  const bool spills =
      heads * bytes_in_l2(seen, forward.head_dim_qk, forward.head_dim_v) > device.l2_bytes / 3;

  double sum_time = parts.of_group > 1 ? kSumTime * (1 + rounds) : 0;
  if (in_floats) {
    sum_time = kSumTime + rounds * kFloatRows / main.block_m +
               kQueryPartTime * params.heads_per_gradient * parts.of_queries;
  }
  return main_time * (spills ? kL2MissCost : 1) + sum_time;
}

// Those that end the call soonest, of all that the workspace has room for.
inline PartCounts best_parts(const BackwardParams& params, const BackwardConfig& main,
                             const Device& device) {
  PartCounts best;
  if (!params.vector_gradients) return best;
  double least = time_in_parts(params, main, device, best);
  const auto consider = [&](PartCounts parts) {
    const double time = time_in_parts(params, main, device, parts);
    if (time < least) std::tie(best, least) = std::pair(parts, time);
  };
  for (int parts = 2; parts <= params.head_parts.count; ++parts) {
    if (params.heads_per_gradient % parts == 0) consider({.of_group = parts});
  }
  for (int parts = 2; parts <= params.query_parts.count && cuts_queries(main); ++parts) {
    consider({.of_queries = parts});
  }
  return best;
}

// The call as the main kernel is to see it.
inline BackwardParams with_parts_as_heads(BackwardParams params) {
  if (params.query_parts.count > 1) params.heads_per_gradient = 1;
  if (params.head_parts.count == 1) return params;
  params.dk = params.head_parts.dk;
  params.dv = params.head_parts.dv;
  params.heads_per_gradient /= params.head_parts.count;
  return params;
}

}  // namespace kiln::host

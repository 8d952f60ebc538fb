// Which of a decode instance's calls go to its slim kernel, and how that cuts them up.
#pragma once

#include <cstdint>

#include "kiln/host/decode_plan.hpp"

namespace kiln::host {

constexpr bool has_slim_kernel(const ForwardConfig& config) {
  return config.family == Family::kSm90 &&
         (bytes_of(config.kv_dtype) == 2 || config.kv_dtype == DataType::kE4m3) &&
         config.head_dim_qk <= 128;
}

// The kernel follows a guess at the lengths and the table, so the call must state the pool's sizes.
inline bool has_slim_cache(const ForwardParams& call) {
  const CacheMap& cache = call.cache;
  const auto is_near = [](std::int64_t stride) { return stride >= 0 && stride < 1 << 24; };
  const bool indexed = cache.paged() || cache.slots != nullptr;
  const bool countable = most_keys(call.queries, call.keys, cache) <= kSlimKeys
                                                                          << 24;  // In a float.
  return countable && has_vector_cache(call) && is_near(call.k.row_stride) &&
         is_near(call.v.row_stride) && cache.first_keys == nullptr &&
         cache.page_size % kSlimKeys == 0 && (!indexed || cache.entries != kUnknownLength) &&
         (!cache.paged() || cache.table_width != kUnknownLength);
}

// The two kernels round differently, so a batch-invariant call stays with the other.
inline bool is_slim(const ForwardParams& call) {
  const int queries = call.queries.max_length;
  const bool alike = !is_ragged(call.queries) && queries > call.skip_up_to &&
                     queries <= call.skip_over && call.keys.starts == nullptr &&
                     call.keys.cumulative_lengths == nullptr;
  const bool plain = call.soft_cap.cap == 0 && call.bias.data == nullptr &&
                     call.alibi.slopes == nullptr && call.sink_tokens == 0 &&
                     is_ordinary_scale(call.scale);
  return std::int64_t{queries} * call.heads_per_kv <= kSlimRows && alike && plain &&
         has_vector_queries(call) && has_slim_cache(call) && !call.batch_invariant;
}

// Half of the compute units keep memory busy, and leave the others to the next launch's first
// steps.
inline int slim_peer_bits(std::int64_t heads, int keys, const Device& device) {
  constexpr int kMostPeerBits = 3;  // Larger clusters do not fit every part of a chip.
  int bits = 0;
  while (bits < kMostPeerBits && 20 * (heads << bits) < 9 * device.compute_units &&
         keys >> bits >= 8 * kSlimKeys) {
    ++bits;
  }
  return bits;
}

inline DecodePlan plan_slim_decode(const ForwardParams& call, const Device& device) {
  DecodePlan plan{.params = uncut_params(call, kSlimRows, 1)};
  DecodeParams& params = plan.params;
  params.early_blocks = device.compute_units * kSlimBlocksPerCu;
  if (call.num_splits != 0) return plan;

  const std::int64_t heads = std::int64_t{call.batch} * params.kv_heads.value();
  const int keys = most_keys(call.queries, call.keys, call.cache);
  const int peer_bits = slim_peer_bits(heads, keys, device);
  const bool needs_no_merge = pays_to_skip_merge(call, peer_bits, 1 << 20, device);
  // A block has half as many bytes of an 8-bit cache in flight.
  const int per_cu = bytes_of(call.kv_dtype) == 2 && heads <= 2 * device.compute_units ? 1 : 2;
  if (!needs_no_merge) choose_cuts(params, device.compute_units * per_cu);
  if (!is_split(params.call)) {
    params.peer_bits = peer_bits;
    params.shares = Divisor(1 << peer_bits);
  }
  // Blocks that start early crowd onto the first units to come free. A grid that about fills the
  // chip once must not, unless it is over too soon for that to matter.
  const std::int64_t blocks = blocks_of(params);
  if (params.peer_bits == 0 && keys >= 512 && 4 * blocks > 3 * device.compute_units &&
      blocks <= 2 * device.compute_units) {
    plan.most_per_cu = blocks <= device.compute_units ? 1 : 2;
  }
  if (!watches_all_lengths(params)) params.early_blocks = 0;
  return plan;
}

}  // namespace kiln::host

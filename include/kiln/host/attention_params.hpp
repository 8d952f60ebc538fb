// Turns a valid forward call into the kernels' parameters.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kiln/host/attention_validation.hpp"
#include "kiln/kernel/attention/params.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln::host {

// A stride that no element uses may hold anything, and must not cost the call its fast path.
template <class T>
TensorView<T> normalized(TensorView<T> tensor, const AttentionArgs& args, const Sequences& rows,
                         int heads, int columns) {
  const bool packed = is_group_mode(args);
  if (packed || args.batch == 1) tensor.batch_stride = 0;
  if (heads == 1) tensor.head_stride = 0;
  if (!packed && rows.max_length <= 1) tensor.row_stride = round_up(columns, kVectorElements);
  return tensor;
}

// The same for K or V, whose entries and rows a cache may count in its own way.
inline TensorView<const void> normalized_keys(const TensorView<const void>& tensor,
                                              const AttentionArgs& args, int columns) {
  auto result = normalized(tensor, args, args.keys, args.num_heads_kv, columns);
  const bool paged = args.cache.block_table != nullptr;
  if (paged || args.cache.slots != nullptr) result.batch_stride = tensor.batch_stride;
  if (paged) {
    result.row_stride =
        args.cache.page_size > 1 ? tensor.row_stride : round_up(columns, kVectorElements);
  }
  return result;
}

// As GlobalTile::vectors, for every sequence and head.
template <class T>
bool has_vector_rows(const TensorView<T>& tensor, int columns) {
  const std::int64_t steps = tensor.batch_stride | tensor.head_stride | tensor.row_stride | columns;
  return is_aligned(tensor.data, sizeof(Vector)) && steps % kVectorElements == 0 &&
         columns <= tensor.row_stride && tensor.row_stride < kMaxVectorStride;
}

inline bool has_vector_bias(const AttentionArgs& args) {
  const TensorView<const void>& bias = args.bias;
  const std::int64_t steps =
      (is_group_mode(args) ? 0 : bias.batch_stride) | bias.head_stride | bias.row_stride;
  return is_aligned(bias.data, std::uintptr_t{4} * bias_bytes(args)) && steps % 4 == 0;
}

// Packed keys need no bound, unless it guards a tensor with a column for each key. So one that is
// too small drops no keys.
inline Sequences without_needless_bound(const AttentionArgs& args) {
  Sequences keys = args.keys;
  const bool guards = args.bias.data != nullptr || args.dropout.random_bytes.data != nullptr;
  const bool exist = args.k.data != nullptr && args.v.data != nullptr;
  if (is_group_mode(args) && is_ragged(keys) && exist && !guards) keys.max_length = kUnknownLength;
  return keys;
}

inline int likely_keys(const AttentionArgs& args, const CacheMap& cache) {
  const int most = std::min(args.keys.max_length, cache.table_rows);
  return most == kUnknownLength ? args.queries.max_length : most;
}

inline PartialStates partials_of(const AttentionArgs& args) {
  if (splits_into_workspace(args)) return WorkspacePartials(args).in(args.workspace);
  PartialStates partials = args.partials;
  partials.o = normalized(partials.o, args, args.queries, args.num_heads_q, args.head_dim_v);
  if (is_group_mode(args)) partials.lse.batch_stride = 0;
  if (args.num_splits == 1) partials.o_split_stride = 0;
  return partials;
}

inline ForwardParams make_params(const AttentionArgs& args) {
  const auto bound = [](int keys) { return keys < 0 ? kMaxLength : std::min(keys, kMaxLength); };
  const auto q = normalized(args.q, args, args.queries, args.num_heads_q, args.head_dim_qk);
  const auto k = normalized_keys(args.k, args, args.head_dim_qk);
  const bool v_in_rows = args.v_layout == Layout::kRowMajor;
  auto v = normalized_keys(args.v, args, args.head_dim_v);
  if (!v_in_rows) v.row_stride = 1;
  const bool vector_qk =
      has_vector_rows(q, args.head_dim_qk) && has_vector_rows(k, args.head_dim_qk);
  const auto o = normalized(args.o, args, args.queries, args.num_heads_q, args.head_dim_v);
  const double exact_scale = args.scale ? *args.scale : 1 / std::sqrt(args.head_dim_qk);
  const auto scale = static_cast<float>(exact_scale);
  const float cap_reciprocal = args.soft_cap.cap == 0 ? 0 : 1 / args.soft_cap.cap;
  const CacheMap cache = make_cache_map(args.cache);
  const PartialStates partials = partials_of(args);
  return {
      .q = q,
      .k = k,
      .v = v,
      .o = o,
      .lse = args.lse,
      .queries = args.queries,
      .keys = without_needless_bound(args),
      .likely_keys = likely_keys(args, cache),
      .batch = args.batch,
      .num_heads_q = args.num_heads_q,
      .heads_per_kv = args.num_heads_q / args.num_heads_kv,
      .head_dim_qk = args.head_dim_qk,
      .head_dim_v = args.head_dim_v,
      .scale = scale,
      .scale_rest = static_cast<float>(exact_scale - scale),
      .window_left = bound(args.mask.left),
      .window_right = bound(args.mask.right),
      .sink_tokens = args.mask.left < 0 ? 0 : bound(args.mask.sink_tokens),
      .top_left = args.mask.alignment == Mask::Alignment::kTopLeft,
      .masked = args.mask.bounded(),
      .vector_inputs = vector_qk && v_in_rows && has_vector_rows(v, args.head_dim_v),
      .vector_qk = vector_qk,
      .vector_output = has_vector_rows(o, args.head_dim_v),
      .tile_counter = is_uneven(args) ? static_cast<std::uint32_t*>(args.workspace.data) : nullptr,
      .out_dtype = out_dtype(args),
      .q_descale = args.q_descale,
      .k_descale = args.k_descale,
      .v_descale = args.v_descale,
      .out_scale = args.out_scale,
      .v_layout = args.v_layout,
      .v_column_stride = v_in_rows ? 1 : args.v.row_stride,
      .soft_cap = args.soft_cap,
      .cap_reciprocal = cap_reciprocal,
      .capping = ScaledTanh::of(scale * cap_reciprocal, args.soft_cap.cap * kLog2E),
      .bias = args.bias,
      .vector_bias = has_vector_bias(args),
      .alibi = args.alibi,
      .sink_logits = args.sink_logits,
      .dropout = args.dropout,
      .skip_up_to = args.skip_up_to,
      .cache = cache,
      .kv_dtype = kv_dtype(args),
      .latent = is_latent(args),
      .num_splits = args.num_splits,
      .partials = partials,
      .packed_partials = is_group_mode(args) && !splits_into_workspace(args),
      .vector_partials = has_vector_rows(partials.o, args.head_dim_v) &&
                         partials.o_split_stride % kVectorElements == 0,
      .batch_invariant = args.batch_invariant,
      .workspace = args.workspace,
  };
}

}  // namespace kiln::host

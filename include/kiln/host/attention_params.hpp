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
  if (is_group_mode(args) && exist && !guards) keys.max_length = kUnknownLength;
  return keys;
}

inline ForwardParams make_params(const AttentionArgs& args) {
  const auto bound = [](int keys) { return keys < 0 ? kMaxLength : std::min(keys, kMaxLength); };
  const auto q = normalized(args.q, args, args.queries, args.num_heads_q, args.head_dim_qk);
  const auto k = normalized(args.k, args, args.keys, args.num_heads_kv, args.head_dim_qk);
  const bool v_in_rows = args.v_layout == Layout::kRowMajor;
  auto v = normalized(args.v, args, args.keys, args.num_heads_kv, args.head_dim_v);
  if (!v_in_rows) v.row_stride = 1;
  const bool vector_qk =
      has_vector_rows(q, args.head_dim_qk) && has_vector_rows(k, args.head_dim_qk);
  const auto o = normalized(args.o, args, args.queries, args.num_heads_q, args.head_dim_v);
  return {
      .q = q,
      .k = k,
      .v = v,
      .o = o,
      .lse = args.lse,
      .queries = args.queries,
      .keys = without_needless_bound(args),
      .likely_keys =
          args.keys.max_length == kUnknownLength ? args.queries.max_length : args.keys.max_length,
      .batch = args.batch,
      .num_heads_q = args.num_heads_q,
      .heads_per_kv = args.num_heads_q / args.num_heads_kv,
      .head_dim_qk = args.head_dim_qk,
      .head_dim_v = args.head_dim_v,
      .scale = args.scale.value_or(static_cast<float>(1 / std::sqrt(args.head_dim_qk))),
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
      .v_layout = args.v_layout,
      .v_column_stride = v_in_rows ? 1 : args.v.row_stride,
      .soft_cap = args.soft_cap,
      .cap_reciprocal = args.soft_cap.cap == 0 ? 0 : 1 / args.soft_cap.cap,
      .bias = args.bias,
      .vector_bias = has_vector_bias(args),
      .alibi = args.alibi,
      .sink_logits = args.sink_logits,
      .dropout = args.dropout,
      .skip_up_to = args.skip_up_to,
  };
}

}  // namespace kiln::host

// Turns a valid forward call into the kernels' parameters.
#pragma once

#include <algorithm>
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

inline ForwardParams make_params(const AttentionArgs& args) {
  const auto bound = [](int keys) { return keys < 0 ? kMaxLength : std::min(keys, kMaxLength); };
  const auto q = normalized(args.q, args, args.queries, args.num_heads_q, args.head_dim_qk);
  const auto k = normalized(args.k, args, args.keys, args.num_heads_kv, args.head_dim_qk);
  const auto v = normalized(args.v, args, args.keys, args.num_heads_kv, args.head_dim_v);
  const auto o = normalized(args.o, args, args.queries, args.num_heads_q, args.head_dim_v);
  return {
      .q = q,
      .k = k,
      .v = v,
      .o = o,
      .lse = args.lse,
      .queries = args.queries,
      .keys = args.keys,
      .batch = args.batch,
      .num_heads_q = args.num_heads_q,
      .heads_per_kv = args.num_heads_q / args.num_heads_kv,
      .head_dim_qk = args.head_dim_qk,
      .head_dim_v = args.head_dim_v,
      .scale_log2 = static_cast<float>(scale_log2(args)),
      .window_left = bound(args.mask.left),
      .window_right = bound(args.mask.right),
      .top_left = args.mask.alignment == Mask::Alignment::kTopLeft,
      .masked = args.mask.bounded(),
      .vector_inputs = has_vector_rows(q, args.head_dim_qk) &&
                       has_vector_rows(k, args.head_dim_qk) && has_vector_rows(v, args.head_dim_v),
      .vector_output = has_vector_rows(o, args.head_dim_v),
      .tile_counter = is_uneven(args) ? static_cast<std::uint32_t*>(args.workspace.data) : nullptr,
  };
}

}  // namespace kiln::host

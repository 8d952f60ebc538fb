#include "forward/call.hpp"

#include <algorithm>

namespace kiln::example {

ForwardCall::SideArrays::SideArrays(bool group_mode, const Side& side) {
  using Array = reference::DeviceBuffer<int>;
  if (group_mode) starts = Array(running_totals(side.capacities));
  if (side.padded && group_mode) lengths = Array(side.lengths);
  if (side.padded && !group_mode) cumulative_lengths = Array(running_totals(side.lengths));
}

ForwardCall::ForwardCall(const ForwardOptions& options, const ForwardTensors& tensors)
    : q_(tensors.q.codes()),
      k_(tensors.k.codes()),
      v_(tensors.v.codes()),
      o_(tensors.o.codes()),
      lse_(tensors.lse.codes()),
      queries_(options.shape.group_mode, options.shape.queries),
      keys_(options.shape.group_mode, options.shape.keys),
      args_(make_args(options, tensors)) {}

fmha_fwd_args ForwardCall::make_args(const ForwardOptions& options,
                                     const ForwardTensors& tensors) const {
  const AttentionShape& shape = options.shape;
  return {
      .q_ptr = q_.data(),
      .k_ptr = k_.data(),
      .v_ptr = v_.data(),
      .lse_ptr = lse_.data(),
      .o_ptr = o_.data(),
      .seqstart_q_ptr = queries_.starts.data(),
      .seqstart_k_ptr = keys_.starts.data(),
      .seqlen_q_ptr = queries_.lengths.data(),
      .seqlen_k_ptr = keys_.lengths.data(),
      .cu_seqlen_q_ptr = queries_.cumulative_lengths.data(),
      .cu_seqlen_k_ptr = keys_.cumulative_lengths.data(),
      .seqlen_q = shape.queries.capacities.front(),
      .seqlen_k = shape.keys.capacities.front(),
      .batch = shape.batch,
      .max_seqlen_q = std::ranges::max(shape.queries.lengths),
      .hdim_q = shape.head_dim_qk,
      .hdim_v = shape.head_dim_v,
      .nhead_q = shape.num_heads_q,
      .nhead_k = shape.num_heads_kv,
      .scale_s = options.scale,
      .stride_q = tensors.q.row_stride(),
      .stride_k = tensors.k.row_stride(),
      .stride_v = tensors.v.row_stride(),
      .stride_o = tensors.o.row_stride(),
      .nhead_stride_q = tensors.q.head_stride(),
      .nhead_stride_k = tensors.k.head_stride(),
      .nhead_stride_v = tensors.v.head_stride(),
      .nhead_stride_lse = tensors.lse.head_stride(),
      .nhead_stride_o = tensors.o.head_stride(),
      .batch_stride_q = tensors.q.batch_stride(),
      .batch_stride_k = tensors.k.batch_stride(),
      .batch_stride_v = tensors.v.batch_stride(),
      .batch_stride_lse = tensors.lse.batch_stride(),
      .batch_stride_o = tensors.o.batch_stride(),
      .window_size_left = options.mask.left,
      .window_size_right = options.mask.right,
      .mask_type = static_cast<ck_tile::index_t>(options.mask.type),
  };
}

void ForwardCall::download(ForwardTensors& tensors) const {
  tensors.o.codes() = o_.download();
  tensors.lse.codes() = lse_.download();
}

}  // namespace kiln::example

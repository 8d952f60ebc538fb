#include "forward/call.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace kiln::example {

ForwardCall::SideArrays::SideArrays(bool group_mode, const Side& side) {
  using Array = reference::DeviceBuffer<int>;
  if (group_mode) starts = Array(running_totals(side.capacities));
  if (side.padded && group_mode) lengths = Array(side.lengths);
  if (side.padded && !group_mode) cumulative_lengths = Array(running_totals(side.lengths));
}

ForwardCall::ForwardCall(const ForwardOptions& options, const ForwardTensors& tensors)
    : q_((options.cache.is_used() ? tensors.cache.q : tensors.q).bytes()),
      k_((options.cache.is_used() ? tensors.cache.k : tensors.k).bytes()),
      v_((options.cache.is_used() ? tensors.cache.v : tensors.v).bytes()),
      o_(tensors.o.bytes()),
      lse_(tensors.lse.bytes()),
      random_bytes_(tensors.random_bytes.bytes()),
      bias_(tensors.bias.bytes()),
      slopes_(tensors.slopes),
      sink_logits_(tensors.sink_logits),
      descale_(tensors.descale),
      seed_and_offset_(std::vector{options.dropout.seed, options.dropout.offset}),
      queries_(options.shape.group_mode, options.shape.queries),
      keys_(options.shape.group_mode, options.shape.keys),
      args_(make_args(options, tensors)) {}

fmha_fwd_args ForwardCall::make_args(const ForwardOptions& options,
                                     const ForwardTensors& tensors) const {
  const AttentionShape& shape = options.shape;
  const bool alibi = options.bias.type == bias_enum::alibi;
  const AttentionTensor& k = options.cache.is_used() ? tensors.cache.k : tensors.k;
  const AttentionTensor& v = options.cache.is_used() ? tensors.cache.v : tensors.v;
  fmha_fwd_args args{
      .q_ptr = q_.data(),
      .k_ptr = k_.data(),
      .v_ptr = v_.data(),
      .bias_ptr = alibi ? static_cast<const void*>(slopes_.data()) : bias_.data(),
      .q_descale_ptr = descale_.data(),
      .k_descale_ptr = descale_.data(),
      .v_descale_ptr = descale_.data(),
      .rand_val_ptr = random_bytes_.data(),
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
      .logits_soft_cap = options.soft_cap,
      .stride_q = tensors.q.stride(),
      .stride_k = k.stride(),
      .stride_v = v.stride(),
      .stride_bias = alibi ? tensors.slopes_stride : tensors.bias.stride(),
      .stride_randval = tensors.random_bytes.stride(),
      .stride_o = tensors.o.stride(),
      .nhead_stride_q = tensors.q.head_stride(),
      .nhead_stride_k = k.head_stride(),
      .nhead_stride_v = v.head_stride(),
      .nhead_stride_bias = tensors.bias.head_stride(),
      .nhead_stride_randval = tensors.random_bytes.head_stride(),
      .nhead_stride_lse = tensors.lse.head_stride(),
      .nhead_stride_o = tensors.o.head_stride(),
      .batch_stride_q = tensors.q.batch_stride(),
      .batch_stride_k = k.batch_stride(),
      .batch_stride_v = v.batch_stride(),
      .batch_stride_bias = tensors.bias.batch_stride(),
      .batch_stride_randval = tensors.random_bytes.batch_stride(),
      .batch_stride_lse = tensors.lse.batch_stride(),
      .batch_stride_o = tensors.o.batch_stride(),
      .window_size_left = options.mask.left,
      .window_size_right = options.mask.right,
      .mask_type = static_cast<ck_tile::index_t>(options.mask.type),
      .min_seqlen_q = options.min_seqlen_q,
      .p_drop = options.dropout.probability,
      .s_randval = options.stores_random_bytes(),
      .drop_seed_offset = std::pair(options.dropout.seed, options.dropout.offset),
      .sink_size = options.mask.sink,
      .sink_ptr = sink_logits_.data(),
  };
  if (options.dropout.in_device_memory) {
    args.drop_seed_offset = std::pair(seed_and_offset_.data(), seed_and_offset_.data() + 1);
  }
  return args;
}

void ForwardCall::download(ForwardTensors& tensors) const {
  tensors.o.bytes() = o_.download();
  tensors.lse.bytes() = lse_.download();
  tensors.random_bytes.bytes() = random_bytes_.download();
  if (tensors.cache.expected_k.bytes().empty()) return;
  tensors.cache.k.bytes() = k_.download();
  tensors.cache.v.bytes() = v_.download();
}

}  // namespace kiln::example

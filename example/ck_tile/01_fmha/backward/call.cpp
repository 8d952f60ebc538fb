#include "backward/call.hpp"

#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <utility>

namespace kiln::example {

namespace {

// dq_acc is laid out as dQ.
std::size_t split_size(const BackwardOptions& options, const BackwardTensors& tensors) {
  return tensors.dq.bytes().size() / bytes_of(options.forward.types.input);
}

// As many as flash-attention allocates.
int splits_of(const BackwardOptions& options) {
  if (!options.deterministic) return 1;
  const AttentionShape& shape = options.forward.shape;
  const int keys = std::max(std::ranges::max(shape.keys.capacities), 1);
  return ck_tile::integer_divide_ceil(keys, shape.head_dim_qk <= 128 ? 128 : 64);
}

ck_tile::index_t split_stride_of(const BackwardOptions& options, const BackwardTensors& tensors) {
  const std::size_t size = options.deterministic ? split_size(options, tensors) : 0;
  if (std::in_range<ck_tile::index_t>(size)) return static_cast<ck_tile::index_t>(size);
  throw std::runtime_error("-deterministic: Q's size overflows dq_acc's 32-bit split stride");
}

}  // namespace

BackwardCall::BackwardCall(const BackwardOptions& options, const BackwardTensors& tensors)
    : forward_(options.forward, tensors.forward),
      d_o_(tensors.d_o.bytes()),
      d_(tensors.d.bytes()),
      dq_(tensors.dq.bytes()),
      dk_(tensors.dk.bytes()),
      dv_(tensors.dv.bytes()),
      dbias_(tensors.dbias.bytes()),
      d_sink_logits_(tensors.d_sink_logits),
      dq_acc_(splits_of(options) * split_size(options, tensors)),
      args_(make_args(options, tensors)) {
  zero_dq_acc();
}

fmha_bwd_args BackwardCall::make_args(const BackwardOptions& options,
                                      const BackwardTensors& tensors) const {
  const fmha_fwd_args& forward = forward_.args();
  return {.q_ptr = forward.q_ptr,
          .k_ptr = forward.k_ptr,
          .v_ptr = forward.v_ptr,
          .bias_ptr = forward.bias_ptr,
          .o_ptr = forward.o_ptr,
          .lse_ptr = forward.lse_ptr,
          .do_ptr = d_o_.data(),
          .d_ptr = d_.data(),
          .rand_val_ptr = forward.rand_val_ptr,
          .dq_ptr = dq_.data(),
          .dk_ptr = dk_.data(),
          .dv_ptr = dv_.data(),
          .dbias_ptr = dbias_.data(),
          .dq_acc_ptr = dq_acc_.data(),
          .seqstart_q_ptr = forward.seqstart_q_ptr,
          .seqstart_k_ptr = forward.seqstart_k_ptr,
          .seqlen_q_ptr = forward.seqlen_q_ptr,
          .seqlen_k_ptr = forward.seqlen_k_ptr,
          .cu_seqlen_q_ptr = forward.cu_seqlen_q_ptr,
          .cu_seqlen_k_ptr = forward.cu_seqlen_k_ptr,
          .seqlen_q = forward.seqlen_q,
          .seqlen_k = forward.seqlen_k,
          .batch = forward.batch,
          .max_seqlen_q = forward.max_seqlen_q,
          .max_seqlen_k = std::ranges::max(options.forward.shape.keys.lengths),
          .hdim_q = forward.hdim_q,
          .hdim_v = forward.hdim_v,
          .nhead_q = forward.nhead_q,
          .nhead_k = forward.nhead_k,
          .scale = forward.scale_s,
          .stride_q = forward.stride_q,
          .stride_k = forward.stride_k,
          .stride_v = forward.stride_v,
          .stride_bias = forward.stride_bias,
          .stride_o = forward.stride_o,
          .stride_randval = forward.stride_randval,
          .stride_do = tensors.d_o.stride(),
          .stride_dq_acc = tensors.dq.stride(),
          .stride_dq = tensors.dq.stride(),
          .stride_dk = tensors.dk.stride(),
          .stride_dv = tensors.dv.stride(),
          .stride_dbias = tensors.dbias.stride(),
          .nhead_stride_q = forward.nhead_stride_q,
          .nhead_stride_k = forward.nhead_stride_k,
          .nhead_stride_v = forward.nhead_stride_v,
          .nhead_stride_bias = forward.nhead_stride_bias,
          .nhead_stride_o = forward.nhead_stride_o,
          .nhead_stride_randval = forward.nhead_stride_randval,
          .nhead_stride_do = tensors.d_o.head_stride(),
          .nhead_stride_lsed = tensors.d.head_stride(),
          .nhead_stride_dq_acc = tensors.dq.head_stride(),
          .nhead_stride_dq = tensors.dq.head_stride(),
          .nhead_stride_dk = tensors.dk.head_stride(),
          .nhead_stride_dv = tensors.dv.head_stride(),
          .nhead_stride_dbias = tensors.dbias.head_stride(),
          .batch_stride_q = forward.batch_stride_q,
          .batch_stride_k = forward.batch_stride_k,
          .batch_stride_v = forward.batch_stride_v,
          .batch_stride_bias = forward.batch_stride_bias,
          .batch_stride_o = forward.batch_stride_o,
          .batch_stride_randval = forward.batch_stride_randval,
          .batch_stride_do = tensors.d_o.batch_stride(),
          .batch_stride_lsed = tensors.d.batch_stride(),
          .batch_stride_dq_acc = tensors.dq.batch_stride(),
          .batch_stride_dq = tensors.dq.batch_stride(),
          .batch_stride_dk = tensors.dk.batch_stride(),
          .batch_stride_dv = tensors.dv.batch_stride(),
          .batch_stride_dbias = tensors.dbias.batch_stride(),
          .split_stride_dq_acc = split_stride_of(options, tensors),
          .window_size_left = forward.window_size_left,
          .window_size_right = forward.window_size_right,
          .mask_type = forward.mask_type,
          .p_drop = forward.p_drop,
          .p_undrop = 1 - forward.p_drop,
          .drop_seed_offset = forward.drop_seed_offset,
          .sink_ptr = forward.sink_ptr,
          .d_sink_ptr = d_sink_logits_.data(),
          .logits_soft_cap = forward.logits_soft_cap,
          .sink_size = forward.sink_size};
}

void BackwardCall::download(BackwardTensors& tensors) const {
  forward_.download(tensors.forward);
  tensors.d.bytes() = d_.download();
  tensors.dq.bytes() = dq_.download();
  tensors.dk.bytes() = dk_.download();
  tensors.dv.bytes() = dv_.download();
  tensors.dbias.bytes() = dbias_.download();
  tensors.d_sink_logits = d_sink_logits_.download();
}

}  // namespace kiln::example

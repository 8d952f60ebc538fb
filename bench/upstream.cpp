// Lets the benchmark call fmha_fwd(), which is C++ and has no workspace, from Python.
#include <cmath>
#include <limits>

#include "fmha_fwd.hpp"

// The tensors are contiguous [batch, row, head, channel], or packed if the starts are given.
// Returns null, or why the call failed.
extern "C" const char* kiln_bench_fmha_fwd(const char* data_type, const void* q, const void* k,
                                           const void* v, void* o, const void* starts_q,
                                           const void* starts_k, void* stream, int batch,
                                           int seqlen_q, int seqlen_k, int heads_q, int heads_kv,
                                           int head_dim_qk, int head_dim_v, int causal) {
  const double largest_stride =
      std::fmax(seqlen_q, seqlen_k) * heads_q * std::fmax(head_dim_qk, head_dim_v);
  if (largest_stride > std::numeric_limits<ck_tile::index_t>::max()) {
    return "fmha_fwd_args has 32-bit strides";
  }
  const mask_enum mask = causal != 0 ? mask_enum::mask_bottom_right : mask_enum::no_mask;
  const fmha_fwd_traits traits{.hdim_q = head_dim_qk,
                               .hdim_v = head_dim_v,
                               .data_type = data_type,
                               .is_group_mode = starts_q != nullptr,
                               .is_v_rowmajor = true,
                               .mask_type = mask};
  const fmha_fwd_args args{.q_ptr = q,
                           .k_ptr = k,
                           .v_ptr = v,
                           .o_ptr = o,
                           .seqstart_q_ptr = starts_q,
                           .seqstart_k_ptr = starts_k,
                           .seqlen_q = seqlen_q,
                           .seqlen_k = seqlen_k,
                           .batch = batch,
                           .max_seqlen_q = seqlen_q,
                           .hdim_q = head_dim_qk,
                           .hdim_v = head_dim_v,
                           .nhead_q = heads_q,
                           .nhead_k = heads_kv,
                           .scale_s = 1 / std::sqrt(static_cast<float>(head_dim_qk)),
                           .stride_q = heads_q * head_dim_qk,
                           .stride_k = heads_kv * head_dim_qk,
                           .stride_v = heads_kv * head_dim_v,
                           .stride_o = heads_q * head_dim_v,
                           .nhead_stride_q = head_dim_qk,
                           .nhead_stride_k = head_dim_qk,
                           .nhead_stride_v = head_dim_v,
                           .nhead_stride_o = head_dim_v,
                           .batch_stride_q = seqlen_q * heads_q * head_dim_qk,
                           .batch_stride_k = seqlen_k * heads_kv * head_dim_qk,
                           .batch_stride_v = seqlen_k * heads_kv * head_dim_v,
                           .batch_stride_o = seqlen_q * heads_q * head_dim_v,
                           .window_size_left = -1,
                           .window_size_right = causal != 0 ? 0 : -1,
                           .mask_type = static_cast<ck_tile::index_t>(mask)};
  ck_tile::stream_config config;
  config.stream_id_ = static_cast<decltype(config.stream_id_)>(stream);
  return fmha_fwd(traits, args, config) < 0 ? kiln::last_error().message().c_str() : nullptr;
}

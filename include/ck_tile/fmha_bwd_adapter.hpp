// Turns fmha_bwd()'s traits and arguments into a native call, by way of the fmha_fwd() call that
// they imply.
#pragma once

#include <cmath>
#include <cstdint>

#include "ck_tile/fmha_fwd_adapter.hpp"
#include "fmha_bwd.hpp"
#include "fmha_fwd.hpp"
#include "kiln/attention_backward.hpp"
#include "kiln/status.hpp"

namespace kiln::upstream {

inline fmha_fwd_traits forward_traits_of(const fmha_bwd_traits& traits, const fmha_bwd_args& args) {
  return {.hdim_q = traits.hdim_q,
          .hdim_v = traits.hdim_v,
          .data_type = traits.data_type,
          .is_group_mode = traits.is_group_mode,
          .is_v_rowmajor = true,
          .has_logits_soft_cap = args.logits_soft_cap != 0,
          .mask_type = traits.mask_type,
          .bias_type = traits.bias_type,
          .has_lse = true,
          .has_dropout = traits.has_dropout,
          .has_sink = args.sink_size != 0};
}

inline fmha_fwd_args forward_args_of(const fmha_bwd_traits& traits, const fmha_bwd_args& args) {
  return {.q_ptr = args.q_ptr,
          .k_ptr = args.k_ptr,
          .v_ptr = args.v_ptr,
          .bias_ptr = args.bias_ptr,
          .rand_val_ptr = args.rand_val_ptr,
          .lse_ptr = const_cast<void*>(args.lse_ptr),
          .o_ptr = const_cast<void*>(args.o_ptr),
          .seqstart_q_ptr = args.seqstart_q_ptr,
          .seqstart_k_ptr = args.seqstart_k_ptr,
          .seqlen_q_ptr = args.seqlen_q_ptr,
          .seqlen_k_ptr = args.seqlen_k_ptr,
          .cu_seqlen_q_ptr = args.cu_seqlen_q_ptr,
          .cu_seqlen_k_ptr = args.cu_seqlen_k_ptr,
          .seqlen_q = args.seqlen_q,
          .seqlen_k = args.seqlen_k,
          .batch = args.batch,
          .max_seqlen_q = args.max_seqlen_q,
          .hdim_q = args.hdim_q,
          .hdim_v = args.hdim_v,
          .nhead_q = args.nhead_q,
          .nhead_k = args.nhead_k,
          .scale_s = args.scale,
          .logits_soft_cap = args.logits_soft_cap,
          .stride_q = args.stride_q,
          .stride_k = args.stride_k,
          .stride_v = args.stride_v,
          .stride_bias = args.stride_bias,
          .stride_randval = args.stride_randval,
          .stride_o = args.stride_o,
          .nhead_stride_q = args.nhead_stride_q,
          .nhead_stride_k = args.nhead_stride_k,
          .nhead_stride_v = args.nhead_stride_v,
          .nhead_stride_bias = args.nhead_stride_bias,
          .nhead_stride_randval = args.nhead_stride_randval,
          .nhead_stride_lse = args.nhead_stride_lsed,
          .nhead_stride_o = args.nhead_stride_o,
          .batch_stride_q = args.batch_stride_q,
          .batch_stride_k = args.batch_stride_k,
          .batch_stride_v = args.batch_stride_v,
          .batch_stride_bias = args.batch_stride_bias,
          .batch_stride_randval = args.batch_stride_randval,
          .batch_stride_lse = args.batch_stride_lsed,
          .batch_stride_o = args.batch_stride_o,
          .window_size_left = args.window_size_left,
          .window_size_right = args.window_size_right,
          .mask_type = args.mask_type,
          .p_drop = args.p_drop,
          .s_randval = traits.is_store_randval,
          .drop_seed_offset = args.drop_seed_offset,
          .sink_size = args.sink_size,
          .sink_ptr = args.sink_ptr};
}

inline Status check_backward_fields(const fmha_bwd_traits& traits, const fmha_bwd_args& args) {
  const NamedTypes* found = find_forward_types(traits.data_type);
  if (found == nullptr || found->types.quantized()) {
    return invalid_argument(
        "data_type", '"' + traits.data_type + "\" has no gradient; use " + kBackwardTypeNames);
  }
  if (traits.has_dbias && traits.bias_type != bias_enum::elementwise_bias) {
    return invalid_argument("has_dbias", "needs an elementwise bias");
  }
  if (traits.is_store_randval && !traits.has_dropout) {
    return invalid_argument("is_store_randval", "needs has_dropout");
  }
  if (traits.has_dropout && !(std::abs(args.p_drop + args.p_undrop - 1) <= 1e-6F)) {
    return invalid_argument("p_undrop", "must be 1 - p_drop");
  }
  if (args.workspace_ptr != nullptr) return unsupported("workspace_ptr", "a workspace of no size");
  return {};
}

inline Status to_native(const fmha_bwd_traits& traits, const fmha_bwd_args& args,
                        AttentionBackwardArgs& native) {
  AttentionArgs forward;
  KILN_RETURN_IF_ERROR(check_backward_fields(traits, args));
  KILN_RETURN_IF_ERROR(
      to_native(forward_traits_of(traits, args), forward_args_of(traits, args), forward));
  if (traits.is_group_mode) forward.keys.max_length = args.max_seqlen_k;

  const auto batch = [&](std::int64_t stride) { return traits.is_group_mode ? 0 : stride; };
  native = {
      .forward = forward,
      .d_o = {args.do_ptr, batch(args.batch_stride_do), args.nhead_stride_do, args.stride_do},
      .dq = {args.dq_ptr, batch(args.batch_stride_dq), args.nhead_stride_dq, args.stride_dq},
      .dk = {args.dk_ptr, batch(args.batch_stride_dk), args.nhead_stride_dk, args.stride_dk},
      .dv = {args.dv_ptr, batch(args.batch_stride_dv), args.nhead_stride_dv, args.stride_dv},
      .d_sink_logits = static_cast<float*>(args.d_sink_ptr),
      .deterministic = traits.is_deterministic,
      .zero_padding = false,
      .gradients_per_query_head = true,
      .delta = {static_cast<float*>(args.d_ptr), batch(args.batch_stride_lsed),
                args.nhead_stride_lsed},
      .dq_accumulator = {{static_cast<float*>(args.dq_acc_ptr), batch(args.batch_stride_dq_acc),
                          args.nhead_stride_dq_acc, args.stride_dq_acc},
                         traits.is_deterministic ? args.split_stride_dq_acc : 0},
  };
  KILN_RETURN_IF_ERROR(require("d_ptr", args.d_ptr, "every call", lacks_rows(forward)));
  KILN_RETURN_IF_ERROR(require("dq_acc_ptr", args.dq_acc_ptr, "every call", lacks_scores(forward)));
  if (!traits.has_dbias) return {};
  native.dbias = {args.dbias_ptr, batch(args.batch_stride_dbias), args.nhead_stride_dbias,
                  args.stride_dbias};
  return require("dbias_ptr", args.dbias_ptr, "has_dbias", lacks_scores(forward));
}

}  // namespace kiln::upstream

// Turns the traits and arguments of fmha_fwd_splitkv(), fmha_fwd_pagedkv() and fmha_fwd_appendkv()
// into native calls. As for fmha_fwd(), no field is read that the call has no use for.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>

#include "ck_tile/fmha_fwd_adapter.hpp"
#include "kiln/kv_cache.hpp"

namespace kiln::upstream {

// Upstream's structs give no sizes, but a sequence's entries end where the next one's start.
template <class Args>
KvCache to_native_cache(const Args& args, bool may_page, bool group_mode) {
  if (!may_page || args.block_table_ptr == nullptr) {
    return {.slots = group_mode ? nullptr : indices(args.cache_batch_idx)};
  }
  const bool spaced = args.batch > 1 && args.batch_stride_block_table > 0;
  return {.block_table = indices(args.block_table_ptr),
          .table_stride = args.batch_stride_block_table,
          .table_width = spaced ? args.batch_stride_block_table : kUnknownLength,
          .page_size = args.page_block_size};
}

// Once there are pages and lengths, the starts have nothing to say but where a gappy sequence lies.
template <class Args>
Status add_cached_keys(const Args& args, bool group_mode, AttentionArgs& native) {
  const std::int32_t* lengths = indices(args.seqlen_k_ptr);
  native.keys = {.max_length = group_mode || lengths != nullptr ? kUnknownLength : args.seqlen_k,
                 .lengths = lengths};
  if (!group_mode) return {};
  const bool paged = native.cache.block_table != nullptr;
  if (paged && args.is_gappy) {
    native.cache.first_keys = indices(args.seqstart_k_ptr);
    KILN_RETURN_IF_ERROR(require("seqlen_k_ptr", lengths, "is_gappy", lacks_rows(native)));
  } else if (paged && lengths != nullptr) {
    return {};
  } else {
    native.keys.starts = indices(args.seqstart_k_ptr);
  }
  return check_starts("seqstart_k_ptr", args.seqstart_k_ptr, true);
}

// P is never rounded to 8 bits, so its scale only reaches O.
template <class Traits, class Args>
Status add_static_scales(const Traits& traits, const Args& args, AttentionArgs& native) {
  if (!traits.do_fp8_static_quant) return {};
  if (bytes_of(native.dtype) != 1) {
    return invalid_argument("do_fp8_static_quant",
                            "needs 8-bit inputs, but they are " + traits.data_type);
  }
  native.out_scale = args.scale_p * args.scale_o;
  return std::isfinite(args.scale_p) ? Status{} : invalid_argument("scale_p", "must be finite");
}

// All that split and paged calls share.
template <class Traits, class Args>
Status to_native_on_cache(const Traits& traits, const Args& args, bool may_page,
                          AttentionArgs& native) {
  const bool group = traits.is_group_mode;
  KILN_RETURN_IF_ERROR(start_call(traits, args, native));
  if (group) {
    KILN_RETURN_IF_ERROR(check_starts("seqstart_q_ptr", args.seqstart_q_ptr, true));
    native.queries.starts = indices(args.seqstart_q_ptr);
  }
  native.cache = to_native_cache(args, may_page, group);
  if (native.cache.block_table != nullptr) {
    native.k.batch_stride = args.batch_stride_k;
    native.v.batch_stride = args.batch_stride_v;
  }
  KILN_RETURN_IF_ERROR(add_cached_keys(args, group, native));
  KILN_RETURN_IF_ERROR(add_static_scales(traits, args, native));
  return add_shared_features(traits, args, native);
}

inline Status to_native(const fmha_fwd_pagedkv_traits& traits, const fmha_fwd_pagedkv_args& args,
                        AttentionArgs& native) {
  KILN_RETURN_IF_ERROR(to_native_on_cache(traits, args, traits.use_pagedkv, native));
  if (traits.skip_min_seqlen_q) native.skip_up_to = std::max(args.min_seqlen_q, 0);
  return {};
}

inline Status to_native(const fmha_fwd_splitkv_traits& traits, const fmha_fwd_splitkv_args& args,
                        AttentionArgs& native) {
  KILN_RETURN_IF_ERROR(to_native_on_cache(traits, args, true, native));
  if (args.num_splits < 1 || args.num_splits > kMaxSplits) {
    return invalid_argument("num_splits", "must be from 1 to " + std::to_string(kMaxSplits) +
                                              ", but is " + std::to_string(args.num_splits));
  }
  native.num_splits = args.num_splits;
  if (args.num_splits == 1) return {};  // It goes straight to O.
  const bool group = traits.is_group_mode;
  native.partials = {.o = {static_cast<float*>(args.o_acc_ptr), group ? 0 : args.batch_stride_o_acc,
                           args.nhead_stride_o_acc, args.stride_o_acc},
                     .lse = {static_cast<float*>(args.lse_acc_ptr),
                             group ? 0 : args.batch_stride_lse_acc, args.nhead_stride_lse_acc},
                     .o_split_stride = args.split_stride_o_acc,
                     .lse_split_stride = args.split_stride_lse_acc};
  KILN_RETURN_IF_ERROR(require("o_acc_ptr", args.o_acc_ptr, "num_splits", lacks_rows(native)));
  return require("lse_acc_ptr", args.lse_acc_ptr, "num_splits", lacks_rows(native));
}

inline Status add_rotary(const fmha_fwd_appendkv_traits& traits, const fmha_fwd_appendkv_args& args,
                         AppendArgs& native) {
  if (traits.rope_type == rope_enum::none) return {};
  const bool interleaved = traits.rope_type == rope_enum::interleaved;
  if (!interleaved && traits.rope_type != rope_enum::half_rotated) {
    return invalid_argument(
        "rope_type", std::to_string(static_cast<int>(traits.rope_type)) + " is not a rope_enum");
  }
  if (args.rotary_dim <= 0) {
    return invalid_argument("rotary_dim", "must be positive, as rope_type is set");
  }
  native.query_length = args.seqlen_q;
  native.q = {args.q_ptr, args.batch_stride_q, args.nhead_stride_q, args.stride_q};
  native.rotated_q = {args.q_ptr, args.batch_stride_q, args.nhead_stride_q, args.stride_q};
  native.rotary = {.dim = args.rotary_dim,
                   .pairs = interleaved ? Rotary::Pairs::kInterleaved : Rotary::Pairs::kHalves,
                   .cos = args.rotary_cos_ptr,
                   .sin = args.rotary_sin_ptr,
                   .advance_queries = args.has_mask};
  return {};
}

inline Status to_native(const fmha_fwd_appendkv_traits& traits, const fmha_fwd_appendkv_args& args,
                        AppendArgs& native) {
  ForwardTypes types;
  KILN_RETURN_IF_ERROR(resolve_forward_types(traits.data_type, args.seqlen_k_ptr, types));
  KILN_RETURN_IF_ERROR(check_equal("hdim_q", traits.hdim_q, args.hdim_q));
  KILN_RETURN_IF_ERROR(check_equal("hdim_v", traits.hdim_v, args.hdim_v));
  native = {.dtype = types.input,
            .batch = args.batch,
            .num_heads_q = args.nhead_q,
            .num_heads_kv = args.nhead_k,
            .head_dim_qk = args.hdim_q,
            .head_dim_v = args.hdim_v,
            .new_length = args.seqlen_knew,
            .lengths = indices(args.seqlen_k_ptr),
            .v_layout = traits.is_v_rowmajor ? Layout::kRowMajor : Layout::kColumnMajor};
  if (args.seqlen_knew > 0) {
    native.k_new = {args.knew_ptr, args.batch_stride_knew, args.nhead_stride_knew,
                    args.stride_knew};
    native.v_new = {args.vnew_ptr, args.batch_stride_vnew, args.nhead_stride_vnew,
                    args.stride_vnew};
    native.k = {args.k_ptr, args.batch_stride_k, args.nhead_stride_k, args.stride_k};
    native.v = {args.v_ptr, args.batch_stride_v, args.nhead_stride_v, args.stride_v};
    native.cache = to_native_cache(args, true, false);
  }
  return add_rotary(traits, args, native);
}

}  // namespace kiln::upstream

// Turns fmha_fwd()'s traits and arguments into a native call. The templates serve the other forward
// calls too.
//
// Clients leave a field unset when the traits do not call for it, so no such field is read. What
// the native API validates is left to it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>
#include <variant>

#include "ck_tile/core/config.hpp"
#include "ck_tile/fmha_data_types.hpp"
#include "fmha_fwd.hpp"
#include "kiln/attention.hpp"
#include "kiln/status.hpp"

namespace kiln::upstream {

inline constexpr auto kSoftCapKind = SoftCap::Kind{CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT};

inline Status unsupported(const std::string& field, const std::string& what) {
  return {StatusCode::kUnsupported, field + ": " + what + " is not supported"};
}

inline Status check_equal(const char* field, int in_traits, int in_args) {
  if (in_traits == in_args) return {};
  return invalid_argument(field, "is " + std::to_string(in_traits) + " in the traits but " +
                                     std::to_string(in_args) + " in the arguments");
}

inline Status check_starts(const char* field, const void* starts, bool group_mode) {
  if ((starts != nullptr) == group_mode) return {};
  return invalid_argument(field, group_mode ? "is null, but is_group_mode is set"
                                            : "is given, but is_group_mode is not set");
}

// To the native API a null pointer turns its feature off, so one that a trait calls for is checked
// here. An empty tensor may have no address.
inline Status require(const char* field, const void* pointer, const char* trait, bool is_empty) {
  if (pointer != nullptr || is_empty) return {};
  return invalid_argument(field, std::string("is null, but ") + trait + " calls for it");
}

inline bool lacks_rows(const AttentionArgs& native) {
  return native.batch <= 0 || native.num_heads_q <= 0 || native.queries.max_length <= 0;
}

inline bool lacks_scores(const AttentionArgs& native) {
  return lacks_rows(native) || native.keys.max_length <= 0;
}

template <class Traits, class Args>
Status to_native_mask(const Traits& traits, const Args& args, Mask& mask) {
  const std::int32_t sinks = traits.has_sink ? args.sink_size : 0;
  switch (static_cast<mask_enum>(args.mask_type)) {
    case mask_enum::no_mask: mask = {}; return {};
    case mask_enum::mask_top_left:
    case mask_enum::window_generic:
      mask = {args.window_size_left, args.window_size_right, Mask::Alignment::kTopLeft, sinks};
      return {};
    case mask_enum::mask_bottom_right:
      mask = {args.window_size_left, args.window_size_right, Mask::Alignment::kBottomRight, sinks};
      return {};
  }
  return invalid_argument("mask_type", std::to_string(args.mask_type) + " is not a mask_enum");
}

inline const std::int32_t* indices(const void* data) {
  return static_cast<const std::int32_t*>(data);
}

inline Sequences to_sequences(std::int32_t max_length, const void* starts, const void* lengths,
                              const void* cumulative_lengths) {
  return {.max_length = max_length,
          .starts = indices(starts),
          .lengths = indices(lengths),
          .cumulative_lengths = lengths != nullptr ? nullptr : indices(cumulative_lengths)};
}

template <class Traits, class Args>
Status add_lse(const Traits& traits, const Args& args, AttentionArgs& native) {
  if (!traits.has_lse) return {};
  native.lse = {static_cast<float*>(args.lse_ptr), traits.is_group_mode ? 0 : args.batch_stride_lse,
                args.nhead_stride_lse};
  return require("lse_ptr", args.lse_ptr, "has_lse", lacks_rows(native));
}

inline Status add_descales(const fmha_fwd_traits& traits, const fmha_fwd_args& args,
                           AttentionArgs& native) {
  if (traits.qscale_type == quant_scale_enum::no_scale) return {};
  if (traits.qscale_type != quant_scale_enum::pertensor) {
    return unsupported("qscale_type", "a scale for less than a whole tensor");
  }
  if (bytes_of(native.dtype) != 1) {
    return invalid_argument("qscale_type", "needs 8-bit inputs, but they are " + traits.data_type);
  }
  const auto add = [&](const char* field, const void* pointer, Descale& descale) {
    descale.data = static_cast<const float*>(pointer);
    return require(field, pointer, "qscale_type", lacks_rows(native));
  };
  KILN_RETURN_IF_ERROR(add("q_descale_ptr", args.q_descale_ptr, native.q_descale));
  KILN_RETURN_IF_ERROR(add("k_descale_ptr", args.k_descale_ptr, native.k_descale));
  return add("v_descale_ptr", args.v_descale_ptr, native.v_descale);
}

template <class Traits, class Args>
Status add_soft_cap(const Traits& traits, const Args& args, AttentionArgs& native) {
  if (!traits.has_logits_soft_cap) return {};
  native.soft_cap = {args.logits_soft_cap, kSoftCapKind};
  if (args.logits_soft_cap > 0) return {};
  return invalid_argument("logits_soft_cap", "must be positive, as has_logits_soft_cap is set");
}

template <class Traits, class Args>
Status add_bias(const Traits& traits, const Args& args, AttentionArgs& native) {
  switch (traits.bias_type) {
    case bias_enum::no_bias: return {};
    case bias_enum::elementwise_bias:
      native.bias = {args.bias_ptr, traits.is_group_mode ? 0 : args.batch_stride_bias,
                     args.nhead_stride_bias, args.stride_bias};
      return require("bias_ptr", args.bias_ptr, "bias_type", lacks_scores(native));
    case bias_enum::alibi:
      native.alibi = {static_cast<const float*>(args.bias_ptr), args.stride_bias};
      return require("bias_ptr", args.bias_ptr, "bias_type", lacks_rows(native));
  }
  return invalid_argument(
      "bias_type", std::to_string(static_cast<int>(traits.bias_type)) + " is not a bias_enum");
}

inline Status add_seed(const fmha_fwd_args& args, Dropout& dropout) {
  if (const auto* values = std::get_if<0>(&args.drop_seed_offset)) {
    std::tie(dropout.seed, dropout.offset) = *values;
  } else if (const auto* pointers = std::get_if<1>(&args.drop_seed_offset)) {
    if (pointers->first == nullptr || pointers->second == nullptr) {
      return invalid_argument("drop_seed_offset", "holds a null pointer");
    }
    dropout.device_seed = static_cast<const std::uint64_t*>(pointers->first);
    dropout.device_offset = static_cast<const std::uint64_t*>(pointers->second);
  }
  return {};
}

inline Status add_dropout(const fmha_fwd_traits& traits, const fmha_fwd_args& args,
                          AttentionArgs& native) {
  if (!traits.has_dropout) return {};
  // These two place the call's heads among others, which moves their random bytes.
  constexpr char kSomeHeads[] = "dropout on a part of the heads";
  if (args.head_start != 0) return unsupported("head_start", kSomeHeads);
  if (args.num_head_q_total != 0 && args.num_head_q_total != args.nhead_q) {
    return unsupported("num_head_q_total", kSomeHeads);
  }
  native.dropout.probability = args.p_drop;
  KILN_RETURN_IF_ERROR(add_seed(args, native.dropout));
  if (!args.s_randval) return {};
  native.dropout.random_bytes = {static_cast<std::uint8_t*>(args.rand_val_ptr),
                                 traits.is_group_mode ? 0 : args.batch_stride_randval,
                                 args.nhead_stride_randval, args.stride_randval};
  return require("rand_val_ptr", args.rand_val_ptr, "s_randval", lacks_scores(native));
}

// The types, sizes and tensors. It leaves out where the sequences lie.
template <class Traits, class Args>
Status start_call(const Traits& traits, const Args& args, AttentionArgs& native) {
  ForwardTypes types;
  KILN_RETURN_IF_ERROR(resolve_forward_types(traits.data_type, args.q_ptr, types));
  KILN_RETURN_IF_ERROR(check_equal("hdim_q", traits.hdim_q, args.hdim_q));
  KILN_RETURN_IF_ERROR(check_equal("hdim_v", traits.hdim_v, args.hdim_v));
  KILN_RETURN_IF_ERROR(
      check_equal("mask_type", static_cast<int>(traits.mask_type), args.mask_type));

  const bool group = traits.is_group_mode;
  // Without the type's name, nvcc 13 cannot compile this assignment in a template.
  native = AttentionArgs{
      .dtype = types.input,
      .batch = args.batch,
      .num_heads_q = args.nhead_q,
      .num_heads_kv = args.nhead_k,
      .head_dim_qk = args.hdim_q,
      .head_dim_v = args.hdim_v,
      .queries = {.max_length = group ? args.max_seqlen_q : args.seqlen_q},
      .q = {args.q_ptr, group ? 0 : args.batch_stride_q, args.nhead_stride_q, args.stride_q},
      .k = {args.k_ptr, group ? 0 : args.batch_stride_k, args.nhead_stride_k, args.stride_k},
      .v = {args.v_ptr, group ? 0 : args.batch_stride_v, args.nhead_stride_v, args.stride_v},
      .o = {args.o_ptr, group ? 0 : args.batch_stride_o, args.nhead_stride_o, args.stride_o},
      .scale = args.scale_s,
      .out_dtype = types.output,
      .v_layout = traits.is_v_rowmajor ? Layout::kRowMajor : Layout::kColumnMajor,
      .sink_logits = static_cast<const float*>(args.sink_ptr),
  };
  return {};
}

template <class Traits, class Args>
Status add_shared_features(const Traits& traits, const Args& args, AttentionArgs& native) {
  KILN_RETURN_IF_ERROR(add_lse(traits, args, native));
  KILN_RETURN_IF_ERROR(add_soft_cap(traits, args, native));
  KILN_RETURN_IF_ERROR(add_bias(traits, args, native));
  return to_native_mask(traits, args, native.mask);
}

inline Status to_native(const fmha_fwd_traits& traits, const fmha_fwd_args& args,
                        AttentionArgs& native) {
  const bool group = traits.is_group_mode;
  KILN_RETURN_IF_ERROR(start_call(traits, args, native));
  KILN_RETURN_IF_ERROR(check_starts("seqstart_q_ptr", args.seqstart_q_ptr, group));
  KILN_RETURN_IF_ERROR(check_starts("seqstart_k_ptr", args.seqstart_k_ptr, group));
  native.queries = to_sequences(native.queries.max_length, args.seqstart_q_ptr, args.seqlen_q_ptr,
                                args.cu_seqlen_q_ptr);
  native.keys = to_sequences(group ? kUnknownLength : args.seqlen_k, args.seqstart_k_ptr,
                             args.seqlen_k_ptr, args.cu_seqlen_k_ptr);
  if (traits.skip_min_seqlen_q) native.skip_up_to = std::max(args.min_seqlen_q, 0);
  KILN_RETURN_IF_ERROR(add_descales(traits, args, native));
  KILN_RETURN_IF_ERROR(add_dropout(traits, args, native));
  return add_shared_features(traits, args, native);
}

}  // namespace kiln::upstream

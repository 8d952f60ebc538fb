// Turns fmha_fwd()'s traits and arguments into a native call.
//
// Clients leave a field unset when the traits do not call for it, so no such field is read. What
// the native API validates is left to it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "fmha_fwd.hpp"
#include "kiln/attention.hpp"
#include "kiln/status.hpp"

namespace kiln::upstream {

inline Status unsupported(const std::string& field, const std::string& what) {
  return {StatusCode::kUnsupported, field + ": " + what + " is not supported"};
}

// Every data_type that upstream's forward pass knows, whether or not Kiln has kernels for it.
inline bool is_forward_data_type(std::string_view name) {
  constexpr std::string_view kNames[] = {"fp16", "bf16",    "fp32",   "fp8",
                                         "bf8",  "fp8bf16", "fp8fp32"};
  return std::ranges::find(kNames, name) != std::ranges::end(kNames);
}

// Whether Kiln has kernels for the features that these traits ask for.
inline Status check_features(const fmha_fwd_traits& traits) {
  if (!is_forward_data_type(traits.data_type)) {
    return invalid_argument("data_type",
                            '"' + traits.data_type + "\" is unknown; use fp16 or bf16");
  }
  if (!parse_data_type(traits.data_type)) return unsupported("data_type", traits.data_type);
  if (!traits.is_v_rowmajor) return unsupported("is_v_rowmajor", "column-major V");
  if (traits.has_logits_soft_cap) return unsupported("has_logits_soft_cap", "a soft cap");
  if (traits.bias_type == bias_enum::alibi) return unsupported("bias_type", "ALiBi");
  if (traits.bias_type != bias_enum::no_bias) return unsupported("bias_type", "a bias");
  if (traits.has_dropout) return unsupported("has_dropout", "dropout");
  if (traits.qscale_type != quant_scale_enum::no_scale) {
    return unsupported("qscale_type", "a quantisation scale");
  }
  if (traits.skip_min_seqlen_q) return unsupported("skip_min_seqlen_q", "skipping short sequences");
  if (traits.has_sink) return unsupported("has_sink", "a window with sink keys");
  return {};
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

inline Status check_agreement(const fmha_fwd_traits& traits, const fmha_fwd_args& args) {
  KILN_RETURN_IF_ERROR(check_equal("hdim_q", traits.hdim_q, args.hdim_q));
  KILN_RETURN_IF_ERROR(check_equal("hdim_v", traits.hdim_v, args.hdim_v));
  KILN_RETURN_IF_ERROR(
      check_equal("mask_type", static_cast<int>(traits.mask_type), args.mask_type));
  KILN_RETURN_IF_ERROR(check_starts("seqstart_q_ptr", args.seqstart_q_ptr, traits.is_group_mode));
  KILN_RETURN_IF_ERROR(check_starts("seqstart_k_ptr", args.seqstart_k_ptr, traits.is_group_mode));
  // An empty tensor may have no address.
  const bool has_rows = args.batch > 0 && args.nhead_q > 0 &&
                        (traits.is_group_mode ? args.max_seqlen_q : args.seqlen_q) > 0;
  if (traits.has_lse && has_rows && args.lse_ptr == nullptr) {
    return invalid_argument("lse_ptr", "is null, but has_lse is set");
  }
  return {};
}

inline Status to_native_mask(const fmha_fwd_args& args, Mask& mask) {
  switch (static_cast<mask_enum>(args.mask_type)) {
    case mask_enum::no_mask: mask = {}; return {};
    case mask_enum::mask_top_left:
    case mask_enum::window_generic:
      mask = {args.window_size_left, args.window_size_right, Mask::Alignment::kTopLeft};
      return {};
    case mask_enum::mask_bottom_right:
      mask = {args.window_size_left, args.window_size_right, Mask::Alignment::kBottomRight};
      return {};
  }
  return invalid_argument("mask_type", std::to_string(args.mask_type) + " is not a mask_enum");
}

inline Sequences to_sequences(std::int32_t max_length, const void* starts, const void* lengths,
                              const void* cumulative_lengths) {
  const auto indices = [](const void* data) { return static_cast<const std::int32_t*>(data); };
  return {.max_length = max_length,
          .starts = indices(starts),
          .lengths = indices(lengths),
          .cumulative_lengths = lengths != nullptr ? nullptr : indices(cumulative_lengths)};
}

inline Status to_native(const fmha_fwd_traits& traits, const fmha_fwd_args& args,
                        AttentionArgs& native) {
  KILN_RETURN_IF_ERROR(check_features(traits));
  if (args.sink_ptr != nullptr) return unsupported("sink_ptr", "a sink logit");
  KILN_RETURN_IF_ERROR(check_agreement(traits, args));

  const bool group = traits.is_group_mode;
  native = {
      .dtype = parse_data_type(traits.data_type).value_or(DataType{}),
      .batch = args.batch,
      .num_heads_q = args.nhead_q,
      .num_heads_kv = args.nhead_k,
      .head_dim_qk = args.hdim_q,
      .head_dim_v = args.hdim_v,
      .queries = to_sequences(group ? args.max_seqlen_q : args.seqlen_q, args.seqstart_q_ptr,
                              args.seqlen_q_ptr, args.cu_seqlen_q_ptr),
      .keys = to_sequences(group ? kUnknownLength : args.seqlen_k, args.seqstart_k_ptr,
                           args.seqlen_k_ptr, args.cu_seqlen_k_ptr),
      .q = {args.q_ptr, group ? 0 : args.batch_stride_q, args.nhead_stride_q, args.stride_q},
      .k = {args.k_ptr, group ? 0 : args.batch_stride_k, args.nhead_stride_k, args.stride_k},
      .v = {args.v_ptr, group ? 0 : args.batch_stride_v, args.nhead_stride_v, args.stride_v},
      .o = {args.o_ptr, group ? 0 : args.batch_stride_o, args.nhead_stride_o, args.stride_o},
      .scale = args.scale_s,
  };
  if (traits.has_lse) {
    native.lse = {static_cast<float*>(args.lse_ptr), group ? 0 : args.batch_stride_lse,
                  args.nhead_stride_lse};
  }
  return to_native_mask(args, native.mask);
}

}  // namespace kiln::upstream

// The definition of fmha_bwd(). Only the generated fmha_bwd_api.cpp includes this file.
#pragma once

#include <string_view>
#include <utility>

#include "ck_tile/fmha_bwd_adapter.hpp"
#include "ck_tile/fmha_field_names.hpp"
#include "ck_tile/host/launch.hpp"
#include "fmha_bwd.hpp"
#include "kiln/attention_backward_instances.hpp"

namespace kiln::upstream {

// As upstream_field(), for a field of AttentionBackwardArgs.
inline std::string_view upstream_backward_field(std::string_view native, bool group_mode) {
  static constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"scale", "scale"},
      {"lse.head_stride", "nhead_stride_lsed"},
      {"lse.batch_stride", "batch_stride_lsed"},
      {"dropout.random_bytes", "is_store_randval"},
      {"delta.data", "d_ptr"},
      {"delta.head_stride", "nhead_stride_lsed"},
      {"delta.batch_stride", "batch_stride_lsed"},
      {"d_o.data", "do_ptr"},
      {"dq.data", "dq_ptr"},
      {"dq.row_stride", "stride_dq"},
      {"dq.head_stride", "nhead_stride_dq"},
      {"dq.batch_stride", "batch_stride_dq"},
      {"dk.data", "dk_ptr"},
      {"dk.row_stride", "stride_dk"},
      {"dk.head_stride", "nhead_stride_dk"},
      {"dk.batch_stride", "batch_stride_dk"},
      {"dv.data", "dv_ptr"},
      {"dv.row_stride", "stride_dv"},
      {"dv.head_stride", "nhead_stride_dv"},
      {"dv.batch_stride", "batch_stride_dv"},
      {"dbias.data", "dbias_ptr"},
      {"dbias.row_stride", "stride_dbias"},
      {"dbias.head_stride", "nhead_stride_dbias"},
      {"dbias.batch_stride", "batch_stride_dbias"},
      {"dq_accumulator.sums.data", "dq_acc_ptr"},
      {"dq_accumulator.sums.row_stride", "stride_dq_acc"},
      {"dq_accumulator.sums.head_stride", "nhead_stride_dq_acc"},
      {"dq_accumulator.sums.batch_stride", "batch_stride_dq_acc"},
      {"dq_accumulator.split_stride", "split_stride_dq_acc"},
      {"d_sink_logits", "d_sink_ptr"},
  };
  constexpr std::string_view kForward = "forward.";
  if (native.starts_with(kForward)) native.remove_prefix(kForward.size());
  if (group_mode && native == "keys.max_length") return "max_seqlen_k";
  for (const auto& [from, to] : kNames) {
    if (from == native) return to;
  }
  return upstream_field(native, group_mode);
}

inline Status backward(const fmha_bwd_traits& traits, const fmha_bwd_args& args,
                       const ck_tile::stream_config& config, float& milliseconds) {
  AttentionBackwardArgs native;
  KILN_RETURN_IF_ERROR(to_native(traits, args, native));
  KILN_RETURN_IF_ERROR(validate(config));
  const Status status = explain_and_run(
      config, native.dq.data, [&] { return explain_attention_backward(native); },
      [&](Stream stream) { return attention_backward(native, stream); }, milliseconds);
  return with_upstream_fields(status, traits.is_group_mode, upstream_backward_field);
}

}  // namespace kiln::upstream

// NOLINTBEGIN(misc-definitions-in-headers,performance-unnecessary-value-param)
template <>
float fmha_bwd<2>(fmha_bwd_traits traits, fmha_bwd_args args,
                  const ck_tile::stream_config& config) {
  float milliseconds = 0;
  const kiln::Status status = kiln::upstream::backward(traits, args, config, milliseconds);
  return kiln::upstream::result_of(status, milliseconds);
}
// NOLINTEND(misc-definitions-in-headers,performance-unnecessary-value-param)

// Runs any of upstream's forward attention calls: adapt, log, time, and reword a refusal.
#pragma once

#include "ck_tile/fmha_field_names.hpp"
#include "ck_tile/fmha_fwd_adapter.hpp"
#include "ck_tile/fmha_fwd_kvcache_adapter.hpp"
#include "ck_tile/host/launch.hpp"
#include "kiln/attention.hpp"
#include "kiln/attention_instances.hpp"

namespace kiln::upstream {

inline Status run_native(const AttentionArgs& args, const ck_tile::stream_config& config,
                         float& milliseconds) {
  return explain_and_run(
      config, args.o.data, [&] { return explain_attention_forward(args); },
      [&](Stream stream) { return attention_forward(args, stream); }, milliseconds);
}

template <class Traits, class Args>
float forward(const Traits& traits, const Args& args, const ck_tile::stream_config& config) {
  float milliseconds = 0;
  const Status status = [&] {
    AttentionArgs native;
    KILN_RETURN_IF_ERROR(to_native(traits, args, native));
    KILN_RETURN_IF_ERROR(validate(config));
    return with_upstream_fields(run_native(native, config, milliseconds), traits.is_group_mode);
  }();
  return result_of(status, milliseconds);
}

}  // namespace kiln::upstream

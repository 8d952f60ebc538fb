// The definition of fmha_fwd_appendkv(). Only the generated fmha_fwd_appendkv_api.cpp includes this
// file.
#pragma once

#include <iostream>

#include "ck_tile/fmha_field_names.hpp"
#include "ck_tile/fmha_fwd_kvcache_adapter.hpp"
#include "ck_tile/host/launch.hpp"
#include "fmha_fwd.hpp"
#include "kiln/host/append_entry_points.hpp"

namespace kiln::upstream {

inline Status run_native(const AppendArgs& args, const ck_tile::stream_config& config,
                         float& milliseconds) {
  if (config.log_level_ > 0 || config.time_kernel_) {
    Device device;
    const AppendInstance* instance = nullptr;
    KILN_RETURN_IF_ERROR(host::select_append(args, device, instance));
    if (config.log_level_ > 0 && instance != nullptr) {
      std::cout << ", " << instance->name << std::flush;
    }
  }
  const auto launch = [&args](Stream stream) { return append_kv(args, stream); };
  if (!config.time_kernel_) return launch(config.stream_id_);
  return time_launch(config, args.lengths, launch, milliseconds);
}

}  // namespace kiln::upstream

// NOLINTBEGIN(misc-definitions-in-headers,performance-unnecessary-value-param)
float fmha_fwd_appendkv(fmha_fwd_appendkv_traits traits, fmha_fwd_appendkv_args args,
                        const ck_tile::stream_config& config) {
  using namespace kiln::upstream;
  float milliseconds = 0;
  const kiln::Status status = [&] {
    kiln::AppendArgs native;
    KILN_RETURN_IF_ERROR(to_native(traits, args, native));
    KILN_RETURN_IF_ERROR(validate(config));
    return with_upstream_fields(run_native(native, config, milliseconds), false);
  }();
  return result_of(status, milliseconds);
}
// NOLINTEND(misc-definitions-in-headers,performance-unnecessary-value-param)

// What the other forward APIs add to fwd. Each has generated files of its own, which a client may
// leave out: fmha_fwd_api.cpp has weak stand-ins for those that were not generated with it.
#pragma once

#include <span>
#include <string>

#include "kiln/attention_instances.hpp"
#include "kiln/kernel/attention/merge_params.hpp"
#include "kiln/kv_cache.hpp"
#include "kiln/merge.hpp"

namespace kiln::host {

std::span<const ForwardInstance> dense_instances();
std::span<const ForwardInstance> paged_instances();
std::span<const ForwardInstance> split_instances();
// Merges a split call's parts into its outputs. The device must be the current one.
Status merge_parts(const ForwardParams& call, const Device& device, Stream stream);

inline Status lacks_api(const std::string& argument, const std::string& api) {
  return {StatusCode::kUnsupported,
          argument + ": this build lacks " + api + "; add it to FMHA_FWD_ENABLE_APIS"};
}

}  // namespace kiln::host

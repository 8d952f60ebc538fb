// The definitions of the functions that merge. Only the generated table of merge kernels includes
// this.
#pragma once

#include "kiln/host/find_device.hpp"
#include "kiln/host/index_check.hpp"
#include "kiln/host/merge_dispatch.hpp"
#include "kiln/host/merge_validation.hpp"
#include "kiln/host/trace.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

Status merge_attention_states(const MergeArgs& args, Stream stream) {
  KILN_RETURN_IF_ERROR(host::environment().status);
  KILN_RETURN_IF_ERROR(host::validate(args));
  if (host::has_no_rows(args)) return {};
  Device device;
  KILN_RETURN_IF_ERROR(host::find_device(host::pointers_of(args), device));
  KILN_RETURN_IF_ERROR(host::trace("merge"));
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(device.index));
  const MergeParams params = host::merge_params(args);
  KILN_RETURN_IF_ERROR(host::check_if_asked(params, stream));
  return host::launch_merge(params, device, stream);
}

namespace host {

Status merge_parts(const ForwardParams& call, const Device& device, Stream stream) {
  return launch_merge(merge_params(call), device, stream);
}

}  // namespace host
}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

// The definition of append_kv(). Only the generated fmha_fwd_appendkv_api.cpp includes this, beside
// its table of instances.
#pragma once

#include <algorithm>
#include <string>

#include "kiln/host/append_plan.hpp"
#include "kiln/host/dispatch.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/host/index_check.hpp"
#include "kiln/host/trace.hpp"

namespace kiln::host {

struct TracedAppend {
  DataType dtype;
};

inline TraceLine trace_line(const TracedAppend& call) {
  return TraceLine("append").add("dtype", name_of(call.dtype));
}

// A valid call with no rows has no instance.
inline Status select_append(const AppendArgs& args, Device& device,
                            const AppendInstance*& instance) {
  KILN_RETURN_IF_ERROR(environment().status);
  KILN_RETURN_IF_ERROR(validate(args));
  if (has_no_rows(args)) return {};
  KILN_RETURN_IF_ERROR(find_device(pointers_of(args), device));
  KILN_RETURN_IF_ERROR(trace(TracedAppend{args.dtype}));
  instance = first_for(device, append_instances(),
                       [&](const AppendInstance& each) { return each.takes(args.dtype); });
  if (instance != nullptr) return {};
  return {StatusCode::kUnsupported, "no instance in this build appends " +
                                        std::string(name_of(args.dtype)) + " on " +
                                        std::string(name_of(device.target)) +
                                        "; widen GPU_TARGETS, FMHA_FWD_FILTER or FMHA_FWD_RECEIPT"};
}

}  // namespace kiln::host

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

Status append_kv(const AppendArgs& args, Stream stream) {
  Device device;
  const AppendInstance* instance = nullptr;
  KILN_RETURN_IF_ERROR(host::select_append(args, device, instance));
  if (instance == nullptr) return {};
  AppendParams params{};
  KILN_RETURN_IF_ERROR(host::plan_append(args, device, params));
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(device.index));
  KILN_RETURN_IF_ERROR(host::check_if_asked(params, stream));
  return host::start(*instance, params, device, stream);
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

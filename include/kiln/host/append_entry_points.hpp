// The definition of append_kv(). Only the generated fmha_fwd_appendkv_api.cpp includes this, beside
// its table of instances.
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>

#include "kiln/host/append_plan.hpp"
#include "kiln/host/environment.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/host/index_check.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

Status append_kv(const AppendArgs& args, Stream stream) {
  KILN_RETURN_IF_ERROR(host::environment().status);
  KILN_RETURN_IF_ERROR(host::validate(args));
  if (host::has_no_rows(args)) return {};
  Device device;
  KILN_RETURN_IF_ERROR(host::find_device(host::pointers_of(args), device));
  const AppendInstance* instance =
      host::first_for(device, append_instances(),
                      [&](const AppendInstance& each) { return each.takes(args.dtype); });
  if (instance == nullptr) {
    return {StatusCode::kUnsupported,
            "no instance in this build appends " + std::string(name_of(args.dtype)) + " on " +
                std::string(name_of(device.target)) +
                "; widen GPU_TARGETS, FMHA_FWD_FILTER or FMHA_FWD_RECEIPT"};
  }
  AppendParams params{};
  KILN_RETURN_IF_ERROR(host::plan_append(args, device, params));
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(device.index));
  KILN_RETURN_IF_ERROR(host::check_if_asked(params, stream));
  if (host::environment().log) std::fprintf(stderr, "kiln: %s\n", instance->name);
  return instance->launch(params, device, stream);
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

// The definitions of the native GEMM API's functions. Only the generated flatmm_api.cpp includes
// this, beside its table of instances.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/gemm_instances.hpp"
#include "kiln/host/gemm_dispatch.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

static Status run_gemm(const GemmArgs& args, const GemmInstance* instance, Stream stream) {
  host::PreparedGemm call;
  KILN_RETURN_IF_ERROR(call.prepare(args, instance));
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(call.device()));
  KILN_RETURN_IF_ERROR(call.check_if_asked(stream));
  return call.launch(stream);
}

Status gemm(const GemmArgs& args, Stream stream) { return run_gemm(args, nullptr, stream); }

Status gemm(const GemmArgs& args, const GemmInstance& instance, Stream stream) {
  return run_gemm(args, &instance, stream);
}

Status gemm_list(std::span<const GemmArgs> calls, Stream stream) {
  KILN_RETURN_IF_ERROR(host::environment().status);
  std::vector<host::PreparedGemm> prepared(calls.size());
  const auto of_call = [](std::size_t index, const Status& status) {
    if (status.ok()) return status;
    const char* joint = status.code() == StatusCode::kInvalidArgument ? "]." : "]: ";
    return Status{status.code(), "calls[" + std::to_string(index) + joint + status.message()};
  };
  runtime::DeviceGuard guard;
  const host::PreparedGemm* first = nullptr;  // That has rows.
  for (std::size_t i = 0; i < calls.size(); ++i) {
    host::PreparedGemm& call = prepared[i];
    KILN_RETURN_IF_ERROR(of_call(i, call.prepare(calls[i], nullptr)));
    if (call.empty()) continue;
    if (first == nullptr) {
      first = &call;
      KILN_RETURN_IF_ERROR(guard.enter(call.device()));
    } else if (call.device() != first->device()) {
      return of_call(i, invalid_argument("a.data", "is on device " + std::to_string(call.device()) +
                                                       ", but an earlier call is on device " +
                                                       std::to_string(first->device())));
    }
    KILN_RETURN_IF_ERROR(of_call(i, call.check_if_asked(stream)));
  }
  for (const host::PreparedGemm& call : prepared) KILN_RETURN_IF_ERROR(call.launch(stream));
  return {};
}

std::size_t gemm_workspace_bytes(const GemmArgs& args) {
  if (!host::validate_shape(args).ok() || host::has_no_output(args)) return 0;
  host::GemmCall call = host::call_of(args);
  const host::NamedPointer weight[]{{"weight.data", args.weight.data, 16, false}};
  if (!host::bind_to_device(weight, args.pipeline, call).ok()) return 0;
  call.workspace.bytes = SIZE_MAX;
  return host::select(call).plan.workspace_bytes;
}

GemmChoice explain_gemm(const GemmArgs& args) { return host::PreparedGemm().explain(args); }

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

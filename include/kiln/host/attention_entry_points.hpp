// The definitions of the native API's functions. Only the generated fmha_fwd_api.cpp includes
// this, beside its table of instances, so that the generated files are all that a client compiles.
#pragma once

#include <string>

#include "kiln/attention_instances.hpp"
#include "kiln/host/attention_dispatch.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

std::size_t attention_forward_workspace_bytes(const AttentionArgs& args) {
  return host::workspace_bytes(args);
}

Status attention_forward(const AttentionArgs& args, Stream stream) {
  host::ForwardCall call;
  KILN_RETURN_IF_ERROR(host::prepare(args, call));
  if (host::has_no_rows(args)) return {};
  const ForwardInstance* instance = host::select(call);
  return instance == nullptr ? host::no_instance(call) : host::launch(*instance, call, stream);
}

Status attention_forward(const AttentionArgs& args, const ForwardInstance& instance,
                         Stream stream) {
  host::ForwardCall call;
  KILN_RETURN_IF_ERROR(host::prepare(args, call));
  if (host::has_no_rows(args)) return {};
  if (const char* refusal = host::refusal(instance.config, call); refusal != nullptr) {
    return {StatusCode::kUnsupported,
            std::string("instance: ") + instance.name + " cannot serve the call: " + refusal};
  }
  return host::launch(instance, call, stream);
}

ForwardChoice explain_attention_forward(const AttentionArgs& args) {
  host::ForwardCall call;
  const Status status = host::prepare(args, call);
  if (!status.ok() || host::has_no_rows(args)) return {.status = status};
  return host::explain(call);
}

std::string ForwardChoice::describe() const {
  if (status.ok() && chosen == nullptr) return "the call has no rows, so nothing is launched\n";
  std::string text = (chosen != nullptr ? chosen->name : status.message()) + "\n";
  for (const auto& [instance, refusal] : candidates) {
    if (refusal == nullptr) break;
    text += std::string("  not ") + instance->name + ": " + refusal + "\n";
  }
  return text;
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

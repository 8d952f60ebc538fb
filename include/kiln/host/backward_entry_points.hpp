// The definitions of the native backward API's functions. Only the generated fmha_bwd_api.cpp
// includes this, beside its table of instances.
#pragma once

#include <algorithm>

#include "kiln/attention_backward_instances.hpp"
#include "kiln/host/backward_dispatch.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

std::size_t attention_backward_workspace_bytes(const AttentionBackwardArgs& args) {
  const host::BackwardWorkspace workspace(args);
  const auto cuts = [](const BackwardInstance& each) { return host::cuts_queries(each.config); };
  const bool has_use = workspace.best_bytes() > workspace.bytes() &&
                       std::ranges::any_of(attention_backward_instances(), cuts);
  return has_use ? workspace.best_bytes() : workspace.bytes();
}

Status attention_backward(const AttentionBackwardArgs& args, Stream stream) {
  host::BackwardPlan plan;
  KILN_RETURN_IF_ERROR(host::make_plan(args, nullptr, plan));
  return host::launch(plan, stream);
}

Status attention_backward(const AttentionBackwardArgs& args, const BackwardInstance& instance,
                          Stream stream) {
  host::BackwardPlan plan;
  KILN_RETURN_IF_ERROR(host::make_plan(args, &instance, plan));
  return host::launch(plan, stream);
}

BackwardChoice explain_attention_backward(const AttentionBackwardArgs& args) {
  return host::explain(args);
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

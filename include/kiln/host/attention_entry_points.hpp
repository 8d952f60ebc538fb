// The definitions of the native API's functions. Only the generated fmha_fwd_api.cpp includes
// this, beside its table of instances, so that the generated files are all that a client compiles.
#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

#include "kiln/attention_instances.hpp"
#include "kiln/host/attention_dispatch.hpp"
#include "kiln/host/optional_apis.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

// Of instances that serve a call equally well the first is chosen, so the plainest come first.
std::span<const ForwardInstance> attention_forward_instances() {
  static const std::vector<ForwardInstance> joined = [] {
    std::vector<ForwardInstance> all;
    for (const auto table : {host::dense_instances, host::paged_instances, host::split_instances}) {
      std::ranges::copy(table(), std::back_inserter(all));
    }
    return all;
  }();
  return joined;
}

static host::ForwardTable built_in_table() {
  return {attention_forward_instances(),
          "widen FMHA_FWD_ENABLE_APIS, FMHA_FWD_RECEIPT, FMHA_FWD_FILTER and FMHA_FWD_OPTDIM, and "
          "keep KILN_GENERAL_INSTANCES on",
          merge_instances().empty() ? nullptr : host::merge_parts};
}

static Status prepare_built_in(const AttentionArgs& args, host::ForwardCall& call) {
  KILN_RETURN_IF_ERROR(host::prepare(args, built_in_table(), call));
  return host::has_no_rows(args) ? Status{} : host::trace(call);
}

std::size_t attention_forward_workspace_bytes(const AttentionArgs& args) {
  return host::best_workspace_bytes(args, attention_forward_instances());
}

Status attention_forward(const AttentionArgs& args, Stream stream) {
  host::ForwardCall call;
  KILN_RETURN_IF_ERROR(prepare_built_in(args, call));
  if (host::has_no_rows(args)) return {};
  return host::launch_best(call, stream);
}

Status attention_forward(const AttentionArgs& args, const ForwardInstance& instance,
                         Stream stream) {
  host::ForwardCall call;
  KILN_RETURN_IF_ERROR(prepare_built_in(args, call));
  if (host::has_no_rows(args)) return {};
  return host::launch_if_fit(instance, call, stream);
}

ForwardChoice explain_attention_forward(const AttentionArgs& args) {
  host::ForwardCall call;
  const Status status = prepare_built_in(args, call);
  if (!status.ok() || host::has_no_rows(args)) return {.status = status};
  return host::explain(call);
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

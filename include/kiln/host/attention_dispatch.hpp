// The way of a forward call: validate, find the device, select, launch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "kiln/host/attention_params.hpp"
#include "kiln/host/attention_selection.hpp"
#include "kiln/host/attention_validation.hpp"
#include "kiln/host/dispatch.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/host/index_check.hpp"
#include "kiln/host/optional_apis.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/host/trace.hpp"

namespace kiln::host {

inline Status prepare(const AttentionArgs& args, const ForwardTable& table, ForwardCall& call) {
  call.table = table;
  KILN_RETURN_IF_ERROR(environment().status);
  KILN_RETURN_IF_ERROR(validate(args));
  const auto pointers = pointers_of(args);
  KILN_RETURN_IF_ERROR(
      find_device({pointers.data(), has_no_rows(args) ? 0 : pointers.size()}, call.device));
  call.params = make_params(args);
  call.dtype = args.dtype;
  call.pipeline = pipeline_for(args.pipeline);
  call.family = family_for(call.device, table.instances);
  return {};
}

// What the call needs, and room for the pieces of cut tiles if the table's kernels can use it. The
// call need not be valid.
inline std::size_t best_workspace_bytes(const AttentionArgs& args,
                                        std::span<const ForwardInstance> instances) {
  const std::size_t needed = workspace_bytes(args);
  if (!check_sizes(args).ok() || !check_cache(args.cache, args.batch).ok() || has_no_rows(args) ||
      is_split(args)) {
    return needed;
  }
  const ForwardParams params = make_params(args);
  const std::size_t pieces = PieceWorkspace::bytes(params);
  const auto cuts = [&](const ForwardInstance& instance) {
    const ForwardConfig& config = instance.config;
    return cuts_tiles(config) && config.dtype == args.dtype && config.kv_dtype == params.kv_dtype &&
           holds_heads(config, params);
  };
  return pieces > needed && std::ranges::any_of(instances, cuts) ? pieces : needed;
}

inline TraceLine trace_line(const ForwardCall& call) {
  const ForwardParams& params = call.params;
  return TraceLine("attention")
      .add("dtype", name_of(call.dtype))
      .add("kv_dtype", name_of(params.kv_dtype))
      .add("head_dim_qk", params.head_dim_qk)
      .add("head_dim_v", params.head_dim_v)
      .add_features({{"group_mode", params.queries.starts != nullptr},
                     {"mask", params.masked},
                     {"soft_cap", params.soft_cap.cap != 0},
                     {"bias", params.bias.data != nullptr},
                     {"alibi", params.alibi.slopes != nullptr},
                     {"dropout", params.dropout.probability != 0},
                     {"lse", params.lse.data != nullptr},
                     {"skip", params.skip_up_to != 0},
                     {"paged", params.cache.paged()},
                     {"split", is_split(params)},
                     {"latent", params.latent}});
}

// The argument of a cache or a split without which the call would have an instance, or null.
inline const char* unserved_argument(ForwardCall call) {
  call.params.kv_dtype = call.dtype;
  if (select(call) != nullptr) return "kv_dtype";
  call.params.partials = {};
  if (select(call) != nullptr) return "num_splits";
  call.params.cache.block_table = nullptr;
  return select(call) != nullptr ? "cache.block_table" : nullptr;
}

// Names the argument that left the call without an instance.
inline Status no_instance(ForwardCall call) {
  const std::string target(name_of(call.device.target));
  if (is_other_target(call.family, call.table.instances))
    return lacks_target("kernels", call.device);
  if (is_split(call.params) && call.table.merge == nullptr)
    return lacks_api("num_splits", "fwd_splitkv");
  const Pipeline forced = std::exchange(call.pipeline, Pipeline::kAuto);
  if (forced != Pipeline::kAuto && select(call) != nullptr) {
    return lacks_pipeline("pipeline", forced, "instance", call.device);
  }
  if (const char* argument = unserved_argument(call)) {
    return unsupported(std::string(argument) + ": no instance in this build serves it with these " +
                       "types and head sizes on " + target + "; " + call.table.remedy);
  }
  return unsupported("no instance in this build serves " + std::string(name_of(call.dtype)) +
                     " with head sizes " + std::to_string(call.params.head_dim_qk) + "/" +
                     std::to_string(call.params.head_dim_v) + " and these options on " + target +
                     "; " + call.table.remedy);
}

inline ForwardChoice explain(const ForwardCall& whole) {
  const Route routed = route(whole);
  const ForwardCall& call = routed.call;
  ForwardChoice choice{
      .status = {}, .chosen = routed.instance, .for_short_sequences = routed.short_instance};
  if (choice.chosen == nullptr) choice.status = no_instance(call);
  for (const ForwardInstance& instance : call.table.instances) {
    if (instance.config.family == call.family && instance.config.dtype == call.dtype &&
        holds_heads(instance.config, call.params)) {
      choice.candidates.push_back({&instance, refusal(instance.config, call)});
    }
  }
  std::ranges::stable_sort(choice.candidates, {}, [&](const ForwardCandidate& candidate) {
    return rank(candidate.instance->config, call);
  });
  return choice;
}

inline Status launch(const Route& route, const ForwardCall& call, Stream stream) {
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(call.device.index));
  KILN_RETURN_IF_ERROR(check_if_asked(call.params, stream));
  if (route.short_instance != nullptr) {
    KILN_RETURN_IF_ERROR(
        start(*route.short_instance, route.short_call.params, call.device, stream));
  }
  KILN_RETURN_IF_ERROR(start(*route.instance, route.call.params, call.device, stream));
  return is_split(call.params) ? call.table.merge(call.params, call.device, stream) : Status{};
}

inline Status launch_best(const ForwardCall& call, Stream stream) {
  const Route routed = route(call);
  return routed.instance == nullptr ? no_instance(routed.call) : launch(routed, call, stream);
}

inline Status launch_if_fit(const ForwardInstance& instance, const ForwardCall& call,
                            Stream stream) {
  const bool same_variant = instance.variant == call.table.instances.front().variant;
  const char* reason = same_variant ? refusal(instance.config, call) : "it is for another variant";
  if (reason != nullptr) return cannot_serve(instance.name, reason);
  return launch({call, &instance}, call, stream);
}

}  // namespace kiln::host

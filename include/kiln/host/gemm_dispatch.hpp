// The way of a GEMM call, dense, grouped or routed: find the device, select, launch.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "kiln/host/dispatch.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/host/gemm_index_check.hpp"
#include "kiln/host/gemm_selection.hpp"
#include "kiln/host/gemm_validation.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/host/trace.hpp"

namespace kiln::host {

// Gives the call the device that holds its memory, and the instances to choose among.
inline Status bind_to_device(std::span<const NamedPointer> pointers, Pipeline pipeline,
                             GemmCall& call) {
  KILN_RETURN_IF_ERROR(environment().status);
  KILN_RETURN_IF_ERROR(find_device(pointers, call.device));
  call.instances = gemm_instances();
  call.family = family_for(call.device, call.instances);
  call.pipeline = pipeline_for(pipeline);
  return {};
}

inline TraceLine trace_line(const GemmCall& call) {
  const GemmParams& params = call.params;
  const auto word = [](DataType type, Scaling scaling) {
    return scaling == Scaling::kMx ? "mxfp" + std::to_string(bits_of(type))
                                   : std::string(name_of(type));
  };
  return TraceLine("gemm")
      .add("a", word(params.a.dtype, params.a_scales.scaling))
      .add("w", word(params.weight.format.dtype, params.weight.format.scaling))
      .add_features({{"block_scales", has_block_scales(params)},
                     {"routed", params.is_routed()},
                     {"gated", params.is_gated()}});
}

// Names the argument that left the call without an instance.
inline Status no_instance(GemmCall call) {
  if (is_other_target(call.family, call.instances))
    return lacks_target("GEMM kernels", call.device);
  const Pipeline forced = std::exchange(call.pipeline, Pipeline::kAuto);
  if (forced != Pipeline::kAuto && select(call).instance != nullptr) {
    return lacks_pipeline("pipeline", forced, "instance of GEMM", call.device);
  }
  const auto [w_dtype, w_scaling] = call.params.weight.format;
  return unsupported("no instance in this build multiplies " +
                     format_name(call.params.a.dtype, call.params.a_scales.scaling) + " by " +
                     format_name(w_dtype, w_scaling) + " with these options on " +
                     std::string(name_of(call.device.target)) +
                     "; widen FLATMM_FILTER, and keep KILN_GENERAL_INSTANCES on");
}

// The given instance, or the best if that is null.
inline Status choose(const GemmCall& call, const GemmInstance* given, GemmSelection& selection) {
  KILN_RETURN_IF_ERROR(trace(call));
  if (given != nullptr) {
    if (const char* reason = refusal(given->config, call)) return cannot_serve(given->name, reason);
  }
  selection = given != nullptr ? planned(*given, call) : select(call);
  if (selection.instance == nullptr) return no_instance(call);
  if (selection.plan.workspace_bytes <= call.workspace.bytes) return {};
  return invalid_argument("workspace.bytes",
                          "must be at least " + std::to_string(selection.plan.workspace_bytes) +
                              " for this split_k, but is " + std::to_string(call.workspace.bytes));
}

inline GemmChoice explain(const GemmCall& call) {
  GemmSelection selection;
  GemmChoice choice{.status = choose(call, nullptr, selection)};
  if (choice.status.ok()) choice.chosen = selection.instance;
  for (const GemmInstance& instance : call.instances) {
    if (instance.config.family == call.family && takes_types(instance.config, call.params)) {
      choice.candidates.push_back({&instance, refusal(instance.config, call)});
    }
  }
  std::ranges::stable_sort(choice.candidates, {}, [&](const Candidate<GemmInstance>& candidate) {
    return rank(planned(*candidate.instance, call));
  });
  return choice;
}

inline GemmParams planned_params(const GemmCall& call, const GemmPlan& plan) {
  GemmParams params = call.params;
  params.split_k = plan.split_k;
  params.partials = plan.workspace_bytes > 0 ? static_cast<float*>(call.workspace.data) : nullptr;
  params.persistent = plan.persistent;
  params.sharing = plan.sharing;
  params.row_tiles = plan.row_tiles;
  return params;
}

// The call's device must be the current one.
inline Status launch(const GemmSelection& selection, const GemmCall& call, Stream stream) {
  return start(*selection.instance, planned_params(call, selection.plan), call.device, stream);
}

inline GemmCall call_of(const GemmArgs& args) {
  return {.params = {.m = args.m,
                     .a = args.a,
                     .a_scales = args.a_scales,
                     .weight = args.weight,
                     .c = args.c,
                     .bias = args.bias,
                     .groups = args.groups},
          .split_k = args.split_k,
          .schedule = args.schedule,
          .workspace = args.workspace};
}

// A call of the dense or grouped API, and all that its launch needs.
class PreparedGemm {
 public:
  // Leaves the choice to the selector, if `instance` is null.
  Status prepare(const GemmArgs& args, const GemmInstance* instance) {
    KILN_RETURN_IF_ERROR(prepare_call(args));
    return empty() ? Status{} : choose(call_, instance, selection_);
  }

  GemmChoice explain(const GemmArgs& args) {
    const Status status = prepare_call(args);
    return !status.ok() || empty() ? GemmChoice{.status = status} : host::explain(call_);
  }

  bool empty() const { return call_.params.m == 0 || call_.params.weight.n == 0; }
  int device() const { return call_.device.index; }

  // For these two, the call's device must be the current one.
  Status check_if_asked(Stream stream) const {
    if (empty() || call_.params.groups.grouping == Grouping::kNone) return {};
    return run_check_if_asked(stream, [&] { return check_group_indices(call_.params); });
  }
  Status launch(Stream stream) const {
    return empty() ? Status{} : host::launch(selection_, call_, stream);
  }

 private:
  Status prepare_call(const GemmArgs& args) {
    KILN_RETURN_IF_ERROR(validate(args));
    call_ = call_of(args);
    const auto pointers = pointers_of(args);
    return bind_to_device({pointers.data(), empty() ? 0 : pointers.size()}, args.pipeline, call_);
  }

  GemmCall call_;
  GemmSelection selection_;
};

}  // namespace kiln::host

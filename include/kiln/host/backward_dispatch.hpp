// The way of a backward call: validate, find the device, select its kernels, launch them.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "kiln/host/backward_params.hpp"
#include "kiln/host/backward_selection.hpp"
#include "kiln/host/dispatch.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/host/trace.hpp"

namespace kiln::host {

// A call's kernels, in the order of BackwardKernel. Those that it does not need are null.
struct BackwardPlan {
  BackwardCall call{};
  std::array<const BackwardInstance*, 5> kernels{};

  const BackwardInstance*& operator[](BackwardKernel kernel) {
    return kernels[static_cast<int>(kernel)];
  }
};

inline TraceLine trace_line(const BackwardCall& call) {
  const ForwardParams& forward = call.params.forward;
  return TraceLine("backward")
      .add("dtype", name_of(call.dtype))
      .add("head_dim_qk", forward.head_dim_qk)
      .add("head_dim_v", forward.head_dim_v)
      .add_features({{"group_mode", forward.queries.starts != nullptr},
                     {"mask", forward.masked},
                     {"soft_cap", forward.soft_cap.cap != 0},
                     {"bias", forward.bias.data != nullptr},
                     {"alibi", forward.alibi.slopes != nullptr},
                     {"dropout", forward.dropout.probability != 0},
                     {"dbias", call.params.dbias.data != nullptr},
                     {"deterministic", call.params.deterministic}});
}

inline Status prepare(const AttentionBackwardArgs& args, BackwardCall& call) {
  KILN_RETURN_IF_ERROR(environment().status);
  KILN_RETURN_IF_ERROR(validate(args));
  KILN_RETURN_IF_ERROR(find_device(pointers_of(args), call.device));
  call.instances = attention_backward_instances();
  call.params = make_params(args);
  call.dtype = args.forward.dtype;
  call.pipeline = pipeline_for(args.forward.pipeline);
  call.family = family_for(call.device, call.instances);
  return trace(call);
}

// Names the argument that left the call without a kernel of that kind.
inline Status no_instance(BackwardKernel kernel, BackwardCall call) {
  const std::string target(name_of(call.device.target));
  if (is_other_target(call.family, call.instances))
    return lacks_target("backward kernels", call.device);
  const Pipeline forced = std::exchange(call.pipeline, Pipeline::kAuto);
  if (forced != Pipeline::kAuto && select(kernel, call) != nullptr) {
    return lacks_pipeline("forward.pipeline", forced, "instance of backward", call.device);
  }
  constexpr std::array kWords{"dot_do_o", "extras", "backward", "convert_dq", "sum_heads"};
  return unsupported(std::string("no ") + kWords[static_cast<int>(kernel)] +
                     " instance in this build serves " + std::string(name_of(call.dtype)) +
                     " with head sizes " + std::to_string(call.params.forward.head_dim_qk) + "/" +
                     std::to_string(call.params.forward.head_dim_v) + " and these options on " +
                     target +
                     "; widen FMHA_BWD_RECEIPT, FMHA_BWD_FILTER and FMHA_BWD_OPTDIM, and keep "
                     "KILN_GENERAL_INSTANCES on");
}

// Chooses all of a call's kernels, but the main one if that is given.
inline Status make_plan(const AttentionBackwardArgs& args, const BackwardInstance* main,
                        BackwardPlan& plan) {
  BackwardCall& call = plan.call;
  const auto choose = [&](BackwardKernel kernel) {
    plan[kernel] = select(kernel, call);
    return plan[kernel] != nullptr ? Status{} : no_instance(kernel, call);
  };
  KILN_RETURN_IF_ERROR(prepare(args, call));
  if (main == nullptr) {
    KILN_RETURN_IF_ERROR(choose(BackwardKernel::kMain));
  } else if (const char* reason = refusal(main->config, BackwardKernel::kMain, call)) {
    return cannot_serve(main->name, reason);
  } else {
    plan[BackwardKernel::kMain] = main;
  }
  const BackwardConfig& config = plan[BackwardKernel::kMain]->config;
  BackwardWorkspace(args).mark_zeros(config, call.params);
  if (!needs_splits(config, call.params)) call.params.dq_split_stride = 0;
  call.params.dq_split_keys = config.block_n;
  const PartCounts parts = best_parts(call.params, config, call.device);
  call.params.head_parts.count = parts.of_group;
  call.params.query_parts.count = parts.of_queries;
  if (parts != PartCounts{}) KILN_RETURN_IF_ERROR(choose(BackwardKernel::kSumHeads));
  KILN_RETURN_IF_ERROR(choose(BackwardKernel::kDot));
  if (needs_extras(call.params)) KILN_RETURN_IF_ERROR(choose(BackwardKernel::kExtras));
  return needs_convert(config, call.params) ? choose(BackwardKernel::kConvert) : Status{};
}

inline BackwardChoice explain(const AttentionBackwardArgs& args) {
  BackwardPlan plan;
  BackwardChoice choice{.status = make_plan(args, nullptr, plan)};
  if (choice.status.ok()) choice.chosen = plan[BackwardKernel::kMain];
  const BackwardCall& call = plan.call;
  for (const BackwardInstance& instance : call.instances) {
    const BackwardConfig& config = instance.config;
    if (config.kernel == BackwardKernel::kMain && config.family == call.family &&
        config.dtype == call.dtype && holds_heads(config, call.params.forward)) {
      choice.candidates.push_back({&instance, refusal(config, BackwardKernel::kMain, call)});
    }
  }
  std::ranges::stable_sort(choice.candidates, {},
                           [](const auto& candidate) { return rank(candidate.instance->config); });
  return choice;
}

inline Status launch(const BackwardPlan& plan, Stream stream) {
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(plan.call.device.index));
  for (const BackwardInstance* instance : plan.kernels) {
    if (instance == nullptr) continue;
    const BackwardParams& params = plan.call.params;
    const bool is_main = instance->config.kernel == BackwardKernel::kMain;
    KILN_RETURN_IF_ERROR(
        start(*instance, is_main ? with_parts_as_heads(params) : params, plan.call.device, stream));
  }
  return {};
}

}  // namespace kiln::host

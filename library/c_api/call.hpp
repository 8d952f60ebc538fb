// What the C ABI's calls share if they have a choice of kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "kiln/choice.hpp"
#include "kiln/kiln.h"
#include "kiln/types.hpp"

namespace kiln::c_api {

// The native form of a caller's struct.
template <class Args>
struct Call {
  Args args;
  bool general_only = false;
};

inline Workspace to_workspace(const kiln_workspace& workspace) {
  return {workspace.data, workspace.bytes};
}

inline Pipeline to_pipeline(std::int32_t pipeline) {
  return pipeline == KILN_PIPELINE_GENERAL ? Pipeline::kV2 : static_cast<Pipeline>(pipeline);
}

// The choice as it would be if only general instances were built.
template <class Instance>
Choice<Instance> among_general(Choice<Instance> choice) {
  if (choice.chosen == nullptr) return choice;
  for (auto& [instance, refusal] : choice.candidates) {
    if (!instance->config.general) refusal = "a general instance was asked for";
    choice.chosen = instance;
    if (refusal == nullptr) return choice;
  }
  return {.status = {StatusCode::kUnsupported,
                     "pipeline: no general instance serves this call; keep "
                     "KILN_GENERAL_INSTANCES on"}};
}

// This thread's latest kiln_choice, and its text.
struct Explanation {
  kiln_choice choice{};
  std::string text;

  // Empties it, and points the caller at it. A call of two kernels has one for each.
  static Explanation& start(const kiln_choice** out, std::size_t kernel = 0) noexcept {
    thread_local std::array<Explanation, 2> of_kernels;
    Explanation& latest = of_kernels[kernel];
    latest.choice = {
        .instance = nullptr, .explanation = "", .pipeline = KILN_PIPELINE_AUTO, .general = 0};
    if (out != nullptr) *out = &latest.choice;
    return latest;
  }

  template <class Instance>
  Status finish(const Choice<Instance>& native) {
    text = native.describe();
    choice.explanation = text.c_str();
    if (native.chosen != nullptr) {
      choice.instance = native.chosen->name;
      choice.pipeline = static_cast<int>(native.chosen->config.pipeline);
      choice.general = native.chosen->config.general ? 1 : 0;
    }
    return native.status;
  }
};

}  // namespace kiln::c_api

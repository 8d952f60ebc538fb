// The steps of dispatch that all operations share.
#pragma once

#include <algorithm>
#include <cstdio>
#include <span>
#include <string>

#include "kiln/choice.hpp"
#include "kiln/host/device.hpp"
#include "kiln/host/environment.hpp"

namespace kiln::host {

inline bool serves(Feature feature, bool wanted) {
  return feature == Feature::kDynamic || (feature == Feature::kOn) == wanted;
}

template <class Instance>
bool is_built(Family family, std::span<const Instance> instances) {
  return std::ranges::any_of(
      instances, [&](const Instance& instance) { return instance.config.family == family; });
}

// Only a trace leaves a table empty, and GPU_TARGETS is then not at fault.
template <class Instance>
bool is_other_target(Family family, std::span<const Instance> instances) {
  return !instances.empty() && !is_built(family, instances);
}

// Whose instances the device gets. Hopper runs sm_80 code too.
template <class Instance>
Family family_for(const Device& device, std::span<const Instance> instances) {
  const Family own = family_of(device.target);
  return own == Family::kSm90 && !is_built(own, instances) ? Family::kSm80 : own;
}

inline Pipeline pipeline_for(Pipeline asked) {
  return asked == Pipeline::kAuto ? environment().pipeline : asked;
}

inline Status unsupported(const std::string& message) {
  return {StatusCode::kUnsupported, message};
}

inline Status lacks_target(const std::string& kernels, const Device& device) {
  return unsupported("this build has no " + kernels + " for " +
                     std::string(name_of(device.target)) + "; add it to GPU_TARGETS");
}

inline Status lacks_pipeline(const std::string& argument, Pipeline forced, const std::string& kind,
                             const Device& device) {
  return unsupported(argument + ": no " + (forced == Pipeline::kV3 ? "v3 " : "v2 ") + kind +
                     " serves this call on " + std::string(name_of(device.target)));
}

inline Status cannot_serve(const std::string& instance, const char* reason) {
  return unsupported("instance: " + instance + " cannot serve the call: " + reason);
}

// Launches it on the device, which must be the current one.
template <class Instance, class Params>
Status start(const Instance& instance, const Params& params, const Device& device, Stream stream) {
  if (environment().log) std::fprintf(stderr, "kiln: %s\n", instance.name);
  return instance.launch(params, device, stream);
}

}  // namespace kiln::host

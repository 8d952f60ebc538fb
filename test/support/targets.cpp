#include "support/targets.hpp"

#include <algorithm>

#include "kiln/attention_instances.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {
namespace {

// A build may hold a family for only some of its chips.
bool is_built(Target target) {
  const ScopedOptions options({.target = target});
  Device device{};
  return !kEmulated || runtime::describe_device(0, device).ok();
}

}  // namespace

std::vector<Target> targets() {
  if (int index = 0; !kEmulated && runtime::current_device(index).ok()) {
    return {current_device().target};
  }
  std::vector<Target> built;
  for (const Target target : kTargets) {
    const auto runs_there = [&](const ForwardInstance& instance) {
      return instance.config.family == family_of(target);
    };
    if (is_built(target) && std::ranges::any_of(attention_forward_instances(), runs_there))
      built.push_back(target);
  }
  return built;
}

Device current_device() {
  int index = 0;
  Device device{};
  reference::throw_if_error(runtime::current_device(index));
  reference::throw_if_error(runtime::describe_device(index, device));
  return device;
}

}  // namespace kiln::test

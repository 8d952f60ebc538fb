// Which device a call runs on, and which instance runs there.
#pragma once

#include <span>
#include <string>

#include "kiln/host/checks.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::host {

// The device that holds the call's memory, or the current one if any could reach it all.
inline Status find_device(std::span<const NamedPointer> pointers, Device& device) {
  int current = 0;
  KILN_RETURN_IF_ERROR(runtime::current_device(current));
  int owner = kEveryDevice;
  for (const NamedPointer& argument : pointers) {
    if (argument.pointer == nullptr) continue;
    int index = kEveryDevice;
    KILN_RETURN_IF_ERROR(runtime::device_of(argument.pointer, index));
    if (index == kHostOnly) return invalid_argument(argument.name, "is not in device memory");
    if (owner == kEveryDevice) owner = index;
    if (index != kEveryDevice && index != owner) {
      return invalid_argument(argument.name, "is on device " + std::to_string(index) +
                                                 ", but other arguments are on device " +
                                                 std::to_string(owner));
    }
  }
  return runtime::describe_device(owner == kEveryDevice ? current : owner, device);
}

// The first of the device's instances that suits the call, or null. Hopper runs sm_80 code too.
template <class Instance, class Suits>
const Instance* first_for(const Device& device, std::span<const Instance> instances, Suits suits) {
  const Family own = family_of(device.target);
  for (const Family family : {own, own == Family::kSm90 ? Family::kSm80 : own}) {
    for (const Instance& instance : instances) {
      if (instance.family == family && suits(instance)) return &instance;
    }
  }
  return nullptr;
}

template <class Instance>
const Instance* first_for(const Device& device, std::span<const Instance> instances) {
  return first_for(device, instances, [](const Instance& /*instance*/) { return true; });
}

}  // namespace kiln::host

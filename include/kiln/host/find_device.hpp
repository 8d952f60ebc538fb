// Which device a call runs on.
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

}  // namespace kiln::host

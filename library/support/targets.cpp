#include "support/targets.hpp"

#include <string>
#include <string_view>

#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {

std::vector<Target> targets() {
  if (int index = 0; !kEmulated && runtime::current_device(index).ok()) {
    return {current_device().target};
  }
  std::vector<Target> built;
  for (const Target target : kTargets) {
    const std::string listed = std::string(",").append(name_of(target)).append(",");
    if (std::string_view("," KILN_BUILT_TARGETS ",").find(listed) != std::string_view::npos) {
      built.push_back(target);
    }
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

// How an instruction ends the launch. The lane's fiber catches the exception, and the cluster adds
// the names of the kernel, the block and the lane.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace kiln::emulator {

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// By value, so that a check which passes need not keep the parts of its message in memory.
template <class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[noreturn, gnu::cold, gnu::noinline]] void fault(Parts... parts) {
  throw std::runtime_error(join(parts...));
}

}  // namespace kiln::emulator

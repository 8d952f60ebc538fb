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

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fault(Parts... parts) {
  throw std::runtime_error(join(parts...));
}

}  // namespace kiln::emulator

// KILN_TRACE: a line for each instance that a process needs, which codegen/trace.py reads.
#pragma once

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>

#include "kiln/host/environment.hpp"
#include "kiln/status.hpp"

namespace kiln::host {

// The slot that holds the name, else a free one, else null. It takes no lock, which a child of
// fork() could inherit held.
inline std::atomic<const char*>* trace_slot(const char* name) {
  static std::array<std::atomic<const char*>, 4093> slots{};
  const std::size_t first = reinterpret_cast<std::uintptr_t>(name) % slots.size();
  for (std::size_t step = 0; step < slots.size(); ++step) {
    std::atomic<const char*>& slot = slots[(first + step) % slots.size()];
    const char* held = slot.load();
    if (held == name || held == nullptr) return &slot;
  }
  return nullptr;
}

// `name` is an instance's own, which lasts and needs no escapes. Threads that race may repeat a
// line, but never lose or tear one.
inline Status trace(const char* name) {
  std::FILE* file = environment().trace;
  if (file == nullptr) return {};
  std::atomic<const char*>* slot = trace_slot(name);
  if (slot != nullptr && slot->load() == name) return {};
  const std::string line = std::string(R"({"version": 1, "instance": ")") + name + "\"}\n";
  if (std::fwrite(line.data(), 1, line.size(), file) != line.size()) {
    return invalid_argument("KILN_TRACE", std::string("cannot write: ") + std::strerror(errno));
  }
  if (slot != nullptr) slot->store(name);
  return {};
}

}  // namespace kiln::host

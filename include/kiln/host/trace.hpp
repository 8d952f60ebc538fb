// KILN_TRACE: a line for each kind of call that a process makes, which codegen/trace.py reads.
//
// Users keep these files. A word of version 1 never changes its meaning (docs/tracing.md).
#pragma once

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "kiln/host/environment.hpp"
#include "kiln/status.hpp"

namespace kiln::host {

// A JSON object. Its words are Kiln's own, and need no escapes.
class TraceLine {
 public:
  struct Flag {
    std::string_view name;
    bool is_on;
  };

  explicit TraceLine(std::string_view call) { add("call", call); }

  TraceLine& add(std::string_view key, std::string_view word) { return field(key, quoted(word)); }
  TraceLine& add(std::string_view key, int number) { return field(key, std::to_string(number)); }

  TraceLine& add_features(std::initializer_list<Flag> features) {
    std::string list;
    for (const auto& [name, is_on] : features) {
      if (is_on) list += (list.empty() ? "" : ", ") + quoted(name);
    }
    return field("features", '[' + list + ']');
  }

  std::string text() const { return text_ + "}\n"; }

 private:
  static std::string quoted(std::string_view word) { return '"' + std::string(word) + '"'; }

  TraceLine& field(std::string_view key, const std::string& value) {
    text_ += ", " + quoted(key) + ": " + value;
    return *this;
  }

  std::string text_ = R"({"version": 1)";
};

// The slot that holds a line's hash, else a free one, else null. It takes no lock, which a child of
// fork() could inherit held.
inline std::atomic<std::size_t>* trace_slot(std::size_t hash) {
  static std::array<std::atomic<std::size_t>, 4093> slots{};
  for (std::size_t step = 0; step < slots.size(); ++step) {
    std::atomic<std::size_t>& slot = slots[(hash + step) % slots.size()];
    const std::size_t held = slot.load();
    if (held == hash || held == 0) return &slot;
  }
  return nullptr;
}

// Threads that race may repeat a line, but never lose or tear one.
inline Status append_if_new(const std::string& line, std::FILE* file) {
  const std::size_t hash = std::hash<std::string>{}(line) | 1U;
  std::atomic<std::size_t>* slot = trace_slot(hash);
  if (slot != nullptr && slot->load() == hash) return {};
  if (std::fwrite(line.data(), 1, line.size(), file) != line.size()) {
    return invalid_argument("KILN_TRACE", std::string("cannot write: ") + std::strerror(errno));
  }
  if (slot != nullptr) slot->store(hash);
  return {};
}

// For a call that its name alone describes.
inline TraceLine trace_line(const char* call) { return TraceLine(call); }

// Each operation has a trace_line() for its valid calls.
template <class Call>
Status trace(const Call& call) {
  std::FILE* file = environment().trace;
  return file == nullptr ? Status{} : append_if_new(trace_line(call).text(), file);
}

}  // namespace kiln::host

// The -key=value flags and the exit codes that upstream's example programs share.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::example {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 254;
inline constexpr int kExitUsage = 255;

// How a family of programs ends when all is not well. The defaults are attention's.
struct FailureStyle {
  int failure_code = kExitFailure;  // A mismatch, or any exception but a UsageError.
  int usage_code = kExitUsage;
  std::string_view prefix = "error: ";
};

// Text that cannot be read. A value that can be read but not used is a std::runtime_error.
struct UsageError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct Flag {
  std::string_view name;
  std::string_view default_value;
  std::string_view help;
};

// Every error and warning starts with the flag and its value.
class CommandLine {
 public:
  static constexpr int kLargest = std::numeric_limits<int>::max();

  CommandLine(std::span<const Flag> flags, std::span<const std::string_view> arguments);

  const std::string& text(std::string_view name) const;
  bool is_default(std::string_view name) const;
  bool boolean(std::string_view name) const;
  int integer(std::string_view name, int least, int most = kLargest) const;
  std::vector<int> integers(std::string_view name, int least, int most = kLargest) const;
  std::uint64_t unsigned64(std::string_view name) const;
  float real(std::string_view name) const;  // Finite.

  template <class T>
  T choice(std::string_view name,
           std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::string spellings;
    for (const auto& [spelling, value] : choices) {
      if (spelling == text(name)) return value;
      spellings.append(spellings.empty() ? "" : ", ").append(spelling);
    }
    misread(name, "expected one of " + spellings);
  }

  // `decode(text)`, which throws std::invalid_argument for bad text.
  template <class Decode>
  auto decoded(std::string_view name, const Decode& decode) const {
    try {
      return decode(text(name));
    } catch (const std::invalid_argument& error) {
      misread(name, error.what());
    }
  }

  [[noreturn]] void misread(std::string_view name, const std::string& reason) const;
  [[noreturn]] void reject(std::string_view name, const std::string& reason) const;
  // Warns about those of the flags that were changed from their defaults.
  void ignore(std::initializer_list<std::string_view> names, std::string_view reason) const;

 private:
  struct Value {
    std::string text;
    std::string_view default_text;
  };

  const Value& value_of(std::string_view name) const;
  std::string quote(std::string_view name) const;
  int within(std::string_view name, int value, int least, int most) const;

  std::map<std::string_view, Value> values_;
};

using Run = std::function<int(const CommandLine&)>;

// An example's main(): answers -?, else calls `run`, and turns its exceptions into exit codes.
// With --stdin it does so for each line of the input, which adds flags to the command's own.
int run_program(std::span<const Flag> flags, int argc, const char* const* argv, const Run& run,
                const FailureStyle& style = {});

}  // namespace kiln::example

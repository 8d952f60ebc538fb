// The end of an example's output line, and its JSON file.
#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/status.hpp"

namespace kiln::example {

struct Work {
  double flops = 0;
  double bytes = 0;
};

struct Performance {
  double milliseconds;
  double tflops;
  double gigabytes_per_second;
};

Performance performance_of(const Work& work, double milliseconds);

// ", 0.000 ms, 0.00 TFlops, 0.00 GB/s"
std::ostream& operator<<(std::ostream& out, const Performance& performance);

// Ends the line of a call that did not run, gives the reason on stderr, and returns the exit code.
int report_failure(const Status& status);

struct JsonField {
  std::string_view key;
  std::variant<int, float, std::string> value;  // Strings are the program's own: none is escaped.
};

// The fields, then "verification" and "perf". `valid` is empty if the result was not checked.
void write_json(const std::string& path, const std::vector<JsonField>& fields,
                std::optional<bool> valid, const Performance& performance);

}  // namespace kiln::example

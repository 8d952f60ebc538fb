// What a forward call is and what it costs, for the output line and the JSON file.
#pragma once

#include <string>
#include <vector>

#include "forward/options.hpp"
#include "harness/report.hpp"

namespace kiln::example {

// The output line, up to the kernel's name.
std::string describe(const ForwardOptions& options);

std::vector<JsonField> json_fields(const ForwardOptions& options);

// Counts only the visible pairs and the real rows.
Work work_of(const ForwardOptions& options);

}  // namespace kiln::example

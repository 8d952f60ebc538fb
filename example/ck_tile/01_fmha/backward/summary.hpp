// What a backward call is and what it costs, for the output line and the JSON file.
#pragma once

#include <string>
#include <vector>

#include "backward/options.hpp"
#include "harness/report.hpp"

namespace kiln::example {

// The output line, up to the kernel's name.
std::string describe(const BackwardOptions& options);

std::vector<JsonField> json_fields(const BackwardOptions& options);

// As upstream, it counts the pairs that the mask hides too.
Work work_of(const BackwardOptions& options);

}  // namespace kiln::example

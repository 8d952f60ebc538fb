// A shape as both directions print it, and write it to JSON.
#pragma once

#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "common/attention_shape.hpp"
#include "harness/report.hpp"

namespace kiln::example {

std::string text_of(const auto& value) { return (std::ostringstream() << value).str(); }

// The start of the output line, up to the head sizes.
void print_shape(std::ostream& out, const std::string& data_type, const AttentionShape& shape);

// The lists of lengths of each side that has padding.
void print_padding(std::ostream& out, const AttentionShape& shape);

std::vector<JsonField> shape_fields(const char* name, const std::string& data_type,
                                    const AttentionShape& shape);

}  // namespace kiln::example

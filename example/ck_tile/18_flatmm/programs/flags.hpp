// The flags that several FLATMM programs have.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "programs/problem.hpp"

namespace kiln::example {

inline constexpr int kLargestSize = 1 << 30;

// A program's own flags, and then those of every program.
std::vector<Flag> with_common_flags(std::initializer_list<Flag> own, std::string_view json_file);
// The same, with the flags of the programs that have no experts between them.
std::vector<Flag> with_dense_flags(std::initializer_list<Flag> own, std::string_view json_file);

// A problem with its settings, and no operands yet. Throws if there is no device.
Problem start_problem(const CommandLine& line, std::string_view check_flag, bool dense_shuffle);
// The same for a program with the dense flags.
Problem start_dense_problem(const CommandLine& line, bool dense_shuffle);

// Sets the strides from the flags for A, B and C. An empty one or 0 means no padding.
ProductShape with_strides(ProductShape shape, const CommandLine& line,
                          const std::string_view (&flags)[3] = {"stride_a", "stride_b",
                                                                "stride_c"});

}  // namespace kiln::example

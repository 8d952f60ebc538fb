// The flags that several FLATMM programs have.
#pragma once

#include <string_view>
#include <vector>

#include "programs/problem.hpp"

namespace kiln::example {

inline constexpr int kLargestSize = 1 << 30;

// A program's own flags, and then those of every program that it has not given itself.
std::vector<Flag> with_common_flags(std::vector<Flag> own, std::string_view json_file);
// These add to a program's own: the flags of those that have no experts,
std::vector<Flag> with_dense_flags(std::vector<Flag> own);
// of the basic and grouped ones,
std::vector<Flag> with_prec_flags(std::vector<Flag> own);
// and of those with an MX weight.
std::vector<Flag> with_mx_flags(std::vector<Flag> own);

// These give a problem with its settings, and no operands yet. They throw if there is no device.
// The first is for a program with -prec and -scale, and the second for one with_prec_flags().
Problem start_problem(const CommandLine& line, std::string_view check_flag,
                      upstream::FlatmmKernel kernel);
Problem start_dense_problem(const CommandLine& line, upstream::FlatmmKernel kernel);
// For a program with_mx_flags(), and -mixed_prec or else -mx_prec.
Problem start_mx_problem(const CommandLine& line, std::string_view check_flag,
                         upstream::FlatmmKernel kernel, bool is_mixed);

// -init, where it is 0 or 1.
Pattern read_pattern(const CommandLine& line);
// A product's K.
int read_depth(const CommandLine& line, std::string_view name, const Settings& settings);

// Sets the strides from the flags for A, B and C. An empty one or 0 means no padding.
ProductShape with_strides(ProductShape shape, const CommandLine& line, const Settings& settings,
                          const std::string_view (&flags)[3] = {"stride_a", "stride_b",
                                                                "stride_c"});

}  // namespace kiln::example

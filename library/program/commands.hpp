// The program's commands. Each takes the words after its name, and returns the exit code. It throws
// std::invalid_argument for words that it cannot use.
#pragma once

#include <ostream>
#include <span>
#include <string>

namespace kiln::program {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

using Words = std::span<const std::string>;

int info(Words words);
int list(Words words);
int explain(Words words);
int selftest(Words words);

// The build and the device. It works without one.
void print_info(std::ostream& out);
void print_explain_fields(std::ostream& out);

}  // namespace kiln::program

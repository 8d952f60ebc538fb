// The kiln program (docs/program.md).
#include "run.hpp"

#include <algorithm>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "commands.hpp"

namespace kiln::program {
namespace {

constexpr const char* kUsage = R"(Usage: kiln COMMAND

  info                               The build, its targets, and the device
  list [PATTERN...]                  The instances whose names match a pattern, such as '*_bf16_*'
  explain OPERATION [FIELD=VALUE...] The kernel that a call gets, why, and how to build others
  selftest [--report=FILE] [PATTERN...]
                                     Checks the device's instances against float64, and writes
                                     a report, by default to kiln-selftest.txt
)";

int run(Words words) {
  if (words.empty()) {
    std::cerr << kUsage;
    return kExitUsage;
  }
  const auto is_help = [](const std::string& word) { return word == "--help" || word == "-h"; };
  const std::string& command = words.front();
  if (command == "help" || std::ranges::any_of(words, is_help)) {
    std::cout << kUsage;
    print_explain_fields(std::cout);
    return kExitSuccess;
  }
  if (command == "info") return info(words.subspan(1));
  if (command == "list") return list(words.subspan(1));
  if (command == "explain") return explain(words.subspan(1));
  if (command == "selftest") return selftest(words.subspan(1));
  throw std::invalid_argument(command + ": there is no such command; see --help");
}

}  // namespace
}  // namespace kiln::program

int kiln_run_program(int argc, char** argv) {
  try {
    return kiln::program::run(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::invalid_argument& error) {
    std::cerr << "kiln: " << error.what() << '\n';
    return kiln::program::kExitUsage;
  } catch (const std::exception& error) {
    std::cerr << "kiln: " << error.what() << '\n';
    return kiln::program::kExitFailure;
  }
}

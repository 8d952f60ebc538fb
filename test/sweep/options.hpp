// kiln_sweep's command line.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/types.hpp"
#include "support/targets.hpp"

namespace kiln::test {

struct SweepOptions {
  std::uint64_t seed = 0;
  int count = 100;
  int max_length = kEmulated ? 300 : 4000;
  std::optional<double> seconds{};
  int max_failures = 3;
  std::optional<Target> target{};
  std::string instance{};
  std::string operation{};
  bool help = false;
  std::vector<std::string> replay{};  // An operation, then its case's fields.
};

std::string sweep_usage(const std::string& program);

// Throws std::invalid_argument, starting with the flag.
SweepOptions parse_options(std::span<const std::string> words);

}  // namespace kiln::test

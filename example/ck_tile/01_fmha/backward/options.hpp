// The flags of tile_example_fmha_bwd, and the call that they describe.
#pragma once

#include <span>

#include "fmha_bwd.hpp"
#include "forward/options.hpp"
#include "harness/command_line.hpp"

namespace kiln::example {

std::span<const Flag> backward_flags();

struct BackwardOptions {
  ForwardOptions forward;
  bool dbias = false;
  bool deterministic = false;
};

BackwardOptions read_backward_options(const CommandLine& line, Random& random);

fmha_bwd_traits traits_of(const BackwardOptions& options);

}  // namespace kiln::example

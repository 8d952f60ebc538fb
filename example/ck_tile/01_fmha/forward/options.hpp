// The flags of tile_example_fmha_fwd, and the call that they describe.
#pragma once

#include <span>
#include <string>

#include "common/attention_shape.hpp"
#include "common/command_line.hpp"
#include "common/run_options.hpp"
#include "common/values.hpp"
#include "fmha_fwd.hpp"

namespace kiln::example {

std::span<const Flag> forward_flags();

struct ForwardOptions {
  AttentionShape shape;
  std::string data_type;
  float scale = 0;
  float soft_cap = 0;
  float p_drop = 0;
  std::string mask_text;
  mask_info mask;  // Of the first sequence.
  bias_info bias;
  quant_scale_info qscale;
  bool row_major_v = true;
  bool lse = false;
  Init init = Init::kUniform;
  RunOptions run;
};

ForwardOptions read_forward_options(const CommandLine& line, Random& random);

fmha_fwd_traits traits_of(const ForwardOptions& options);

}  // namespace kiln::example

// The flags of tile_example_fmha_fwd, and the call that they describe.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "ck_tile/fmha_data_types.hpp"
#include "common/attention_shape.hpp"
#include "fmha_fwd.hpp"
#include "forward/cache_options.hpp"
#include "harness/command_line.hpp"
#include "harness/run_options.hpp"
#include "harness/values.hpp"

namespace kiln::example {

std::span<const Flag> forward_flags();

struct DropoutOptions {
  float probability = 0;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  bool in_device_memory = false;  // The seed and the offset.
};

struct ForwardOptions {
  AttentionShape shape;
  std::string data_type;
  upstream::ForwardTypes types;
  float scale = 0;
  float soft_cap = 0;
  DropoutOptions dropout;
  std::string mask_text;
  mask_info mask;  // Of the first sequence.
  bias_info bias;
  quant_scale_info qscale;
  bool row_major_v = true;
  bool lse = false;
  bool sink_logits = false;
  int min_seqlen_q = 0;
  Init init = Init::kUniform;
  RunOptions run;
  CacheOptions cache;

  bool is_skipped(int sequence) const { return shape.queries.lengths[sequence] <= min_seqlen_q; }
  bool stores_random_bytes() const { return dropout.probability > 0 && run.checker; }
};

// Reads -p_drop, -drop_seed, -drop_offset and -drop_prefs.
DropoutOptions read_dropout(const CommandLine& line, const CacheOptions& cache);

// Reads the scale, -logits_soft_cap, -bias, -init_sink and -mask, once the shape is known.
void read_scores(const CommandLine& line, std::string_view scale_flag, ForwardOptions& options);

ForwardOptions read_forward_options(const CommandLine& line, Random& random, BuiltApis built = {});

fmha_fwd_traits traits_of(const ForwardOptions& options);

}  // namespace kiln::example

#include "backward/options.hpp"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::example {

namespace {

constexpr std::string_view kForwardsFlags[] = {
    "v",         "mode",   "b",         "h",           "h_k",         "s",
    "s_k",       "s_qpad", "s_kpad",    "q_eff_lens",  "kv_eff_lens", "d",
    "d_v",       "mask",   "iperm",     "operm",       "seed",        "kname",
    "timer",     "warmup", "repeat",    "json",        "bias",        "logits_soft_cap",
    "init_sink", "p_drop", "drop_seed", "drop_offset", "drop_prefs"};

constexpr Flag kOwnFlags[] = {
    {"scale", "0", "scale of the scores; 0 is 1/sqrt(d)"},
    {"prec", "fp16", upstream::kBackwardTypeNames},
    {"init", "uf", "uf or 1 uniform; ui or 0 integers; nf normal; tf or 2 sine"},
    {"dbias", "0", "also write the gradient of an elementwise bias"},
    {"deterministic", "0", "give the same bits on every run"},
    {"jsonfile", "fmha_bwd.json", "the file that -json=1 replaces"},
};

std::vector<Flag> all_flags() {
  std::vector<Flag> flags;
  for (const std::string_view name : kForwardsFlags) {
    flags.push_back(*std::ranges::find(forward_flags(), name, &Flag::name));
  }
  flags.insert(flags.end(), std::begin(kOwnFlags), std::end(kOwnFlags));
  return flags;
}

}  // namespace

std::span<const Flag> backward_flags() {
  static const std::vector<Flag> flags = all_flags();
  return flags;
}

BackwardOptions read_backward_options(const CommandLine& line, Random& random) {
  BackwardOptions options{.forward = {},
                          .dbias = line.boolean("dbias"),
                          .deterministic = line.boolean("deterministic")};
  ForwardOptions& forward = options.forward;
  const auto type = line.choice<DataType>(
      "prec", {{"fp16", DataType::kFp16}, {"bf16", DataType::kBf16}, {"fp32", DataType::kFp32}});
  forward.data_type = line.text("prec");
  forward.types = {type, type};
  forward.init = line.choice<Init>("init", {{"uf", Init::kUniform},
                                            {"1", Init::kUniform},
                                            {"ui", Init::kSmallIntegers},
                                            {"0", Init::kSmallIntegers},
                                            {"nf", Init::kNormal},
                                            {"tf", Init::kSine},
                                            {"2", Init::kSine}});
  forward.shape = read_attention_shape(line, random);
  read_effective_lengths(line, forward.shape);
  read_scores(line, "scale", forward);
  forward.dropout = read_dropout(line, forward.cache);
  forward.lse = true;
  forward.run = read_run_options(line);
  if (options.dbias && forward.bias.type != bias_enum::elementwise_bias) {
    line.reject("dbias", "needs -bias=e");
  }
  return options;
}

fmha_bwd_traits traits_of(const BackwardOptions& options) {
  const ForwardOptions& forward = options.forward;
  return {.hdim_q = forward.shape.head_dim_qk,
          .hdim_v = forward.shape.head_dim_v,
          .data_type = forward.data_type,
          .is_group_mode = forward.shape.group_mode,
          .mask_type = forward.mask.type,
          .bias_type = forward.bias.type,
          .has_dbias = options.dbias,
          .has_dropout = forward.dropout.probability > 0,
          .is_store_randval = forward.stores_random_bytes(),
          .is_deterministic = options.deterministic};
}

}  // namespace kiln::example

#include "forward/options.hpp"

#include <cmath>

#include "kiln/reference/device_buffer.hpp"

namespace kiln::example {

namespace {

constexpr Flag kFlags[] = {
    {"v", "1", "check against float64: 0 no, 1 on the CPU, 2 on the GPU"},
    {"mode", "0", "0 batch, 1 group (packed sequences)"},
    {"b", "2", "sequences"},
    {"h", "8", "query heads"},
    {"h_k", "-1", "key and value heads, a divisor of -h; -1 is -h"},
    {"s", "3328", "queries; in group mode a list, and missing lengths vary around its last"},
    {"s_k", "-1", "keys, likewise; -1 is -s"},
    {"s_qpad", "-1", "group mode: each sequence's query rows, padding included"},
    {"s_kpad", "-1", "group mode: each sequence's key rows, padding included"},
    {"q_eff_lens", "", "batch mode: each sequence's real queries"},
    {"kv_eff_lens", "", "batch mode: each sequence's real keys"},
    {"d", "128", "head size of Q and K"},
    {"d_v", "-1", "head size of V; -1 is -d"},
    {"scale_s", "0", "scale of the scores; 0 is 1/sqrt(d)"},
    {"prec", "fp16", upstream::kForwardTypeNames},
    {"mask", "0", "0, t, b (causal), t:l,r[,sinks], b:l,r[,sinks], xt:width, xb:width or g:y,x"},
    {"lse", "0", "also write each row's log-sum-exp"},
    {"iperm", "1", "layout of Q, K and V: 1 bhsd, 0 bshd"},
    {"operm", "1", "layout of O: 1 bhsd, 0 bshd"},
    {"init", "uf", "uf or 1 uniform; ui or 0 integers; nf, ni normal; tf or 2 sine; 3 whole range"},
    {"seed", "11939", "seed of the inputs and lengths; 0 draws one"},
    {"kname", "0", "print the kernel's name"},
    {"timer", "gpu", "gpu or cpu"},
    {"warmup", "5", "runs before the timed ones"},
    {"repeat", "20", "timed runs"},
    {"json", "0", "also write the result to -jsonfile"},
    {"jsonfile", "fmha_fwd.json", "the file that -json=1 replaces"},
    {"bias", "n", "n none; e shared, e:1 of each head, e:2 of each sequence too; a, a:1 ALiBi"},
    {"logits_soft_cap", "0", "cap on the scores; 0 is none"},
    {"init_sink", "0", "give each head a sink logit"},
    {"min_seqlen_q", "0", "leave the sequences of at most so many queries untouched"},
    {"qscale", "n", "descales of 8-bit inputs: n none, pt one for each tensor"},
    {"vlayout", "r", "V is r row-major or c column-major"},
    {"p_drop", "0", "dropout's probability"},
    {"drop_seed", "1", "dropout's seed"},
    {"drop_offset", "0", "dropout's offset"},
    {"drop_prefs", "0", "pass dropout's seed and offset in device memory"},
    {"s_knew", "0", "how many of the keys are appended to a cache first; -1 draws it, up to -s"},
    {"rotary_dim", "0", "channels of Q and of the appended keys to rotate: a multiple of 16"},
    {"rotary_interleaved", "1", "rotary pairs 1 neighbours, or 0 the two halves"},
    {"num_splits", "1", "parts that the keys are cut into, up to 128; 0 chooses"},
    {"page_block_size", "0", "keys in a page of the cache; 0 is no paging"},
    {"cache_batch_idx", "0", "reach each sequence's cache through an index"},
};

void read_types(const CommandLine& line, ForwardOptions& options) {
  options.data_type = line.text("prec");
  if (upstream::find_forward_types(options.data_type) == nullptr) {
    line.misread("prec", std::string("expected ") + upstream::kForwardTypeNames);
  }
  reference::throw_if_error(
      upstream::resolve_forward_types(options.data_type, nullptr, options.types));
  options.qscale = line.decoded("qscale", quant_scale_info::decode);
  options.init = read_init(line);
  const DataType input = options.types.input;
  if (options.init == Init::kWholeRange && (input == DataType::kBf16 || input == DataType::kFp32)) {
    line.reject("init", "products over this type's whole range overflow the float32 scores");
  }
}

}  // namespace

std::span<const Flag> forward_flags() { return kFlags; }

DropoutOptions read_dropout(const CommandLine& line, const CacheOptions& cache) {
  const DropoutOptions dropout{line.real("p_drop"), line.unsigned64("drop_seed"),
                               line.unsigned64("drop_offset"), line.boolean("drop_prefs")};
  if (dropout.probability < 0 || dropout.probability >= 1) {
    line.reject("p_drop", "must be at least 0, and below 1");
  }
  if (dropout.probability > 0 && cache.is_used()) {
    line.ignore({"p_drop", "drop_seed", "drop_offset", "drop_prefs"},
                "because dropout does not go with a cache or splits");
    return {};
  }
  if (dropout.probability == 0) {
    line.ignore({"drop_seed", "drop_offset", "drop_prefs"}, "because -p_drop=0");
  }
  return dropout;
}

void read_scores(const CommandLine& line, std::string_view scale_flag, ForwardOptions& options) {
  const AttentionShape& shape = options.shape;
  options.scale = line.real(scale_flag);
  if (options.scale == 0) options.scale = static_cast<float>(1 / std::sqrt(shape.head_dim_qk));
  options.soft_cap = line.real("logits_soft_cap");
  if (options.soft_cap < 0) line.reject("logits_soft_cap", "must not be negative");
  options.bias = line.decoded("bias", bias_info::decode);
  options.sink_logits = line.boolean("init_sink");
  options.mask_text = line.text("mask");
  options.mask = line.decoded("mask", [&](const std::string& text) {
    return mask_info::decode(text, shape.queries.lengths.front(), shape.keys.lengths.front());
  });
}

ForwardOptions read_forward_options(const CommandLine& line, Random& random, BuiltApis built) {
  ForwardOptions options;
  read_types(line, options);
  const bool appends = asks_to_append(line, built);
  if (appends) line.ignore({"mode"}, "because an append has only batch mode");
  options.shape = read_attention_shape(line, random, !appends);
  read_effective_lengths(line, options.shape);
  read_scores(line, "scale_s", options);
  options.cache = read_cache_options(line, built, options.shape, random);
  options.dropout = read_dropout(line, options.cache);
  options.row_major_v = line.choice<bool>("vlayout", {{"r", true}, {"c", false}});
  options.lse = line.boolean("lse");
  options.min_seqlen_q = line.integer("min_seqlen_q", 0);
  if (options.cache.route == Route::kSplitKv) {
    line.ignore({"min_seqlen_q"}, "because fmha_fwd_splitkv() skips no sequence");
    options.min_seqlen_q = 0;
  }
  options.run = read_run_options(line);
  return options;
}

fmha_fwd_traits traits_of(const ForwardOptions& options) {
  return {.hdim_q = options.shape.head_dim_qk,
          .hdim_v = options.shape.head_dim_v,
          .data_type = options.data_type,
          .is_group_mode = options.shape.group_mode,
          .is_v_rowmajor = options.row_major_v,
          .has_logits_soft_cap = options.soft_cap > 0,
          .mask_type = options.mask.type,
          .bias_type = options.bias.type,
          .has_lse = options.lse,
          .has_dropout = options.dropout.probability > 0,
          .qscale_type = options.qscale.type,
          .skip_min_seqlen_q = options.min_seqlen_q > 0,
          .has_sink = options.mask.sink > 0};
}

}  // namespace kiln::example

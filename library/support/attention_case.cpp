#include "support/attention_case.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/rules.hpp"

namespace kiln::test {
namespace {

void check_side(Rules& rules, const std::string& name, const Side& side, Mode mode) {
  rules.require(!side.lengths.empty(), name + ".lengths", "must not be empty");
  if (side.lengths.empty()) return;
  const auto [shortest, longest] = std::ranges::minmax(side.lengths);
  rules.require(shortest >= 0 && longest <= kMaxLength, name + ".lengths", "are out of range");
  rules.require(std::min({side.padding, side.first_row, side.slack}) >= 0, name,
                "padding, first_row and slack must not be negative");
  if (side.form == LengthForm::kImplied) {
    rules.require(side.padding == 0 && (mode == Mode::kGroup || shortest == longest),
                  name + ".form", "padding, and unequal lengths in batch mode, need an array");
  }
  rules.require(mode == Mode::kGroup || (side.first_row == 0 && side.slack == 0), name,
                "first_row and slack need mode=group");
}

void check_types(Rules& rules, const AttentionCase& c) {
  const bool quantized = bytes_of(c.dtype) == 1;
  const DataType out = c.out_dtype.value_or(c.dtype);
  rules.require(out == c.dtype || (quantized && (out == DataType::kBf16 || out == DataType::kFp32)),
                "out_dtype", "only 8-bit inputs give another type, and that is bf16 or fp32");
  const bool quantized_cache = bytes_of(c.cache_type()) == 1;
  rules.require(c.cache_type() == c.dtype || (quantized_cache && bytes_of(c.dtype) == 2),
                "kv_dtype", "only 16-bit queries take another type, and that has 8 bits");
  rules.require(quantized || c.q_descale.per == Per::kNone, "q_descale", "needs 8-bit inputs");
  for (const auto& [name, descale] :
       {std::pair{"k_descale", c.k_descale}, {"v_descale", c.v_descale}}) {
    rules.require(quantized_cache || descale.per == Per::kNone, name, "needs 8-bit inputs");
  }
}

void check_cache(Rules& rules, const CacheCase& cache, const Side& keys, Mode mode) {
  const bool paged = cache.page_size > 0;
  const bool has_lengths = keys.form == LengthForm::kLengths;
  rules.require(!cache.first_keys.empty(), "cache.first_keys", "must not be empty");
  if (!rules.flaw.empty()) return;
  const auto [least_first, most_first] = std::ranges::minmax(cache.first_keys);
  rules.require(std::min({cache.page_size, cache.spare, least_first, cache.appended}) >= 0, "cache",
                "its numbers must not be negative");
  rules.require(!cache.slots || (!paged && mode == Mode::kBatch), "cache.slots",
                "need mode=batch, and no pages");
  rules.require(paged || cache.slots || (cache.spare == 0 && !cache.unknown_sizes), "cache",
                "spare and unknown_sizes need pages or slots");
  rules.require(!cache.has_first_keys() || keys.form != LengthForm::kImplied ||
                    (cache.from_row_zero && (mode == Mode::kGroup || least_first == most_first)),
                "cache.first_keys", "need an array of lengths, unless the rows imply them");
  rules.require(
      cache.appended == 0 || (has_lengths && cache.appended <= std::ranges::min(keys.lengths)),
      "cache.appended", "needs keys.form=lengths, and is part of each length");
  rules.require(
      !cache.no_starts || (paged && mode == Mode::kGroup && keys.form != LengthForm::kImplied),
      "cache.no_starts", "needs pages, mode=group and an array of lengths");
}

void check_splits(Rules& rules, const AttentionCase& c) {
  rules.require(c.num_splits >= 0 && c.num_splits <= kMaxSplits, "num_splits", "is out of range");
  rules.require(c.num_splits <= 1 || c.workspace || c.partials, "num_splits",
                "needs a workspace or partials");
  rules.require((c.num_splits <= 1 && !c.partials) || c.dropout.probability == 0, "num_splits",
                "rules out dropout");
  rules.require(c.partials ? c.num_splits > 0 : print_record(c.partials_layout).empty(), "partials",
                "need num_splits, and their layout needs partials=on");
  check_output(rules, "partials", c.partials_layout);
}

void check_options(Rules& rules, const AttentionCase& c) {
  rules.require(c.soft_cap.cap >= 0, "soft_cap.cap", "must not be negative");
  rules.require(c.mask.sink_tokens >= 0, "mask.sink_tokens", "must not be negative");
  rules.require(c.skip_up_to >= 0, "skip_up_to", "must not be negative");
  rules.require(c.alibi.per != Per::kTensor, "alibi.per", "each head has its own slope");
  rules.require(c.sink_logits.per == Per::kNone || c.sink_logits.per == Per::kHead,
                "sink_logits.per", "there is one for each head");
  rules.require(c.bias.on || print_record(c.bias).empty(), "bias", "its fields need bias.on=on");
  const DropoutCase& dropout = c.dropout;
  rules.require(dropout.probability >= 0 && dropout.probability < 1, "dropout.probability",
                "is out of range");
  rules.require(dropout.probability > 0 || !dropout.store, "dropout.store", "needs a probability");
  check_output(rules, "dropout.store", dropout.layout);
}

}  // namespace

std::string flaw_of(const AttentionCase& c) {
  Rules rules;
  rules.require(c.batch >= 0, "batch", "must not be negative");
  rules.require(c.num_heads_kv > 0, "num_heads_kv", "must be positive");
  rules.require(c.head_ratio > 0, "head_ratio", "must be positive");
  rules.require(c.head_dim_qk > 0 && c.head_dim_qk <= (c.latent ? kMaxLatentHeadDim : kMaxHeadDim),
                "head_dim_qk", "is out of range");
  rules.require(c.head_dim_v > 0 && c.head_dim_v <= kMaxHeadDim, "head_dim_v", "is out of range");
  rules.require(!c.latent || (c.head_dim_v <= c.head_dim_qk && print_record(c.v).empty() &&
                              c.v_layout == kiln::Layout::kRowMajor),
                "latent", "V is part of K, and has no layout or values of its own");
  check_side(rules, "queries", c.queries, c.mode);
  check_side(rules, "keys", c.keys, c.mode);
  check_output(rules, "o", c.o);
  check_output(rules, "lse", c.lse_layout);
  const Order order = c.lse_layout.order;
  rules.require(c.lse_layout.row.gap == 0 && (order == Order::kBhsd || order == Order::kHbsd),
                "lse", "its rows are contiguous");
  rules.require(c.lse || print_record(c.lse_layout).empty(), "lse", "a layout needs lse=on");
  rules.require(std::isfinite(c.scale.value_or(1)), "scale", "must be finite");
  for (const auto& [name, input] : {std::pair{"q", &c.q}, {"k", &c.k}, {"v", &c.v}}) {
    rules.require(std::isfinite(input->values.magnitude), name, "its magnitude must be finite");
  }
  check_types(rules, c);
  check_options(rules, c);
  check_cache(rules, c.cache, c.keys, c.mode);
  check_splits(rules, c);
  return rules.flaw;
}

}  // namespace kiln::test

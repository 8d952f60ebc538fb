// Every instance of the decode kernel, on the first target of its family.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "kiln/reference/format.hpp"
#include "support/attention_call.hpp"
#include "support/switches.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

struct Subject {
  Target target;
  const ForwardInstance* instance;
};

std::vector<Subject> each_decode_instance() {
  const std::vector<Target> all = targets();
  std::vector<Subject> subjects;
  for (const ForwardInstance& instance : attention_forward_instances()) {
    const auto target = std::ranges::find(all, instance.config.family, family_of);
    if (instance.config.decode && target != all.end()) subjects.push_back({*target, &instance});
  }
  return subjects;
}

std::string subject_name(const testing::TestParamInfo<Subject>& info) {
  const ForwardConfig& config = info.param.instance->config;
  return std::string(name_of(info.param.target)) + "_" + std::string(name_of(config.dtype)) + "_" +
         std::string(name_of(config.kv_dtype)) + "_d" + std::to_string(config.head_dim_qk) +
         (config.latent ? "_latent" : "");
}

class Decode : public testing::TestWithParam<Subject> {
 protected:
  static const ForwardConfig& config() { return GetParam().instance->config; }
  static int stage() { return config().block_n; }

  // One query for each of these sequences, with four heads to a key head, and a workspace.
  static AttentionCase decoding(const std::vector<int>& lengths) {
    AttentionCase c{.batch = static_cast<int>(lengths.size()),
                    .head_ratio = 4,
                    .head_dim_qk = config().latent ? kMaxLatentHeadDim : kMaxHeadDim,
                    .head_dim_v = kMaxHeadDim,
                    .keys = {.lengths = lengths, .form = LengthForm::kLengths},
                    .lse = true,
                    .workspace = true};
    c.queries.form = LengthForm::kLengths;  // That keeps it from the slim kernel.
    if (bytes_of(config().kv_dtype) == 1) c.k_descale = c.v_descale = {Per::kSequence};
    return suited(c, config());
  }

  static void expect_right(const AttentionCase& c, const AttentionCall::Edit& edit = {}) {
    const Verdict verdict = AttentionCall(c, edit).run(GetParam().instance);
    EXPECT_TRUE(verdict.ok()) << verdict.failure << "\n  "
                              << replay_command(c, GetParam().target, GetParam().instance->name);
  }

 private:
  ScopedOptions options_{{.target = GetParam().target}};
};

INSTANTIATE_TEST_SUITE_P(, Decode, testing::ValuesIn(each_decode_instance()), subject_name);

TEST_P(Decode, BalancesUnequalSequences) {
  AttentionCase c = decoding({3, 0, 7 * stage() + 1, stage(), 1, 2 * stage() - 1});
  c.keys.padding = 2100;  // In less room, sequences would stay whole.
  c.sink_logits = {Per::kHead};
  expect_right(c);
}

TEST_P(Decode, RunsWithoutAWorkspace) {
  AttentionCase c = decoding({(config().stages + 1) * stage() + 5});
  c.num_heads_kv = 2;
  c.workspace = false;
  expect_right(c);
}

TEST_P(Decode, ReadsPagesOfAnySizeAndSlots) {
  for (const int page_size : {0, 1, 48}) {
    AttentionCase c = decoding({2 * stage() + 9, 17});
    c.cache = {.page_size = page_size, .slots = page_size == 0, .spare = 1, .first_keys = {5, 0}};
    expect_right(c);
  }
}

// From one row to more than a block holds, with heads that do and do not fill a wave's tile.
TEST_P(Decode, PacksHeadsAndQueries) {
  for (const auto& [heads, queries] : {std::pair(1, 1), {7, 5}, {35, 2}, {2, 70}}) {
    AttentionCase c = decoding({stage() + 3, 2});
    c.mode = Mode::kGroup;
    c.head_ratio = heads;
    c.queries = {.lengths = {queries, 3}, .form = LengthForm::kLengths, .padding = 1};
    c.mask = Mask::causal();
    expect_right(c);
  }
}

TEST_P(Decode, TakesEveryFeatureUnderAnySplit) {
  for (const int splits : {0, 1, 6}) {
    AttentionCase c = decoding({4 * stage() + 7});
    c.head_ratio = 3;
    c.queries.lengths = {3};
    c.mask = {.left = stage() + 20, .right = 0, .sink_tokens = 3};
    c.soft_cap.cap = 3;
    c.bias = {.on = true, .holes = Holes::kRows};
    c.alibi = {Per::kSequence, 0.05F};
    c.sink_logits = {splits == 1 ? Per::kNone : Per::kHead};
    c.num_splits = splits;
    c.partials = splits == 6;
    expect_right(c);
  }
}

TEST_P(Decode, TakesUnalignedRows) {
  AttentionCase c = decoding({stage() + 1});
  c.head_dim_qk -= 3;
  c.head_dim_v -= 5;
  c.q.layout.offset = c.k.layout.offset = c.o.offset = 1;
  if (!c.latent) c.v_layout = kiln::Layout::kColumnMajor;
  expect_right(c);
}

TEST_P(Decode, TakesUnalignedRowsInThePagesOfPackedSequences) {
  AttentionCase c = decoding({20, 35});
  c.mode = Mode::kGroup;
  c.cache.page_size = 16;
  c.k.layout.offset = 1;
  expect_right(c);
}

// Against an 8-bit cache, bf16 queries become fp16.
TEST_P(Decode, KeepsQueriesOfAnySize) {
  for (const int exponent : {-40, 40}) {
    const int shift = config().dtype == DataType::kBf16 ? exponent : exponent / 8;
    AttentionCase c = decoding({40});
    c.q.values.magnitude = std::ldexp(1.F, shift);
    c.scale = std::ldexp(0.1F, -shift);
    expect_right(c);
  }
}

}  // namespace
}  // namespace kiln::test

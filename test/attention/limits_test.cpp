// Calls beyond a grid's 65,535 rows, and beyond 32-bit offsets.
#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

// Sequences of 16 tokens. The emulator has time only for a few, the last among them; the rest are
// empty.
Side short_sequences(int batch) {
  if (!kEmulated) return {.lengths = {16}};
  std::vector<int> lengths(batch);
  for (const int sequence : {0, 32768, 65535, batch - 1}) lengths[sequence] = 16;
  return {.lengths = lengths, .form = LengthForm::kLengths};
}

AttentionCase many_sequences(Mode mode, int batch) {
  return {.mode = mode,
          .batch = batch,
          .head_dim_qk = 8,
          .head_dim_v = 8,
          .queries = short_sequences(batch),
          .keys = short_sequences(batch),
          .lse = true};
}

// One tensor at a time, since a GPU really allocates the 8 GB or more that each spans.
std::vector<AttentionCase> with_each_tensor_spread(const AttentionCase& c, Axis Layout::* axis,
                                                   std::int64_t gap) {
  std::vector<AttentionCase> cases(4, c);
  (cases[0].q.layout.*axis).gap = gap;
  (cases[1].k.layout.*axis).gap = gap;
  (cases[2].v.layout.*axis).gap = gap;
  (cases[3].o.*axis).gap = gap;
  if (axis != &Layout::row) (cases.emplace_back(c).lse_layout.*axis).gap = gap;
  return cases;
}

using Limits = PlatformTest;
KILN_RUN_ON(Limits, each_kind());

TEST_P(Limits, ManyPackedSequences) { expect_right(many_sequences(Mode::kGroup, 80000)); }

TEST_P(Limits, ManyBatchEntries) { expect_right(many_sequences(Mode::kBatch, 65536)); }

TEST_P(Limits, AStrideBeyond32Bits) {
  const AttentionCase pair{
      .batch = 2, .queries = {.lengths = {5}}, .keys = {.lengths = {9}}, .lse = true};
  for (const AttentionCase& c : with_each_tensor_spread(pair, &Layout::batch, 1LL << 32)) {
    expect_right(c);
  }
}

TEST_P(Limits, AnIndexTimesAStrideBeyond32Bits) {
  const AttentionCase heads{
      .num_heads_kv = 5, .queries = {.lengths = {5}}, .keys = {.lengths = {9}}, .lse = true};
  for (const AttentionCase& c : with_each_tensor_spread(heads, &Layout::head, 1LL << 30)) {
    expect_right(c);
  }
}

TEST_P(Limits, APackedSequenceThatStartsBeyond32Bits) {
  AttentionCase c{.mode = Mode::kGroup, .batch = 2, .lse = true};
  c.queries = {.lengths = {5, 3}, .first_row = 1 << 26};
  c.keys = {.lengths = {9, 20}};
  expect_right(c);
  std::swap(c.queries, c.keys);
  expect_right(c);
}

using RowLimits = PlatformTest;
KILN_RUN_ON(RowLimits, each_target());

// A specialised instance may refuse such rows, but must not get them wrong.
TEST_P(RowLimits, RowsOfOneTileBeyond32Bits) {
  const AttentionCase rows{.head_dim_qk = 128,
                           .head_dim_v = 128,
                           .queries = {.lengths = {35}},
                           .keys = {.lengths = {35}}};
  constexpr Axis kFar{.gap = 1LL << 27};
  std::vector<AttentionCase> cases = with_each_tensor_spread(rows, &Layout::row, kFar.gap);
  cases.emplace_back(rows).bias = {.on = true, .layout = {.row = kFar}};
  for (const AttentionCase& c : cases) {
    AttentionCall call(c);
    ASSERT_NE(call.chosen(), nullptr);
    for (const ForwardInstance* instance : call.servers()) {
      EXPECT_EQ(call.run(instance).failure, "")
          << replay_command(c, GetParam().target, instance->name);
    }
  }
}

}  // namespace
}  // namespace kiln::test

// Sink tokens, which every instance with a mask takes, and sink logits, which every instance does.
#include <gtest/gtest.h>

#include <limits>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

using Sinks = PlatformTest;
KILN_RUN_ON(Sinks, each_kind());

// Blocks away from the window, in its first block, and over all of it.
TEST_P(Sinks, TokensEscapeTheLeftBound) {
  AttentionCase c = shaped(30, 420);
  for (const int tokens : {1, 129, 375, std::numeric_limits<int>::max()}) {
    c.mask = {.left = 10, .right = 0, .sink_tokens = tokens};
    expect_right(c);
  }
}

// At the top left most windows lie past the last key, and see only the tokens. At the bottom right
// most lie before the first, and the right bound hides the tokens too.
TEST_P(Sinks, TokensWithWindowsBeyondTheKeys) {
  using enum Mask::Alignment;
  AttentionCase c = shaped(400, 70);
  for (const Mask mask : {Mask{2, 1, kTopLeft, 3}, Mask{2, 1, kBottomRight, 66}}) {
    c.mask = mask;
    expect_right(c);
  }
}

TEST_P(Sinks, LogitsOfAnySizeJoinTheSoftmax) {
  constexpr float kNone = -std::numeric_limits<float>::infinity();
  AttentionCase c = shaped(20, 10);  // The mask empties ten rows, whose LSE is then the logit.
  c.mask = Mask::causal();
  c.head_ratio = 2;
  for (const float magnitude : {kNone, -200.F, 3.F, 200.F}) {
    c.sink_logits = {Per::kHead, magnitude};
    expect_right(c);
  }
}

TEST_P(Sinks, LogitsBelongToQueryHeads) {
  expect_right({.mode = Mode::kGroup,
                .batch = 2,
                .num_heads_kv = 2,
                .head_ratio = 2,
                .queries = {.lengths = {9, 3}},
                .keys = {.lengths = {140, 0}},
                .lse = true,
                .sink_logits = {Per::kHead, 8}});
}

}  // namespace
}  // namespace kiln::test

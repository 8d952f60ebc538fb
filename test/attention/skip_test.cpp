// skip_up_to. The harness checks that a skipped sequence's outputs are still poison.
#include <gtest/gtest.h>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

using Skips = PlatformTest;
KILN_RUN_ON(Skips, each_kind_with(&ForwardConfig::skip));

TEST_P(Skips, LeaveShortSequencesUntouched) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    expect_right({.mode = mode,
                  .batch = 5,
                  .queries = {.lengths = {4, 5, 1, 40, 4}, .form = LengthForm::kLengths},
                  .keys = {.lengths = {30}},
                  .lse = true,
                  .mask = Mask::causal(),
                  .skip_up_to = 4,
                  .workspace = mode == Mode::kGroup});
  }
}

TEST_P(Skips, MayLeaveNothingToDo) {
  AttentionCase c = shaped(300, 20);
  c.skip_up_to = 300;
  expect_right(c);
}

TEST_P(Skips, StoreNoRandomBytes) {
  expect_right({.mode = Mode::kGroup,
                .batch = 2,
                .queries = {.lengths = {2, 3}},
                .keys = {.lengths = {9}},
                .dropout = {.probability = 0.5F, .store = true},
                .skip_up_to = 2});
}

}  // namespace
}  // namespace kiln::test

// The shrinker strips a case down to what makes it fail.
#include "sweep/shrink.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "sweep/draw_attention.hpp"

namespace kiln::test {
namespace {

// Shrinks the first twenty drawn cases that fail.
template <class Fails>
void expect_shrunk_to(const std::string& expected, Fails fails) {
  Random random(1);
  for (int found = 0; found < 20;) {
    const AttentionCase c = AttentionOperation::draw(random, 4000);
    if (!fails(c)) continue;
    ++found;
    const AttentionCase shrunk = shrink(c, [&](const AttentionCase& smaller) {
      EXPECT_EQ(flaw_of(smaller), "");
      return fails(smaller);
    });
    EXPECT_EQ(print_record(shrunk), expected) << "from" << print_record(c);
  }
}

TEST(Shrink, AFaultOfEveryCallLeavesNothing) {
  expect_shrunk_to("", [](const AttentionCase&) { return true; });
}

TEST(Shrink, FindsTheExactThreshold) {
  expect_shrunk_to(" keys.lengths=129",
                   [](const AttentionCase& c) { return std::ranges::max(c.keys.lengths) > 128; });
}

TEST(Shrink, KeepsOptionsThatFailOnlyTogether) {
  expect_shrunk_to(" dtype=bf16 head_ratio=2 mask.left=5", [](const AttentionCase& c) {
    return c.dtype == DataType::kBf16 && c.head_ratio > 1 && c.mask.left >= 5;
  });
}

TEST(Shrink, KeepsWhatValidityNeeds) {
  expect_shrunk_to(" mode=group keys.first_row=1",
                   [](const AttentionCase& c) { return c.keys.first_row > 0; });
}

}  // namespace
}  // namespace kiln::test

// The soft cap, the bias and ALiBi, on each kind of kernel that has them.
#include <gtest/gtest.h>

#include <utility>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

using enum Mask::Alignment;
using enum SoftCap::Kind;

// Packed sequences with more and with fewer keys than queries, in two heads.
AttentionCase uneven_pair() {
  return {.mode = Mode::kGroup,
          .batch = 2,
          .head_ratio = 2,
          .queries = {.lengths = {9, 50}, .first_row = 3},
          .keys = {.lengths = {133, 20}, .first_row = 1},
          .lse = true};
}

using SoftCaps = PlatformTest;
KILN_RUN_ON(SoftCaps, each_kind_with(&ForwardConfig::soft_cap));

TEST_P(SoftCaps, FromSaturatedToNearlyLinear) {
  AttentionCase c = shaped(20, 140);
  c.q.values.magnitude = 3;
  for (const SoftCap::Kind kind : {kTanh, kSoftsign}) {
    for (const float cap : {1e-18F, 0.5F, 30.F, 1e18F}) {
      c.soft_cap = {cap, kind};
      expect_right(c);
    }
  }
}

// Whole blocks may take a polynomial for tanh, if the scores are small beside the cap and do not
// rise. These stay within its reach, straddle it, and rise from block to block.
TEST_P(SoftCaps, OverManyWholeBlocks) {
  AttentionCase c = shaped(20, 384);
  for (const float cap : {50.F, 5.F}) {
    c.soft_cap.cap = cap;
    expect_right(c);
  }
  c.soft_cap.cap = 50;
  c.q.values = {Distribution::kPositive};
  c.k.values = {Distribution::kRamp, -0.015F};
  expect_right(c);
}

// The polynomial takes such scores for far less than −cap. Only under a large cap is that the same.
TEST_P(SoftCaps, OverWholeBlocksWithScoresFarBelowTheCap) {
  AttentionCase c = shaped(20, 384);
  c.dtype = DataType::kBf16;
  c.q.values = {Distribution::kPositive};
  c.k.values.magnitude = 0.25F;
  for (const float cap : {3.F, 50.F}) {
    c.soft_cap.cap = cap;
    const DataType type = fit(c).c.dtype;
    expect_right(c, [&](auto& /*q*/, auto& k, auto& /*v*/) {
      for (int row = 0; row < 256; row += 2) set_row(k, type, row, -40.F);
    });
  }
}

// Keys are visited from the last, so these come after a run of small scores. Both lie beyond the
// polynomial's range, where it would set them much further apart than tanh does.
TEST_P(SoftCaps, OverWholeBlocksWithLateScoresNearTheCap) {
  AttentionCase c = shaped(20, 512);
  c.q.values = {Distribution::kPositive};
  c.k.values.magnitude = 0.25F;
  for (const float cap : {3.F, 20.F, 30.F}) {
    c.soft_cap.cap = cap;
    const DataType type = fit(c).c.dtype;
    expect_right(c, [&](auto& /*q*/, auto& k, auto& /*v*/) {
      set_row(k, type, 200, cap / 3);
      set_row(k, type, 201, cap / 2.9F);
      set_row(k, type, 10, cap / 2.8F);
    });
  }
}

// Capping −∞ would give −cap, and let the hidden keys in.
TEST_P(SoftCaps, ComeBeforeTheMask) {
  AttentionCase c = shaped(70, 50);
  c.soft_cap.cap = 0.5F;
  c.mask = {.left = 9, .right = 0};
  expect_right(c);
}

TEST_P(SoftCaps, TameHugeScores) {
  AttentionCase c = shaped(20, 70);
  c.q.values = c.k.values = {Distribution::kEdge, 65504};
  for (const SoftCap::Kind kind : {kTanh, kSoftsign}) {
    for (const auto& [scale, cap] : {std::pair{1.F, 2.F}, {1e18F, 1e-18F}}) {
      c.scale = scale;
      c.soft_cap = {cap, kind};
      expect_right(c);
    }
  }
}

using Biases = PlatformTest;
KILN_RUN_ON(Biases, each_kind_with(&ForwardConfig::bias));

TEST_P(Biases, AreAddedUnscaled) {
  AttentionCase c = shaped(140, 260);
  c.bias = {.on = true, .values = {.magnitude = 2}};
  expect_right(c);
}

TEST_P(Biases, FollowPackedQueriesAndEachSequencesOwnKeys) {
  AttentionCase c = uneven_pair();
  for (const int gap : {0, 3}) {
    c.bias = {.on = true, .layout = {.order = Order::kBshd, .head = {.gap = gap}}};
    expect_right(c);
  }
}

TEST_P(Biases, BroadcastOrMisaligned) {
  constexpr Axis kShared{.step = Step::kBroadcast};
  AttentionCase c = shaped(10, 132);
  c.batch = c.head_ratio = 2;
  for (const Layout& layout :
       {Layout{.batch = kShared, .head = kShared}, Layout{.batch = {.gap = 2}, .row = kShared},
        Layout{.offset = 1}, Layout{.head = {.step = Step::kBackward}, .row = {.gap = 1}}}) {
    c.bias = {.on = true, .layout = layout};
    expect_right(c);
  }
}

TEST_P(Biases, OfMinusInfinityHideKeysAndWholeRows) {
  AttentionCase c = shaped(20, 200);
  for (const Holes holes : {Holes::kRows, Holes::kFirstKeys, Holes::kLastKeys, Holes::kScattered}) {
    c.bias = {.on = true, .holes = holes};
    expect_right(c);
  }
}

// As in Hugging Face's masks. A whole row of it is no empty row: it gives about the mean of V.
TEST_P(Biases, OfTheLowestFiniteValue) {
  AttentionCase c = shaped(20, 200);
  for (const DataType type : {DataType::kFp16, DataType::kBf16}) {
    for (const Holes holes : {Holes::kRows, Holes::kFirstKeys, Holes::kLastKeys}) {
      c.dtype = type;
      c.bias = {.on = true, .holes = holes, .finite_holes = true};
      expect_right(c);
    }
  }
}

TEST_P(Biases, CrossedWithEveryOtherOption) {
  AttentionCase c = uneven_pair();
  c.mask = {.left = 30, .right = 2, .sink_tokens = 3};
  c.soft_cap = {1.5F, kSoftsign};
  c.bias = {.on = true, .holes = Holes::kRows};
  c.alibi = {Per::kSequence, 0.03F};
  c.sink_logits = {Per::kHead, 2};
  c.dropout = {.probability = 0.3F, .store = true};
  expect_right(c);
}

using Slopes = PlatformTest;
KILN_RUN_ON(Slopes, each_kind_with(&ForwardConfig::alibi));

// The LSE shows whether the distance is taken from the right diagonal.
TEST_P(Slopes, MeasureFromTheDiagonalOfEitherAlignment) {
  AttentionCase c = uneven_pair();
  for (const Mask mask :
       {Mask{}, Mask{.alignment = kTopLeft}, Mask::causal(), Mask{9, 20, kTopLeft}}) {
    c.mask = mask;
    c.alibi = {mask.bounded() ? Per::kSequence : Per::kHead, 0.1F};
    expect_right(c);
  }
}

// The kernels meet the last keys first, so that scores rise steeply in some of these.
TEST_P(Slopes, SteepNegativeOrWithATinyScale) {
  AttentionCase c = shaped(20, 300);
  c.mask = {.right = 400, .alignment = kTopLeft};
  for (const auto& [slope, scale] : {std::pair{4.F, 0.1F}, {-0.05F, 0.1F}, {0.5F, 1e-18F}}) {
    c.alibi = {Per::kHead, slope};
    c.scale = scale;
    expect_right(c);
  }
}

TEST_P(Slopes, OverWholeBlocksOnEitherSideOfTheDiagonal) {
  AttentionCase c = shaped(270, 384);
  for (const float slope : {0.02F, -0.02F, 15.F, 1e30F}) {
    c.alibi = {Per::kHead, slope};
    expect_right(c);
  }
}

TEST_P(Slopes, ComeAfterTheSoftCap) {
  AttentionCase c = shaped(40, 70);
  c.soft_cap.cap = 0.7F;
  c.alibi = {Per::kHead, 0.2F};
  expect_right(c);
}

// Only the sink token weighs, and it lies more than 16 bits away.
TEST_P(Slopes, OverALongDistance) {
  AttentionCase c = shaped(2, 70000);
  c.head_dim_qk = c.head_dim_v = 8;
  c.mask = {.left = 1, .right = 0, .sink_tokens = 1};
  c.alibi = {Per::kHead, -0.001F};
  expect_right(c);
}

}  // namespace
}  // namespace kiln::test

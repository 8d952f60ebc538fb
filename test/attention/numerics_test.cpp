// Inputs that break a careless softmax. Where the scores are large, plain attention is so wrong
// that the usual bound says little, so these tests add a bound of their own.
#include <gtest/gtest.h>

#include <utility>

#include "attention/fixtures.hpp"
#include "kiln/reference/format.hpp"
#include "support/values.hpp"

namespace kiln::test {
namespace {

using enum Distribution;

constexpr DataType kTypes[] = {DataType::kFp16, DataType::kBf16};

// With |V| ≤ 1, rounding the probabilities and rounding the output cost half of this each.
double rounding_bound(DataType type) { return reference::unit_in_last_place(type, 1); }

using Numerics = PlatformTest;
KILN_RUN_ON(Numerics, each_kind());

// A kernel that starts its maximum at some large negative number, or masks with one, gives 0.
TEST_P(Numerics, VeryNegativeScoresGiveTheMeanOfV) {
  for (const float key : {-64.F, -0x1p100F}) {
    const Verdict verdict = expect_right_in_type({.dtype = DataType::kBf16,
                                                  .head_dim_qk = 128,
                                                  .head_dim_v = 128,
                                                  .keys = {.lengths = {16}},
                                                  .q = {.values = {kConstant, 32}},
                                                  .k = {.values = {kConstant, key}},
                                                  .v = {.values = {kPositive}}});
    EXPECT_LE(verdict.o_error, rounding_bound(DataType::kBf16));
  }
}

// The mean is 1 + ¾·2⁻⁷. Rounded to nearest it is ¼·2⁻⁷ off, and truncated ¾·2⁻⁷.
TEST_P(Numerics, OutputIsRoundedToNearest) {
  for (const DataType type : kTypes) {
    const auto unit = static_cast<float>(reference::unit_in_last_place(type, 1));
    const Verdict verdict =
        expect_right_in_type({.dtype = type,
                              .keys = {.lengths = {4}},
                              .q = {.values = {kConstant, 0}},
                              .v = {.values = {kConstant, 1 + unit}}},
                             [&](auto& /*q*/, auto& /*k*/, auto& v) { set_row(v, type, 0, 1); });
    EXPECT_EQ(verdict.o_error, unit / 4);
  }
}

// The kernels rescale only when the maximum has grown enough, so steps below and above that both
// matter, in both directions. With normal queries, the rows of one wave disagree about it.
TEST_P(Numerics, ScoresThatRiseOrFallSteadily) {
  for (const DataType type : kTypes) {
    for (const float step : {0.02F, -0.02F, -0.07F, 3.F, -3.F}) {
      const Verdict verdict = expect_right_in_type(
          {.dtype = type,
           .queries = {.lengths = {40}},
           .keys = {.lengths = {520}},
           .q = {.values = type == DataType::kFp16 ? Values{kPositive} : Values{kNormal, 6}},
           .k = {.values = {kRamp, step / 6}},
           .v = {.values = {kEdge}},
           .mask = type == DataType::kFp16 ? Mask::causal() : Mask{}});
      EXPECT_LE(verdict.o_error, rounding_bound(type)) << "step " << step;
    }
  }
}

// Scores near 10¹⁰, whose float32 roundings are far beyond what exp can take.
TEST_P(Numerics, HugeScores) {
  for (const DataType type : kTypes) {
    for (const Values keys : {Values{kEdge, 65504}, {kConstant, 65504}, {kConstant, -65504}}) {
      const Verdict verdict = expect_right_in_type({.dtype = type,
                                                    .queries = {.lengths = {20}},
                                                    .keys = {.lengths = {150}},
                                                    .q = {.values = {kPositive, 65504}},
                                                    .k = {.values = keys},
                                                    .v = {.values = {kEdge}},
                                                    .lse = true,
                                                    .mask = Mask::causal()});
      EXPECT_LE(verdict.o_error, rounding_bound(type));
    }
  }
}

TEST_P(Numerics, HugeAndTinyValues) {
  for (const auto& [type, magnitude] : {std::pair{DataType::kFp16, 65504.F},
                                        {DataType::kFp16, 1e-6F},
                                        {DataType::kBf16, 1e30F},
                                        {DataType::kBf16, 1e-30F}}) {
    expect_right_in_type({.dtype = type,
                          .queries = {.lengths = {20}},
                          .keys = {.lengths = {150}},
                          .v = {.values = {kPositive, magnitude}}});
  }
}

// The first key has nearly all the weight. The kernels meet the last key first, and its score is
// too near for them to rescale, so the weight is no power of two, and many rows round it up.
TEST_P(Numerics, TheMeanOfTheLargestValueIsFinite) {
  const auto two_keys = [](auto& /*q*/, auto& k, auto& /*v*/) {
    set_row(k, DataType::kFp16, 0, 0.75F);
    set_row(k, DataType::kFp16, 519, 0);
  };
  for (const float largest : {65504.F, -65504.F}) {
    expect_right_in_type({.dtype = DataType::kFp16,
                          .queries = {.lengths = {64}},
                          .keys = {.lengths = {520}},
                          .q = {.values = {kPositive}},
                          .k = {.values = {kConstant, -4}},
                          .v = {.values = {kConstant, largest}}},
                         two_keys);
  }
}

// The other keys hold two thirds of the weight, at e⁻⁷ each.
TEST_P(Numerics, SmallProbabilitiesAddUp) {
  const Verdict verdict = expect_right_in_type(
      {.dtype = DataType::kFp16,
       .keys = {.lengths = {2048}},
       .q = {.values = {kConstant}},
       .k = {.values = {kConstant, -7.F / 8}},
       .v = {.values = {kConstant}}},
      [](auto& /*q*/, auto& k, auto& /*v*/) { set_row(k, DataType::kFp16, 2047, 0); });
  EXPECT_LE(verdict.o_error, rounding_bound(DataType::kFp16));
}

}  // namespace
}  // namespace kiln::test

// fp32 and the 8-bit formats, on each kind of kernel that has them.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "attention/fixtures.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::test {
namespace {

using enum Distribution;

using Fp32 = PlatformTest;
KILN_RUN_ON(Fp32, each_type_of(4));

TEST_P(Fp32, PackedSequencesUnderAWindow) {
  expect_right({.mode = Mode::kGroup,
                .batch = 3,
                .head_ratio = 2,
                .head_dim_qk = 40,
                .head_dim_v = 24,
                .queries = {.lengths = {5, 40, 3}, .first_row = 3},
                .keys = {.lengths = {140, 17, 0}, .first_row = 1},
                .lse = true,
                .mask = {.left = 70, .right = 0, .sink_tokens = 2}});
}

// The tanh of 16-bit inputs would be thousands of times too rough.
TEST_P(Fp32, TheSoftCapKeepsEveryBit) {
  AttentionCase c = shaped(20, 60);
  for (const float cap : {0.5F, 4.F, 30.F}) {
    c.soft_cap.cap = cap;
    EXPECT_LT(expect_right(c).o_error, 1e-6);
  }
}

// With one key, all channels share one probability, and plain attention often gets it right by
// chance. Half a unit of an output below 1 is 2⁻²⁵.
TEST_P(Fp32, OnlyTheOutputIsRounded) {
  AttentionCase c = shaped(1, 1);
  c.head_dim_qk = 48;
  c.q.values.magnitude = 2;
  c.v.values = {kConstant, 0.7F};
  c.sink_logits = {Per::kHead};
  for (int trial = 0; trial < 12; ++trial) {
    c.seed = trial;
    c.soft_cap = {trial % 2 * 3.F,
                  trial % 4 == 1 ? SoftCap::Kind::kTanh : SoftCap::Kind::kSoftsign};
    c.dropout.probability = trial % 3 * 0.1F;
    EXPECT_LE(expect_right(c).o_error, 0x1.01p-25) << trial;
  }
}

TEST_P(Fp32, TheBiasIsFloatAndMayHoldTheLowestValue) {
  AttentionCase c = shaped(20, 132);
  for (const bool finite : {false, true}) {
    c.bias = {.on = true, .holes = Holes::kRows, .finite_holes = finite};
    expect_right(c);
  }
}

TEST_P(Fp32, HugeAndTinyValues) {
  AttentionCase c = shaped(20, 60);
  for (const float magnitude : {1e30F, 1e-30F}) {
    c.q.values.magnitude = c.v.values.magnitude = magnitude;
    c.k.values.magnitude = 1 / magnitude;
    expect_right(c);
  }
}

class Fp8 : public PlatformTest {
 protected:
  static DataType type() { return fit({}).c.dtype; }

  // Without an LSE, Hopper sums the rows in another way. Returns the larger error in O.
  static double expect_right_with_and_without_lse(AttentionCase c,
                                                  const AttentionCall::Edit& edit = {}) {
    c.lse = true;
    const double error = expect_right(c, edit).o_error;
    c.lse = false;
    return std::max<double>(error, expect_right(c, edit).o_error);
  }
};
KILN_RUN_ON(Fp8, each_type_of(1));

TEST_P(Fp8, DescalesPerTensorKeyHeadOrSequence) {
  expect_right_with_and_without_lse({.mode = Mode::kGroup,
                                     .batch = 2,
                                     .num_heads_kv = 2,
                                     .head_ratio = 2,
                                     .queries = {.lengths = {9, 3}},
                                     .keys = {.lengths = {20, 31}},
                                     .out_dtype = DataType::kFp32,
                                     .q_descale = {Per::kSequence, 3},
                                     .k_descale = {Per::kTensor, -0.5F},
                                     .v_descale = {Per::kHead, 100}});
}

// The descales are a part of the scale, so they come before both.
TEST_P(Fp8, DescalesWithTheSoftCapOrAlibi) {
  AttentionCase c = shaped(10, 260);
  c.out_dtype = DataType::kBf16;
  c.k.values.magnitude = 50;
  c.k_descale = {Per::kTensor, 0.03F};
  for (const bool capped : {false, true}) {
    c.soft_cap.cap = capped ? 10 : 0;
    c.alibi = {capped ? Per::kNone : Per::kHead, 0.02F};
    expect_right(c);
  }
}

// Over masked and whole blocks. A negative descale cannot wait for the softmax.
TEST_P(Fp8, ScoresThatRiseOrFallSteadily) {
  AttentionCase c{.head_dim_qk = 128,
                  .head_dim_v = 128,
                  .queries = {.lengths = {70}},
                  .keys = {.lengths = {420}},
                  .q = {.values = {kPositive}},
                  .k = {.values = {kRamp, -0.01F}},
                  .mask = Mask::causal(),
                  .out_dtype = DataType::kFp32};
  for (const float descale : {1.F, 40.F, -1.F}) {
    c.k_descale = {Per::kTensor, descale};
    expect_right_with_and_without_lse(c);
  }
}

// The mask empties ten rows. The largest descale gives shifts that no float holds exactly.
TEST_P(Fp8, SinkLogitsOfAnySizeJoinTheSoftmax) {
  constexpr float kNone = -std::numeric_limits<float>::infinity();
  AttentionCase c = shaped(20, 10);
  c.mask = Mask::causal();
  c.head_ratio = 2;
  c.out_dtype = DataType::kFp32;
  for (const float magnitude : {kNone, -200.F, 3.F, 200.F}) {
    for (const float descale : {1.F, 1e8F}) {
      c.sink_logits = {Per::kHead, magnitude};
      c.k_descale = {Per::kTensor, descale};
      expect_right_with_and_without_lse(c);
    }
  }
}

// Hopper's FP8 tensor core cuts towards zero, so these lose the most there.
TEST_P(Fp8, ProductsOfOneSign) {
  for (const int size : {64, 128, 256}) {
    for (const Values keys : {Values{kPositive}, {kRamp, 0.01F}}) {
      expect_right_with_and_without_lse({.head_dim_qk = size,
                                         .head_dim_v = size,
                                         .queries = {.lengths = {70}},
                                         .keys = {.lengths = {70}},
                                         .q = {.values = {kPositive}},
                                         .k = {.values = keys},
                                         .mask = Mask::causal(),
                                         .out_dtype = DataType::kFp32});
    }
  }
}

// With one key and a query of zero, O is V.
TEST_P(Fp8, EveryFiniteCodeIsReadExactly) {
  const auto values = reference::values_of(type());
  const auto every_code = [&](auto& /*q*/, auto& /*k*/, auto& v) {
    for (int code = 0; code < 256; ++code) {
      static_cast<std::uint8_t*>(v.data)[code] = std::isfinite(values[code]) ? code : 0;
    }
  };
  const AttentionCase c{
      .num_heads_kv = 4, .q = {.values = {kConstant, 0}}, .out_dtype = DataType::kFp32};
  EXPECT_EQ(expect_right(c, every_code).o_error, 0);
}

// The FNUZ formats have no −0: its code is their NaN.
TEST_P(Fp8, AnOutputOf8BitsSaturatesAndUnderflowsToZero) {
  AttentionCase c = shaped(4, 9);
  c.v.values = {kPositive};
  for (const float descale : {1e6F, -1e6F, -1e-6F}) {
    c.v_descale = {Per::kTensor, descale};
    EXPECT_LE(expect_right_with_and_without_lse(c), 1e-6);
  }
}

// The other keys hold two thirds of the weight, at e⁻⁷ each, which FP8 would flush to zero.
// Equal values would hide that from a kernel that sums the probabilities after it rounds them.
TEST_P(Fp8, SmallProbabilitiesAddUp) {
  const AttentionCase c{.keys = {.lengths = {2048}},
                        .q = {.values = {kConstant}},
                        .k = {.values = {kConstant, -7.F / 8}},
                        .v = {.values = {kConstant}},
                        .out_dtype = DataType::kFp32};
  for (const float value : {1.F, 0.F}) {
    const auto one_zero = [=](auto& /*q*/, auto& k, auto& v) {
      set_row(k, type(), 2047, 0);
      set_row(v, type(), 2047, value);
    };
    EXPECT_LE(expect_right_with_and_without_lse(c, one_zero), 0x1p-8);
  }
}

}  // namespace
}  // namespace kiln::test

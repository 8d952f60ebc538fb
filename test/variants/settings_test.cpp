// The macros that change what runs. This file is in two programs, which set them differently.
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "ck_tile/host/launch.hpp"
#include "ck_tile/ops/fmha/block/variants.hpp"
#include "kiln/numeric/float16.hpp"
#include "kiln/reference/attention.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {
namespace {

constexpr bool kSoftsign =
    CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT == CK_TILE_ATTENTION_LOGITS_SOFT_CAP_SOFTSIGN;

// One head of zeros, with as many queries as keys.
struct CappedHead {
  static constexpr int kRows = 70;
  static constexpr int kChannels = 64;
  using Rows = std::vector<Bf16>;

  Rows q = Rows(std::size_t{kRows} * kChannels), k = q, v = q, o = q;
  float scale = 1;
  float cap = 1;

  AttentionArgs args(const Bf16* q_data, const Bf16* k_data, const Bf16* v_data,
                     Bf16* o_data) const {
    return {.dtype = DataType::kBf16,
            .batch = 1,
            .num_heads_q = 1,
            .num_heads_kv = 1,
            .head_dim_qk = kChannels,
            .head_dim_v = kChannels,
            .queries = {.max_length = kRows},
            .keys = {.max_length = kRows},
            .q = {q_data, 0, 0, kChannels},
            .k = {k_data, 0, 0, kChannels},
            .v = {v_data, 0, 0, kChannels},
            .o = {o_data, 0, 0, kChannels},
            .scale = scale,
            .soft_cap = {cap, kSoftsign ? SoftCap::Kind::kSoftsign : SoftCap::Kind::kTanh}};
  }

  void run() {
    const reference::DeviceBuffer on_q(q), on_k(k), on_v(v), on_o(o);
    reference::throw_if_error(attention_forward(
        args(on_q.data(), on_k.data(), on_v.data(), on_o.data()), ck_tile::LogitsSoftCap<>{}));
    o = on_o.download();
  }
};

TEST(Settings, EitherExp2AndEitherCapGiveRightResults) {
  CappedHead head{.scale = 0.3F, .cap = 4};
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (CappedHead::Rows* rows : {&head.q, &head.k, &head.v}) {
    for (Bf16& value : *rows) value = Bf16::from_float(normal(random));
  }
  head.run();
  const AttentionArgs host = head.args(head.q.data(), head.k.data(), head.v.data(), head.o.data());
  EXPECT_EQ(reference::compare(reference::attention_forward(host), host).failure, "");
}

// The first key scores 0 and has no value. The others have probabilities of 2^exponent.
TEST(Settings, OnlyFastExp2FlushesProbabilitiesBelowTheNormalRange) {
  for (const int exponent : {-125, -130}) {
    CappedHead head{.scale = std::numbers::ln2_v<float>, .cap = 0x1p40F};
    head.q[0] = Bf16::from_float(1);
    for (int key = 1; key < CappedHead::kRows; ++key) {
      head.k[key * CappedHead::kChannels] = Bf16::from_float(static_cast<float>(exponent));
    }
    head.v[CappedHead::kChannels] = Bf16::from_float(0x1p120F);
    head.run();
    const bool flushed = CK_TILE_FMHA_FWD_FAST_EXP2 != 0 && exponent < -126;
    const float exact = std::ldexp(1.F, 120 + exponent);
    EXPECT_NEAR(head.o[0].to_float(), flushed ? 0 : exact, exact / 8) << exponent;
  }
}

TEST(Settings, TheCapInBaseTwoIsOfTheChosenKind) {
  constexpr float kLog2e = std::numbers::log2e_v<float>;
  const SequenceMask mask{};
  const ck_tile::LogitsSoftCapParams<SequenceMask, true> params(mask, 0.5F * kLog2e, 4.F);
  EXPECT_NEAR(ck_tile::LogitsSoftCap<true>{}.LogitsTransform(params, -6.F, 0, 0, 0) / kLog2e,
              kSoftsign ? -3 / 1.75F : 4 * std::tanh(-0.75F), 1e-5);
}

TEST(Settings, AHugeScoreBecomesTheCap) {
  const SequenceMask mask{};
  const ck_tile::LogitsSoftCapParams<SequenceMask> params(mask, 1.F, 0.3F);
  for (const float score : {1e9F, 3e38F, kInfinity}) {
    EXPECT_EQ(ck_tile::LogitsSoftCap<>{}.LogitsTransform(params, score, 0, 0, 0), 0.3F);
    EXPECT_EQ(ck_tile::LogitsSoftCap<>{}.LogitsTransform(params, -score, 0, 0, 0), -0.3F);
  }
}

TEST(Settings, WithoutTimingATimedCallRunsOnce) {
  int runs = 0;
  const auto launch = [&](Stream /*stream*/) {
    ++runs;
    return Status{};
  };
  float milliseconds = -1;
  ASSERT_TRUE(upstream::time_launch({.time_kernel_ = true}, nullptr, launch, milliseconds).ok());
  EXPECT_EQ(runs, CK_TILE_TIME_KERNEL != 0 ? 3 + 10 : 1);
  EXPECT_GE(milliseconds, 0);
}

TEST(Settings, OnlyTheDebugLogPrintsARefusal) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(upstream::result_of(invalid_argument("batch", "is odd"), 0), -1);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            CK_TILE_DEBUG_LOG != 0 ? "kiln: batch: is odd\n" : "");
}

}  // namespace
}  // namespace kiln::test

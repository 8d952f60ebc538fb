// ck_tile's variants give what the built-in options give.
#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>
#include <vector>

#include "harness.hpp"

namespace kiln::test {
namespace {

using ck_tile::LogitsSoftCap;
using ck_tile::StandardAttention;

AttentionCase composed_case() {
  AttentionCase c = variant_case();
  c.soft_cap = {.cap = 1.5F};
  c.alibi = {.per = Per::kSequence, .magnitude = 0.05F};
  return c;
}

TEST(StandardAttention, HonoursTheOptionsThatNeedNoHook) {
  on_each_target<StandardAttention>([] {
    AttentionCase c = variant_case();
    c.mode = Mode::kGroup;
    c.batch = 3;
    c.queries.lengths = {140, 3, 70};
    c.keys.lengths = {290, 20, 0};
    c.head_dim_qk = 40;
    c.scale = 0.3F;
    c.mask = {.left = 30, .right = 5, .sink_tokens = 4};
    c.sink_logits = {.per = Per::kHead};
    c.skip_up_to = 3;
    for (const float probability : {0.F, 0.25F}) {
      c.dropout.probability = probability;
      AttentionCall call(c);
      expect_same_as(call, call.args(), StandardAttention{});
    }
  });
}

// It would not, were Q scaled before the product.
TEST(StandardAttention, GivesTheBuiltInKernelsBits) {
  on_each_target<StandardAttention>([] {
    AttentionCase c = variant_case();
    c.scale = 0.3F;
    c.q.layout.offset = 1;  // So both take their general instance.
    const AttentionCall call(c);
    const auto output_after = [&](const Status& status) {
      EXPECT_EQ(status.message(), "");
      std::vector<std::uint16_t> first_head(std::size_t{205} * 64);
      reference::throw_if_error(runtime::copy(first_head.data(), call.args().o.data,
                                              first_head.size() * sizeof(std::uint16_t)));
      return first_head;
    };
    const auto hooked = output_after(attention_forward(call.args(), StandardAttention{}));
    EXPECT_EQ(hooked, output_after(attention_forward(call.args())));
  });
}

TEST(LogitsSoftCap, IsTheBuiltInCap) {
  on_each_target<LogitsSoftCap<>>([] {
    AttentionCase c = variant_case();
    c.scale = 0.3F;
    c.soft_cap = {.cap = 2};
    c.mask = Mask::causal();
    AttentionCall call(c);
    expect_same_as(call, call.args(), LogitsSoftCap<>{});
  });
}

TEST(ComposedAttention, CapAndAlibiAreTheBuiltInOnes) {
  on_each_target<Composed>([] {
    for (const auto alignment : {Mask::Alignment::kBottomRight, Mask::Alignment::kTopLeft}) {
      AttentionCase c = composed_case();
      c.mask = {.right = 40, .alignment = alignment};
      AttentionCall call(c);
      expect_same_as(call, call.args(), Composed{});
    }
  });
}

TEST(ComposedAttention, ItsWindowIsTheBuiltInOne) {
  on_each_target<Composed>([] {
    for (const int sink_tokens : {0, 5}) {
      AttentionCase c = composed_case();
      c.batch = 1;
      c.keys.lengths = {700};
      c.mask = {.left = 150, .right = 0, .sink_tokens = sink_tokens};
      AttentionCall call(c);
      AttentionArgs args = call.args();
      Composed variant;
      variant.window_left = std::exchange(args.mask.left, -1);
      expect_same_as(call, args, variant);
    }
  });
}

TEST(ComposedAttention, ItsCustomMaskIsABiasOfMinusInfinity) {
  on_each_target<Composed>([] {
    constexpr int kRows = 205;
    constexpr int kKeys = 290;
    std::vector<std::uint8_t> shown(std::size_t{2} * 2 * kRows * kKeys);
    for (std::size_t i = 0; i < shown.size(); ++i) shown[i] = i / kKeys % 7 != 0 && i * i % 11 < 4;
    const reference::DeviceBuffer device_shown(shown);

    AttentionCase c = composed_case();
    c.bias.on = true;
    AttentionCall call(c);
    write_mask_as_bias(call, [&](int batch, int head, int row, int key) {
      return shown[((batch * 2 + head) * kRows + row) * kKeys + key] != 0;
    });
    Composed variant;
    variant.custom_mask = {device_shown.data(), 2 * kRows * kKeys, kRows * kKeys, kKeys};
    expect_same_as(call, without_bias(call), variant);
  });
}

// As one of upstream's: it has nothing but these two.
struct ForeignMask {
  bool IsOutOfBound(int row, int key) const { return key > row; }
  bool IsOutOfSinkBound(int row, int key) const { return key > row + 1; }
};

TEST(VariantRecords, HoldTheCapInEitherBase) {
  constexpr float kLog2e = std::numbers::log2e_v<float>;
  const ForeignMask mask;
  const ck_tile::LogitsSoftCapParams<ForeignMask> natural(mask, 0.5F, 4.F);
  EXPECT_EQ(&natural.impl_mask, &mask);
  EXPECT_EQ(natural.logits_soft_cap, 4.F);
  EXPECT_EQ(natural.logits_soft_cap_rcp, 0.25F);
  EXPECT_EQ(ck_tile::LogitsSoftCapParams<ForeignMask>(mask, 0.5F, 0.F).logits_soft_cap_rcp, 0.F);
  EXPECT_EQ(ck_tile::LogitsSoftCapParams<ForeignMask>(mask, 0.5F, 4.F, 3.F).logits_soft_cap_rcp,
            3.F);

  const ck_tile::LogitsSoftCapParams<ForeignMask, true> binary(mask, 0.5F * kLog2e, 4.F);
  EXPECT_FLOAT_EQ(binary.logits_soft_cap, 4 * kLog2e);
  EXPECT_FLOAT_EQ(binary.logits_soft_cap_rcp, 0.125F);

  const float expected = 4 * std::tanh(6 * 0.5F / 4);
  const auto score = [](const auto& variant, const auto& params) {
    return variant.LogitsTransform(params, variant.QueryTransform(params, 6.F), 0, 0, 0);
  };
  EXPECT_NEAR(score(LogitsSoftCap<false>{}, natural), expected, 1e-5);
  EXPECT_NEAR(score(LogitsSoftCap<true>{}, binary), expected * kLog2e, 1e-5);
  EXPECT_NEAR(score(Composed{}, binary), expected * kLog2e, 1e-5);
  EXPECT_EQ(score(ck_tile::ComposedAttention<0>{}, natural), 3.F);
}

TEST(VariantRecords, LendTheirMaskToTheHooks) {
  const ForeignMask mask;
  const ck_tile::StandardAttentionParams<ForeignMask> params(mask, 0.5F);
  const auto expect_the_mask = [&](const auto& variant) {
    EXPECT_TRUE(variant.LogitsMask(params, 0, 3, 3, 0, 0));
    EXPECT_FALSE(variant.LogitsMask(params, 0, 3, 4, 0, 0));
    EXPECT_TRUE(variant.LogitsSinkMask(params, 0, 3, 4, 0, 0));
    EXPECT_FALSE(variant.LogitsSinkMask(params, 0, 3, 5, 0, 0));
  };
  expect_the_mask(StandardAttention{});
  expect_the_mask(LogitsSoftCap<true>{});
  expect_the_mask(Composed{});
}

}  // namespace
}  // namespace kiln::test

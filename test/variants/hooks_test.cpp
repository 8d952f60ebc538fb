// A user's own hooks, and the calls that a variant refuses.
#include <gmock/gmock.h>

#include <cstdint>
#include <vector>

#include "harness.hpp"

namespace kiln::test {
namespace {

using testing::StartsWith;

TEST(VariantHooks, QueryTransformChangesEachElementOfQ) {
  on_each_target<Handmade>([] {
    AttentionCase c = variant_case();
    c.batch = c.head_ratio = 1;
    const AttentionCall with_signs(c);
    AttentionCall call(c, [](const TensorView<void>& q, const auto& /*k*/, const auto& /*v*/) {
      for (int i = 0; i < 205 * 64; ++i) static_cast<Bf16*>(q.data)[i].bits &= 0x7fffU;
    });
    AttentionArgs args = call.args();
    args.q = with_signs.args().q;
    expect_same_as(call, args, Handmade{.absolute_queries = true});
  });
}

TEST(VariantHooks, LogitsTransformLearnsWhereItsScoreLies) {
  on_each_target<Handmade>([] {
    for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
      AttentionCase c = variant_case();
      c.mode = mode;
      c.batch = 3;
      c.num_heads_kv = 2;
      c.queries = {.lengths = {70, 33, 9}, .form = LengthForm::kLengths};
      c.keys = {.lengths = {150, 0, 70}, .form = LengthForm::kLengths};
      c.mask = {.left = 20, .right = 9, .sink_tokens = mode == Mode::kGroup ? 3 : 0};
      c.bias.on = true;
      AttentionCall call(c);
      const reference::DeviceBuffer wrong(std::vector{0});
      Handmade variant{
          .bias = call.args().bias, .heads_per_kv = 2, .saw_wrong_index = wrong.data()};
      if (mode == Mode::kGroup) variant.bias.batch_stride = 0;
      expect_same_as(call, without_bias(call), variant);
      EXPECT_EQ(wrong.download()[0], 0);
    }
  });
}

TEST(VariantHooks, DocumentMaskNarrowsTheCallsMask) {
  on_each_target<DocumentMask>([] {
    constexpr int kTokens = 450;
    std::vector<std::int32_t> documents;
    for (const int end : {1, 300, 310, 450, 450 + 128, 900}) documents.resize(end, end);
    const reference::DeviceBuffer device_documents(documents);

    for (const Mask& mask : {Mask{}, Mask::causal()}) {
      AttentionCase c = variant_case();
      c.head_ratio = 1;
      c.queries.lengths = c.keys.lengths = {kTokens};
      c.mask = mask;
      c.bias.on = true;
      AttentionCall call(c);
      write_mask_as_bias(call, [&](int batch, int /*head*/, int row, int key) {
        return documents[batch * kTokens + row] == documents[batch * kTokens + key];
      });
      expect_same_as(call, without_bias(call), DocumentMask{{}, device_documents.data()});
    }
  });
}

TEST(VariantDispatch, TakesTheFastestKindAndFallsBackOnTheGeneralOne) {
  on_each_target<DocumentMask>([] {
    const AttentionCall call(variant_case());
    AttentionArgs args = call.args();
    const auto chosen = [&] { return explain_attention_forward(args, DocumentMask{}).chosen; };
    ASSERT_NE(chosen(), nullptr);
    EXPECT_THAT(chosen()->name, testing::HasSubstr("_documents_"));
    EXPECT_FALSE(chosen()->config.general);
    if (current_device().target == Target::kSm90a) {
      EXPECT_EQ(chosen()->config.pipeline, Pipeline::kV3);
    }
    args.pipeline = Pipeline::kV2;
    EXPECT_EQ(chosen()->config.pipeline, Pipeline::kV2);
    args.head_dim_qk = 61;
    EXPECT_TRUE(chosen()->config.general);
  });
}

TEST(VariantDispatch, RefusesWhatTheVariantWouldIgnore) {
  const auto refusal = [](const auto& variant, const auto& change) {
    AttentionCase c = variant_case();
    change(c);
    const AttentionCall call(c);
    const Status status = attention_forward(call.args(), variant);
    EXPECT_TRUE(call.outputs_untouched());
    return status.message();
  };
  on_each_target<DocumentMask>([&] {
    const DocumentMask mask;
    EXPECT_THAT(refusal(mask, [](auto& c) { c.bias.on = true; }), StartsWith("bias: "));
    EXPECT_THAT(refusal(mask, [](auto& c) { c.soft_cap.cap = 2; }), StartsWith("soft_cap.cap: "));
    EXPECT_THAT(refusal(mask, [](auto& c) { c.alibi.per = Per::kHead; }),
                StartsWith("alibi.slopes: "));
    EXPECT_THAT(refusal(mask, [](auto& c) { c.mask = {.left = 9, .sink_tokens = 1}; }),
                StartsWith("mask.sink_tokens: "));
    EXPECT_THAT(refusal(mask, [](auto& c) { c.dtype = DataType::kFp32; }), StartsWith("dtype: "));
    EXPECT_THAT(refusal(mask, [](auto& c) { c.head_dim_v = 128; }), testing::EndsWith("HEAD_DIMS"));
  });
  on_each_target<Composed>([&] {
    EXPECT_THAT(refusal(Composed{}, [](auto& /*c*/) {}), StartsWith("soft_cap.cap: must be set"));
    EXPECT_THAT(refusal(Composed{}, [](auto& c) { c.soft_cap.cap = 2; }),
                StartsWith("alibi.slopes: must be set"));
    EXPECT_THAT(refusal(Composed{}, [](auto& c) { c.soft_cap = {2, SoftCap::Kind::kSoftsign}; }),
                StartsWith("soft_cap.kind: "));
  });
}

TEST(VariantDispatch, AnInstanceRunsOnlyWithItsOwnVariant) {
  on_each_target<Handmade>([] {
    const AttentionCall call(variant_case());
    const ForwardInstance& handmade = *explain_attention_forward(call.args(), Handmade{}).chosen;
    const auto is_refused = testing::EndsWith("it is for another variant");
    EXPECT_THAT(attention_forward(call.args(), handmade).message(), is_refused);
    EXPECT_THAT(attention_forward(call.args(), Handmade{}, *call.chosen()).message(), is_refused);
  });
}

}  // namespace
}  // namespace kiln::test

// The dispatcher gives a call the fastest kind of instance that is right for it, and says why.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "attention/fixtures.hpp"
#include "kiln/host/attention_params.hpp"

namespace kiln::test {
namespace {

using testing::HasSubstr;

// Both the receipts "test" and "lean" specialise it, and its queries are too many for decoding.
AttentionCase common_call() {
  return {.batch = 2,
          .num_heads_kv = 2,
          .head_dim_qk = 128,
          .head_dim_v = 128,
          .queries = {.lengths = {33}},
          .keys = {.lengths = {30}}};
}

AttentionCase common_call_with(const std::string& word) {
  AttentionCase c = common_call();
  set_field(c, word);
  return c;
}

void expect_dispatched_to(Kind kind, const AttentionCase& c) {
  SCOPED_TRACE(replay_command(c, current_device().target));
  AttentionCall call(c);
  EXPECT_EQ(kind_of(*call.chosen()), kind) << call.chosen()->name;
  EXPECT_EQ(call.run().failure, "");
}

using Selection = PlatformTest;
KILN_RUN_ON(Selection, each_target());

TEST_P(Selection, ACommonCallGetsTheFastestKindInTheSmallestBucket) {
  for (const std::string word : {"dtype=fp16", "dtype=bf16", "workspace=on", "head_dim_qk=120"}) {
    expect_dispatched_to(fastest_kind(GetParam().target), common_call_with(word));
    EXPECT_EQ(AttentionCall(common_call_with(word)).chosen()->config.head_dim_qk, 128);
  }
}

TEST_P(Selection, WhatOnlyAGeneralInstanceTakesGoesToOne) {
  for (const std::string word :
       {"q.offset=1", "k.offset=4", "v.offset=7", "o.offset=2", "q.row.gap=4", "k.head.gap=1",
        "v.batch.gap=2", "o.row.gap=1", "k.row.gap=-8", "v.row.step=broadcast",
        "q.row.step=backward", "head_dim_qk=1", "head_dim_v=127", "scale=0", "scale=-0.3",
        "scale=1e-30", "v_layout=column_major"}) {
    expect_dispatched_to(Kind::kGeneral, common_call_with(word));
  }
}

TEST_P(Selection, BackwardHeadsAndBatchesKeepTheFastestKind) {
  for (const std::string word :
       {"q.head.step=backward", "k.head.step=backward", "v.batch.step=backward"}) {
    expect_dispatched_to(fastest_kind(GetParam().target), common_call_with(word));
  }
}

TEST_P(Selection, SinksKeepTheFastestKind) {
  AttentionCase c{.queries = {.lengths = {33}},
                  .keys = {.lengths = {30}},
                  .mask = {.left = 4, .right = 0, .sink_tokens = 2},
                  .sink_logits = {Per::kHead}};
  expect_dispatched_to(fastest_kind(GetParam().target), c);
}

// Elsewhere the receipt decides which options are specialised.
TEST_P(Selection, EachOptionIsServedAndOnHopperByV3) {
  for (const std::string word : {"soft_cap.cap=5", "bias.on=on", "alibi.per=head",
                                 "dropout.probability=0.1", "skip_up_to=3"}) {
    AttentionCall call(common_call_with(word));
    EXPECT_EQ(call.run().failure, "") << word;
    if (GetParam().target == Target::kSm90a) {
      EXPECT_EQ(kind_of(*call.chosen()), Kind::kV3) << word;
    }
  }
}

TEST_P(Selection, OnHopperE4m3GoesToV3IfItsRowsAreWhole16ByteVectors) {
  AttentionCase c = common_call_with("dtype=e4m3");
  if (GetParam().target == Target::kSm90a) expect_dispatched_to(Kind::kV3, c);
  c.k.layout.row.gap = 8;
  expect_dispatched_to(Kind::kGeneral, c);
}

// Hopper's copy engine starts a page only where its swizzle does.
TEST_P(Selection, PagesThatStartAtAnyRowAreServed) {
  for (const CacheCase& cache :
       {CacheCase{.page_size = 12}, {.page_size = 16, .first_keys = {3}}}) {
    AttentionCase c = common_call_with("keys.form=lengths");
    c.cache = cache;
    EXPECT_EQ(AttentionCall(c).run().failure, "") << print_record(c);
  }
}

TEST_P(Selection, ACallWithNoKeysGoesToV2) {
  expect_dispatched_to(Kind::kV2, common_call_with("keys.lengths=0"));
}

TEST_P(Selection, ZeroAndNegativeScalesKeepTheMask) {
  AttentionCase c = common_call_with("lse=on");
  c.mask = {.left = 4, .right = 0};
  for (const float scale : {0.F, -0.3F}) {
    c.scale = scale;
    expect_dispatched_to(Kind::kGeneral, c);
  }
}

TEST_P(Selection, EveryHeadSizeHasAnInstance) {
  for (const DataType type : kDataTypes) {
    const AttentionCall call(
        {.dtype = type, .head_dim_qk = kMaxHeadDim, .head_dim_v = kMaxHeadDim});
    AttentionArgs args = call.args();
    for (args.head_dim_qk = 1; args.head_dim_qk <= kMaxHeadDim; ++args.head_dim_qk) {
      for (const int head_dim_v : {1, args.head_dim_qk, kMaxHeadDim}) {
        args.head_dim_v = head_dim_v;
        const ForwardChoice choice = explain_attention_forward(args);
        ASSERT_EQ(choice.status.message(), "");
        ASSERT_GE(choice.chosen->config.head_dim_qk, args.head_dim_qk);
        ASSERT_GE(choice.chosen->config.head_dim_v, args.head_dim_v);
      }
    }
  }
}

TEST_P(Selection, AForcedPipelineIsUsedOrRefused) {
  expect_dispatched_to(Kind::kV2, common_call_with("pipeline=v2"));
  AttentionCase c = common_call_with("pipeline=v3");
  if (fastest_kind(GetParam().target) == Kind::kV3) {
    expect_dispatched_to(Kind::kV3, c);
    c.q.layout.offset = 1;
  }
  const AttentionCall call(c);
  const Status status = attention_forward(call.args());
  EXPECT_EQ(status.code(), StatusCode::kUnsupported);
  EXPECT_THAT(status.message(), HasSubstr("v3"));
  EXPECT_TRUE(call.outputs_untouched());
}

TEST_P(Selection, DescribeNamesTheChoiceAndWhyEachBetterOneLost) {
  const AttentionCall call(common_call_with("k.offset=1"));
  const ForwardChoice choice = explain_attention_forward(call.args());
  const std::string text = choice.describe();
  ASSERT_NE(choice.chosen, choice.candidates.front().instance);
  for (const auto& [instance, refusal] : choice.candidates) {
    EXPECT_THAT(text, HasSubstr(instance->name));
    if (instance == choice.chosen) break;
    ASSERT_NE(refusal, nullptr);
    EXPECT_THAT(text, HasSubstr(refusal));
  }
}

TEST_P(Selection, AnInstanceThatCannotServeACallRefusesIt) {
  const AttentionCall call(common_call_with("k.offset=1"));
  const std::vector<const ForwardInstance*> servers = call.servers();
  for (const ForwardInstance& instance : attention_forward_instances()) {
    const ForwardConfig& config = instance.config;
    const bool takes_any_rows = config.general || (config.decode && !config.latent);
    if (takes_any_rows && config.family == family_of(GetParam().target) &&
        config.dtype == DataType::kFp16 && config.kv_dtype == config.dtype &&
        config.head_dim_qk >= 128 && config.head_dim_v >= 128) {
      continue;
    }
    EXPECT_THAT(servers, testing::Not(testing::Contains(&instance))) << instance.name;
    EXPECT_EQ(attention_forward(call.args(), instance).code(), StatusCode::kUnsupported)
        << instance.name;
  }
  EXPECT_TRUE(call.outputs_untouched());
}

// A GPU faults on a misaligned vector. The emulator's CPU may not, so no result would show these.
TEST(VectorAccesses, NeedEveryStrideOfTheBiasAndOfThePartialsAligned) {
  AttentionCase c = common_call_with("keys.lengths=32");
  c.bias.on = c.partials = true;
  c.num_splits = 2;
  const AttentionCall call(c);
  AttentionArgs args = call.args();
  const auto expect_needed = [&](bool ForwardParams::* vectors, const char* name,
                                 std::int64_t& stride) {
    EXPECT_TRUE(host::make_params(args).*vectors) << name;
    stride += 2;
    EXPECT_FALSE(host::make_params(args).*vectors) << name;
    stride -= 2;
  };
  const auto expect_each_needed = [&](bool ForwardParams::* vectors, auto& tensor) {
    expect_needed(vectors, "batch_stride", tensor.batch_stride);
    expect_needed(vectors, "head_stride", tensor.head_stride);
    expect_needed(vectors, "row_stride", tensor.row_stride);
  };
  expect_each_needed(&ForwardParams::vector_bias, args.bias);
  expect_each_needed(&ForwardParams::vector_partials, args.partials.o);
  expect_needed(&ForwardParams::vector_partials, "o_split_stride", args.partials.o_split_stride);
}

}  // namespace
}  // namespace kiln::test

// Which calls and sequences go to the decode kernel, and what they may rely on there.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "kiln/host/attention_params.hpp"
#include "kiln/host/decode_plan.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "support/attention_call.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

// Those with a decode instance for mixed()'s cases.
std::vector<Target> routing_targets() {
  std::vector<Target> found = targets();
  std::erase_if(found, [](Target target) {
    return std::ranges::none_of(attention_forward_instances(), [&](const ForwardInstance& each) {
      const ForwardConfig& config = each.config;
      return config.decode && config.family == family_of(target) &&
             config.kv_dtype == DataType::kBf16 && config.head_dim_qk == 128;
    });
  });
  return found;
}

class Routing : public testing::TestWithParam<Target> {
 protected:
  static constexpr int kHeads = 16;
  const int few_ = host::decode_queries(kHeads);

  static AttentionCase mixed(const std::vector<int>& queries, const std::vector<int>& keys) {
    AttentionCase c{.dtype = DataType::kBf16,
                    .batch = static_cast<int>(queries.size()),
                    .head_ratio = kHeads,
                    .head_dim_qk = 128,
                    .head_dim_v = 128,
                    .queries = {.form = LengthForm::kLengths},
                    .keys = {.form = LengthForm::kLengths},
                    .lse = true,
                    .mask = Mask::causal(),
                    .cache = {.page_size = 16},
                    .workspace = true};
    c.queries.lengths = queries;
    c.keys.lengths = keys;
    return c;
  }

  // Runs the call, with a workspace of its own, and gives the first row of each head.
  static std::vector<std::byte> first_rows(AttentionArgs args) {
    const reference::DeviceBuffer<std::byte> workspace(attention_forward_workspace_bytes(args));
    args.workspace = {workspace.data(), workspace.bytes()};
    reference::throw_if_error(attention_forward(args));
    constexpr std::size_t kRowBytes = 256;
    std::vector<std::byte> rows(kHeads * kRowBytes);
    for (int head = 0; head < kHeads; ++head) {
      auto* const row = static_cast<std::byte*>(args.o.data) + 2 * head * args.o.head_stride;
      reference::throw_if_error(runtime::copy(&rows[head * kRowBytes], row, kRowBytes));
      reference::throw_if_error(runtime::fill_async(row, 0, kRowBytes, nullptr));
    }
    return rows;
  }

 private:
  ScopedOptions options_{{.target = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(, Routing, testing::ValuesIn(routing_targets()),
                         [](const auto& info) { return std::string(name_of(info.param)); });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Routing);

TEST_P(Routing, FewQueriesGoToTheDecodeKernel) {
  EXPECT_TRUE(AttentionCall(mixed({few_}, {20})).chosen()->config.decode);
  EXPECT_FALSE(AttentionCall(mixed({few_ + 1}, {20})).chosen()->config.decode);
  AttentionCase dropped = mixed({1}, {20});
  dropped.dropout.probability = 0.5F;
  EXPECT_FALSE(AttentionCall(dropped).chosen()->config.decode);
}

TEST_P(Routing, AMixedBatchGoesToTwoKernels) {
  for (const int splits : {0, 2}) {
    AttentionCase c = mixed({1, few_ + 1, 0, few_}, {300, 20, 5, 70});
    c.batch_invariant = splits != 0;
    c.num_splits = splits;
    AttentionCall call(c);
    const ForwardChoice choice = explain_attention_forward(call.args());
    ASSERT_NE(choice.for_short_sequences, nullptr) << choice.describe();
    EXPECT_TRUE(choice.for_short_sequences->config.decode);
    EXPECT_THAT(choice.describe(), testing::HasSubstr(choice.for_short_sequences->name));
    EXPECT_EQ(call.run().failure, "");
  }
}

TEST_P(Routing, NeighboursLeaveAnInvariantSequenceItsBits) {
  AttentionCase c = mixed({1, 2, few_ + 1}, {1100, 600, 40});
  c.batch_invariant = true;
  AttentionCall call(c);
  ASSERT_EQ(call.run().failure, "");
  AttentionArgs args = call.args();
  const std::vector<std::byte> beside_prefill = first_rows(args);
  args.batch = args.queries.max_length = 2;
  EXPECT_EQ(first_rows(args), beside_prefill);
  args.batch = args.queries.max_length = 1;
  EXPECT_EQ(first_rows(args), beside_prefill);
}

TEST(DecodePlan, TheWorkspaceHardlyGrowsWithTheBatch) {
  AttentionArgs args{.dtype = DataType::kBf16,
                     .batch = 1,
                     .num_heads_q = 32,
                     .num_heads_kv = 8,
                     .head_dim_qk = 128,
                     .head_dim_v = 128,
                     .queries = {.max_length = 1},
                     .keys = {.max_length = 1 << 17}};
  const std::size_t bytes = attention_forward_workspace_bytes(args);
  EXPECT_THAT(bytes, testing::AllOf(testing::Gt(0U), testing::Lt(3'000'000U)));
  args.batch = 1024;
  EXPECT_LE(attention_forward_workspace_bytes(args), bytes + args.batch * sizeof(PartRange));
  args.num_splits = 1;
  EXPECT_EQ(attention_forward_workspace_bytes(args), 0U);
}

TEST(DecodePlan, FewSequencesTakeOneBlockForEachUnitAndShortOnesStayWhole) {
  ForwardConfig config{};
  config.family = Family::kSm90;
  config.block_m = 64;
  config.stages = 3;
  config.blocks_per_cu = 2;
  const auto plan = [&](int batch, int keys) {
    static std::int32_t unread = 0;
    const AttentionArgs args{.dtype = DataType::kBf16,
                             .batch = batch,
                             .num_heads_q = 32,
                             .num_heads_kv = 8,
                             .head_dim_qk = 128,
                             .head_dim_v = 128,
                             .queries = {.max_length = 1},
                             .keys = {.max_length = keys, .lengths = &unread},
                             .workspace = {&unread, std::size_t{1} << 30}};
    const DecodeParams params =
        host::plan_decode(host::make_params(args), config, 16, {.compute_units = 132}).params;
    return std::pair(params.cuts, params.shares.value());
  };
  EXPECT_EQ(plan(16, 1024), std::pair(Cuts::kEven, 1));
  EXPECT_EQ(plan(16, 1025), std::pair(Cuts::kBalanced, 16));
  EXPECT_EQ(plan(4, 1024), std::pair(Cuts::kBalanced, 16));
  EXPECT_EQ(plan(8, 273), std::pair(Cuts::kEven, 1));
  EXPECT_EQ(plan(64, 1024), std::pair(Cuts::kEven, 1));
  EXPECT_EQ(plan(64, 1025), std::pair(Cuts::kBalanced, 32));
}

TEST(DecodePlan, SharesAlignWithTheBatchWhereThatIdlesFewBlocks) {
  EXPECT_EQ(host::aligned_shares(33, 16), 32);
  EXPECT_EQ(host::aligned_shares(33, 128), 32);
  EXPECT_EQ(host::aligned_shares(33, 19), 33);
}

}  // namespace
}  // namespace kiln::test

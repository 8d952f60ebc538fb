// How backward shares out its work: the key blocks' turns at dQ's sums, and the parts of dK and dV.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "attention/backward_fixtures.hpp"
#include "kiln/host/backward_params.hpp"
#include "kiln/host/backward_schedule.hpp"

namespace kiln::test {
namespace {

std::vector<const BackwardInstance*> v3_kernels_of(Target target) {
  std::vector<const BackwardInstance*> instances = main_kernels_of(target);
  std::erase_if(instances, [](const auto* each) { return each->config.pipeline != Pipeline::kV3; });
  return instances;
}

using BackwardTurns = GradientTest;
KILN_RUN_ON_HOPPER(BackwardTurns);

// The blocks of queries meet no key block, one, two, three, and the sink tokens' and the window's
// with a gap between them.
TEST_P(BackwardTurns, ComeOnceToEachKeyBlockThatATileMeets) {
  ASSERT_FALSE(v3_kernels_of(GetParam()).empty());
  for (const BackwardInstance* instance : v3_kernels_of(GetParam())) {
    const int n = instance->config.block_n;
    BackwardCase c = backward_shaped(5 * n + 17, 4 * n + 9);
    c.forward.head_dim_qk = c.forward.head_dim_v = 24;
    c.forward.mask = {.left = n / 2, .right = 0, .sink_tokens = 1};
    for (const bool deterministic : {false, true}) {
      c.deterministic = deterministic;
      expect_gradients_on(instance, suited(c, instance->config));
    }
  }
}

// Short heads fit L2, so their key blocks start at different queries and go round.
TEST_P(BackwardTurns, ComeToStaggeredKeyBlocks) {
  for (const BackwardInstance* instance : v3_kernels_of(GetParam())) {
    BackwardCase c =
        backward_shaped(2 * instance->config.block_m + 5, instance->config.block_n + 9);
    c.forward.head_ratio = 2;
    c.forward.head_dim_qk = c.forward.head_dim_v = 16;
    BackwardCall call(suited(c, instance->config));
    EXPECT_TRUE(
        host::staggers(host::make_params(call.args()), instance->config.block_n, current_device()));
    EXPECT_EQ(call.run(instance).failure, "") << instance->name;
  }
}

// Their rows all lie within the first 64 of the packed tensors.
TEST_P(BackwardTurns, AreCountedApartForShortPackedSequences) {
  for (const BackwardInstance* instance : v3_kernels_of(GetParam())) {
    const BackwardCase c{.forward = {.mode = Mode::kGroup,
                                     .batch = 3,
                                     .head_dim_qk = 16,
                                     .head_dim_v = 16,
                                     .queries = {.lengths = {9, 5, 20}},
                                     .keys = {.lengths = {instance->config.block_n + 9}}}};
    expect_gradients_on(instance, suited(c, instance->config));
  }
}

TEST_P(BackwardTurns, GoInOrderInASingleRoundOfCausalBlocks) {
  for (const BackwardInstance* instance : v3_kernels_of(GetParam())) {
    const int length = 2 * instance->config.block_n + 5;
    BackwardCase c = backward_shaped(length, length);
    c.forward.head_dim_qk = c.forward.head_dim_v = 16;
    c.forward.mask = Mask::causal();
    BackwardCall call(suited(c, instance->config));
    BackwardParams params = host::make_params(call.args());
    EXPECT_TRUE(host::is_faster_in_order(params, instance->config, current_device()));
    EXPECT_EQ(call.run(instance).failure, "") << instance->name;
    params.forward.batch = current_device().compute_units;
    EXPECT_FALSE(host::is_faster_in_order(params, instance->config, current_device()));
  }
}

TEST_P(BackwardTurns, NeedACopyOfTheCallersSumsToBeDeterministic) {
  const BackwardInstance* instance = v3_kernels_of(GetParam()).front();
  BackwardCase c = suited(backward_shaped(9, 200), instance->config);
  c.deterministic = true;
  c.sums = Sums::kCallers;
  BackwardCall call(c);
  EXPECT_EQ(attention_backward(call.args(), *instance).code(), StatusCode::kUnsupported);
  EXPECT_EQ(call.chosen()->config.pipeline, Pipeline::kV2);
  EXPECT_EQ(call.run().failure, "");
}

// The caller has a copy for each 128 keys, but V's width needs a kernel that takes 64 at a time.
TEST_P(BackwardTurns, UseNoMoreCopiesThanQsWidthPromises) {
  BackwardCase c = backward_shaped(1, 65);
  c.forward.dtype = DataType::kBf16;
  c.forward.head_dim_qk = 64;
  c.forward.head_dim_v = 256;
  c.deterministic = true;
  c.sums = Sums::kSplit;
  EXPECT_EQ(BackwardCall(c).run().failure, "");
}

host::PartCounts parts_of(const BackwardCall& call, const BackwardInstance& instance) {
  return host::best_parts(host::make_params(call.args()), instance.config, current_device());
}

using HeadParts = GradientTest;
KILN_RUN_ON_EVERY_TARGET(HeadParts);

TEST_P(HeadParts, AddUpToTheGroupsGradients) {
  BackwardCase c = backward_shaped(260, 20);
  c.forward.head_ratio = 4;
  c.forward.head_dim_qk = 24;
  c.forward.head_dim_v = 16;
  for (const auto& [kind, instance] : nearest(c)) {
    BackwardCall call(suited(c, instance->config));
    EXPECT_GT(parts_of(call, *instance).of_group, 1) << kind;
    EXPECT_EQ(call.run(instance).failure, "") << kind;
  }
}

// Each part of dK is a few of fp16's subnormal units. A GPU makes twelve, and errs by 1.5·10⁻⁷, as
// PyTorch's autograd does.
TEST_P(HeadParts, MayEachUnderflow) {
  BackwardCase c{.forward = {.head_ratio = 12, .keys = {.lengths = {2}}}};
  c.forward.q.values.magnitude = c.forward.v.values.magnitude = 0.001F;
  expect_gradients(c);
}

class QueryParts : public GradientTest {
 protected:
  static BackwardCase many_queries(int keys) {
    BackwardCase c = backward_shaped(1700, keys);
    c.forward.head_dim_qk = 24;
    c.forward.head_dim_v = 16;
    return c;
  }

  static std::vector<const BackwardInstance*> cutters() {
    std::vector<const BackwardInstance*> found = v3_kernels_of(GetParam());
    std::erase_if(found, [](const auto* each) { return !host::cuts_queries(each->config); });
    return found;
  }

  static void expect_cut(const BackwardCase& c,
                         const BackwardInstance* instance = cutters().at(0)) {
    BackwardCall call(suited(c, instance->config));
    EXPECT_GT(parts_of(call, *instance).of_queries, 1) << instance->name;
    EXPECT_EQ(call.run(instance).failure, "") << instance->name;
  }
};
KILN_RUN_ON_HOPPER(QueryParts);

TEST_P(QueryParts, AddUpOnEveryInstanceThatHasThem) {
  ASSERT_FALSE(cutters().empty());
  for (const BackwardInstance* instance : cutters()) expect_cut(many_queries(20), instance);
}

TEST_P(QueryParts, AddUpOverAGroupOfHeads) {
  BackwardCase c = many_queries(20);
  c.forward.head_ratio = 2;
  c.forward.queries.lengths = {3000};
  expect_cut(c);
}

TEST_P(QueryParts, KeepTheTurnsOfADeterministicCall) {
  BackwardCase c = many_queries(130);
  c.forward.queries.lengths = {3000};
  c.deterministic = true;
  expect_cut(c);
}

TEST_P(QueryParts, AddUpInPackedSequences) {
  BackwardCase c = many_queries(20);
  c.forward.mode = Mode::kGroup;
  c.forward.batch = 2;
  c.forward.queries.lengths = {300, 3000};
  c.forward.keys.lengths = {9, 20};
  expect_cut(c);
}

TEST_P(QueryParts, AreLeftOutIfTheWorkspaceLacksTheirRoom) {
  BackwardCall call(suited(many_queries(20), cutters().at(0)->config));
  AttentionBackwardArgs args = call.args();
  args.workspace.bytes = attention_backward_workspace_bytes(args) - 1;
  EXPECT_EQ(host::make_params(args).query_parts.count, 1);
  ASSERT_EQ(attention_backward(args).message(), "");
  ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
  EXPECT_EQ(call.check().failure, "");
}

TEST_P(QueryParts, MayHaveNoQueriesOrSeeNoKey) {
  BackwardCase c = many_queries(100);
  c.forward.mask = Mask::causal();
  expect_cut(c);
  c = many_queries(100);
  c.forward.queries = {.lengths = {70}, .form = LengthForm::kLengths, .padding = 1700};
  expect_cut(c);
}

struct LargeCall {
  int batch = 1;
  int queries;
  int keys = queries;
  int heads_q;
  int heads_kv = heads_q;
  Mask mask = Mask::causal();
  bool invariant = false;
};

std::pair<int, int> parts_on_h100(const LargeCall& call) {
  const AttentionBackwardArgs args{.forward = {.dtype = DataType::kBf16,
                                               .batch = call.batch,
                                               .num_heads_q = call.heads_q,
                                               .num_heads_kv = call.heads_kv,
                                               .head_dim_qk = 128,
                                               .head_dim_v = 128,
                                               .queries = {call.queries},
                                               .keys = {call.keys},
                                               .mask = call.mask,
                                               .batch_invariant = call.invariant}};
  BackwardParams params = host::make_params(args);
  params.vector_gradients = true;
  const std::int64_t keys = std::int64_t{call.batch} * call.keys;
  params.head_parts.count = host::most_head_parts(args, keys);
  params.query_parts.count =
      host::most_query_parts(args, std::int64_t{call.batch} * call.queries, keys);
  const BackwardConfig main{.kernel = BackwardKernel::kMain,
                            .family = Family::kSm90,
                            .dtype = DataType::kBf16,
                            .pipeline = Pipeline::kV3,
                            .head_dim_qk = 128,
                            .head_dim_v = 128,
                            .general = false,
                            .dropout = Feature::kOff,
                            .block_m = 64,
                            .block_n = 128,
                            .blocks_per_cu = 1};
  const auto [of_group, of_queries] =
      host::best_parts(params, main, {.compute_units = 132, .l2_bytes = 50 << 20});
  return {of_group, of_queries};
}

using testing::Pair;

TEST(HeadPartsOnALargeDevice, AreOnlyForFewBlocksOrLargeGroups) {
  EXPECT_THAT(parts_on_h100({.queries = 2048, .heads_q = 28, .heads_kv = 4}), Pair(7, 1));
  EXPECT_THAT(parts_on_h100({.queries = 8192, .heads_q = 32, .heads_kv = 8}), Pair(2, 1));
  EXPECT_THAT(parts_on_h100({.batch = 2, .queries = 2048, .heads_q = 32, .heads_kv = 8}),
              Pair(2, 1));
  EXPECT_THAT(parts_on_h100({.batch = 16, .queries = 2048, .heads_q = 32, .heads_kv = 8}),
              Pair(1, 1));
  EXPECT_THAT(parts_on_h100({.queries = 2048, .heads_q = 8}), Pair(1, 1));
  EXPECT_THAT(parts_on_h100({.queries = 2048, .heads_q = 28, .heads_kv = 4, .invariant = true}),
              Pair(1, 1));
}

TEST(QueryPartsOnALargeDevice, AreOnlyForFewBlocksOfKeys) {
  EXPECT_THAT(parts_on_h100({.queries = 8192, .keys = 256, .heads_q = 8, .mask = {}}), Pair(1, 8));
  EXPECT_THAT(parts_on_h100({.queries = 8192, .keys = 256, .heads_q = 64, .mask = {}}), Pair(1, 1));
  EXPECT_THAT(parts_on_h100({.queries = 4096, .heads_q = 1, .mask = {}}), Pair(1, 1));
  EXPECT_THAT(
      parts_on_h100({.queries = 8192, .keys = 256, .heads_q = 8, .mask = {}, .invariant = true}),
      Pair(1, 1));
}

TEST(BackwardOrderOnALargeDevice, FollowsWhatL2Holds) {
  const Device device{.compute_units = 132, .l2_bytes = 50 << 20};
  const auto causal = [](int length, int group) {
    BackwardParams call =
        host::make_params(AttentionBackwardArgs{.forward = {.dtype = DataType::kBf16,
                                                            .batch = 16,
                                                            .num_heads_q = 8 * group,
                                                            .num_heads_kv = 8,
                                                            .head_dim_qk = 128,
                                                            .head_dim_v = 128,
                                                            .queries = {length},
                                                            .keys = {length},
                                                            .mask = Mask::causal()}});
    call.own_sums = true;
    return call;
  };
  EXPECT_TRUE(host::staggers(causal(1024, 1), 128, device));
  EXPECT_FALSE(host::staggers(causal(1024, 4), 128, device));
  EXPECT_FALSE(host::staggers(causal(8192, 1), 128, device));
  EXPECT_EQ(host::backward_schedule(causal(2048, 1), 128, device).order.final_heads, 17);
  EXPECT_EQ(host::backward_schedule(causal(2048, 4), 128, device).order.final_heads, 9);
}

}  // namespace
}  // namespace kiln::test

// Backward's options, edges and limits, on each kind of main kernel of each target.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "attention/backward_fixtures.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::test {
namespace {

BackwardCase packed(std::vector<int> queries, std::vector<int> keys) {
  return {.forward = {.mode = Mode::kGroup,
                      .batch = static_cast<int>(queries.size()),
                      .queries = {.lengths = std::move(queries)},
                      .keys = {.lengths = std::move(keys)}},
          .strict = true};
}

using Gradients = GradientTest;
KILN_RUN_ON_EVERY_TARGET(Gradients);

TEST_P(Gradients, ACommonCallGetsTheFastestKind) {
  const auto kinds = nearest(backward_shaped(200, 200));
  const char* fastest = GetParam() == Target::kSm90a ? "v3" : "v2";
  ASSERT_TRUE(kinds.contains("v2") && kinds.contains(fastest));
  const BackwardConfig& config = kinds.at(fastest)->config;
  BackwardCase c = backward_shaped(70, 140);
  c.forward.head_dim_qk = c.forward.head_dim_v = config.head_dim_qk;
  BackwardCall call(suited(c, config));
  EXPECT_FALSE(call.chosen()->config.general);
  EXPECT_EQ(call.chosen()->config.pipeline, config.pipeline);
  EXPECT_EQ(call.run().failure, "");
}

TEST_P(Gradients, OfEveryMask) {
  using enum Mask::Alignment;
  for (const auto& [queries, keys, mask] : {
           std::tuple{150, 70, Mask::causal(kBottomRight)},  // Queries that see no key.
           {70, 150, Mask::causal(kTopLeft)},                // Keys that no query sees.
           {70, 270, Mask{.left = 20, .right = 3, .sink_tokens = 2}},
           {140, 100, Mask{.left = 9, .alignment = kTopLeft}},
       }) {
    BackwardCase c = backward_shaped(queries, keys);
    c.forward.mask = mask;
    expect_gradients(c);
  }
}

TEST_P(Gradients, SumOverEachGroupOfHeadsOfUnequalSizes) {
  BackwardCase c = packed({33, 18}, {20, 41});
  c.forward.num_heads_kv = 2;
  c.forward.head_ratio = 3;
  c.forward.head_dim_v = 24;
  c.forward.q.layout = c.d_o.layout = c.dk = {.order = Order::kBshd};
  c.forward.lse_layout.head.gap = 1;  // The deltas in the workspace have no such gap.
  expect_gradients(c);
}

TEST_P(Gradients, ThroughEachSoftCap) {
  BackwardCase c = backward_shaped(40, 70);
  for (const SoftCap::Kind kind : {SoftCap::Kind::kTanh, SoftCap::Kind::kSoftsign}) {
    c.forward.soft_cap = {1.5F, kind};
    expect_gradients(c);
  }
}

TEST_P(Gradients, WithAlibiAndOfSinkLogits) {
  BackwardCase c = packed({40, 9}, {70, 0});
  c.forward.head_ratio = 2;
  c.forward.alibi = {Per::kSequence, 0.1F};
  c.forward.sink_logits = {Per::kHead, 3};
  c.dsink = true;
  expect_gradients(c);
}

TEST_P(Gradients, OfABroadcastBiasThatEmptiesRows) {
  BackwardCase c = backward_shaped(40, 135);
  c.forward.head_ratio = 2;
  c.forward.mask = {.left = 3, .right = 0};
  c.forward.bias = {
      .on = true, .layout = {.head = {.step = Step::kBroadcast}}, .holes = Holes::kRows};
  c.dbias = true;
  expect_gradients(c);
}

// The host's seed and offset are wrong ones.
TEST_P(Gradients, UseForwardsDropoutFromTheDeviceOnTheCallersStream) {
  BackwardCase c = backward_shaped(70, 135);
  c.forward.dropout = {0.3F, 7, 0xffffffe0, true, true, true};
  for (const auto& [kind, instance] : nearest(c)) {
    BackwardCall call(suited(c, instance->config));
    Stream stream = nullptr;
    ASSERT_EQ(runtime::create_stream(stream).message(), "");
    EXPECT_EQ(attention_backward(call.args(), *instance, stream).message(), "");
    EXPECT_EQ(runtime::synchronize(stream).message(), "");
    EXPECT_EQ(call.check().failure, "") << kind;
    EXPECT_EQ(runtime::destroy_stream(stream).message(), "");
  }
}

TEST_P(Gradients, AreZeroForASequenceWithNoQueriesAndForSpareRows) {
  BackwardCase c = packed({0, 20, 7, 0}, {135, 30, 0, 3});
  c.forward.keys.first_row = 2;
  c.spare_rows = 5;
  expect_gradients(c);
  c.zero_padding = false;
  expect_gradients(c);
  for (const BackwardCase& empty : {packed({0}, {9}), packed({9}, {0}), backward_shaped(0, 9)}) {
    expect_gradients_on(nullptr, empty);
  }
}

TEST_P(Gradients, LeaveSkippedSequencesAlone) {
  BackwardCase c = packed({3, 40}, {20, 50});
  c.forward.skip_up_to = 3;
  expect_gradients(c);
}

// On the emulator each run has its waves in another order.
TEST_P(Gradients, AreTheSameBitsOnEveryDeterministicRun) {
  BackwardCase c = kEmulated ? backward_shaped(20, 400) : backward_shaped(1500, 4000);
  c.forward.head_ratio = 2;
  c.forward.sink_logits = {Per::kHead};
  c.dsink = c.deterministic = true;
  for (const auto& [kind, instance] : nearest(c)) {
    BackwardCall call(suited(c, instance->config));
    const std::vector<std::byte> bits = call.bits_of(instance, 2);
    for (int run = 3; run < (kEmulated ? 0 : 32); ++run) {
      ASSERT_TRUE(call.bits_of(instance, run) == bits) << kind << ", run " << run;
    }
    EXPECT_EQ(call.run(instance).failure, "") << kind;
  }
}

TEST_P(Gradients, InComposableKernelsWay) {
  BackwardCase c = packed({20, 9}, {135, 20});
  c.forward.head_ratio = 2;
  c.per_query_head = c.delta = true;
  c.zero_padding = false;
  c.sums = Sums::kCallers;
  expect_gradients(c);
  c.deterministic = true;
  c.sums = Sums::kSplit;
  expect_gradients(c);
}

// exp(S − LSE) must come from a difference, though S is −23,170.
TEST_P(Gradients, OfScoresFarBelowZero) {
  BackwardCase c{.forward = {.queries = {.lengths = {3}}, .keys = {.lengths = {16}}}};
  c.forward.q.values = {Distribution::kConstant, 32};
  c.forward.k.values = {Distribution::kConstant, -64};
  c.forward.scale = 0.1768F;
  expect_gradients(c);
}

// One tensor at a time, since a GPU really allocates the 8 GB that each spans.
TEST_P(Gradients, WithStridesBeyond32Bits) {
  const BackwardCase pair{
      .forward = {.batch = 2, .queries = {.lengths = {5}}, .keys = {.lengths = {9}}}};
  std::vector<BackwardCase> cases(4, pair);
  cases[0].d_o.layout.batch.gap = cases[1].dq.batch.gap = 1LL << 32;
  cases[2].dk.batch.gap = cases[3].dv.batch.gap = 1LL << 32;
  for (const BackwardCase& c : cases) expect_gradients(c);
}

// A specialised instance may refuse such rows, but must not get them wrong.
TEST_P(Gradients, WithRowsOfOneTileBeyond32Bits) {
  constexpr Layout kFar{.row = {.gap = 1LL << 27}};
  std::vector<BackwardCase> cases(3, backward_shaped(35, 9));
  cases[0].d_o.layout = cases[1].forward.bias.layout = cases[2].dbias_layout = kFar;
  cases[1].forward.bias.on = cases[2].forward.bias.on = cases[2].dbias = true;
  for (const BackwardCase& c : cases) {
    for (const auto& [kind, instance] : nearest(c)) {
      BackwardCall call(suited(c, instance->config));
      if (kind != "general" && std::ranges::count(call.servers(), instance) == 0) continue;
      EXPECT_EQ(call.run(instance).failure, "") << kind << print_record(c);
    }
  }
}

using GradientLimits = GradientTest;
INSTANTIATE_TEST_SUITE_P(, GradientLimits, testing::Values(targets().back()));

// On a GPU, more than a grid has rows. The emulator has no time for so many.
TEST_P(GradientLimits, ManyShortSequences) {
  const std::vector<int> lengths(kEmulated ? 20 : 80000, 16);
  BackwardCase c = packed(lengths, lengths);
  c.forward.head_dim_qk = c.forward.head_dim_v = 8;
  const BackwardInstance* instance = nearest(c).rbegin()->second;
  EXPECT_EQ(BackwardCall(suited(c, instance->config)).run(instance).failure, "");
}

TEST_P(GradientLimits, TheWorkspaceIsLinearInTheLength) {
  AttentionBackwardArgs args = BackwardCall(backward_shaped(1, 1)).args();
  for (const bool deterministic : {false, true}) {
    args.deterministic = deterministic;
    for (const int length : {1 << 10, 1 << 20}) {
      args.forward.queries.max_length = args.forward.keys.max_length = length;
      EXPECT_LE(attention_backward_workspace_bytes(args), 2 * sizeof(float) * 64 * length + 4096);
    }
  }
}

}  // namespace
}  // namespace kiln::test

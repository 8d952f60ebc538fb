// moe_sort(), against the reference.
#include "exact_calls.hpp"
#include "support/on_target.hpp"
#include "support/recording.hpp"
#include "support/sort_call.hpp"

namespace kiln::test {
namespace {

using Sorting = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Sorting);

TEST_P(Sorting, AgreesWithTheReference) {
  Random random(3);
  for (int round = 0; round < 12; ++round) {
    expect_exact<SortCall>({.tokens = random.between(1, round % 2 == 0 ? 40 : 400),
                            .top_k = random.pick({1, 2, 3, 8}),
                            .experts = random.pick({1, 7, 128, 256, 257, 700}),
                            .block = random.pick({16, 48, 128}),
                            .dropped_one_in = random.pick({0, 5}),
                            .wide_experts = random.one_in(2),
                            .weights = kWideTypes[round % 3],
                            .weighted = !random.one_in(4),
                            .workspace = !random.one_in(4),
                            .gap = random.pick({0, 2}),
                            .seed = random.bits()});
  }
}

TEST_P(Sorting, TakesRoutesThatAllGoOneWayOrNone) {
  expect_exact<SortCall>({.tokens = 0});
  expect_exact<SortCall>({.tokens = 700, .dropped_one_in = 1});
  expect_exact<SortCall>({.tokens = 700, .experts = 300, .busy_experts = 1, .dropped_one_in = 0});
}

TEST(Sort, TakesTheLargestSlot) { expect_exact<SortCall>({.tokens = 3, .top_k = kMaxTopK}); }

TEST(Sort, TakesManyExperts) { expect_exact<SortCall>({.experts = 70000, .busy_experts = 9}); }

// Beyond 128 chunks, they grow. Only a GPU has the time for the most tokens.
TEST(Sort, TakesManyTokens) {
  expect_exact<SortCall>({.tokens = kEmulated ? 140000 : kMaxTokens, .top_k = 1});
}

TEST(Sort, GivesTheSameWhenReplayed) {
  SortCall call({.tokens = 1000});
  const Recording recording([&](Stream stream) { return moe_sort(call.args(), stream); });
  for (int replay = 0; replay < 3; ++replay) {
    EXPECT_EQ(call.judge(recording.run()).failure, "");
  }
}

TEST(Sort, NamesTheArgumentAtFault) {
  using Args = MoeSortArgs;
  const SortCall call({.tokens = 1000});
  expect_refusals<Args>(
      call.args(), [](const Args& args) { return moe_sort(args); },
      {{"routes.tokens", [](Args& args) { args.routes.tokens = -1; }},
       {"routes.tokens", [](Args& args) { args.routes.tokens = kMaxTokens + 1; }},
       {"routes.top_k", [](Args& args) { args.routes.top_k = 0; }},
       {"routes.top_k", [](Args& args) { args.routes.top_k = kMaxTopK + 1; }},
       {"routes.experts", [](Args& args) { args.routes.experts = nullptr; }},
       {"routes.experts_stride", [](Args& args) { args.routes.experts_stride = INT64_MAX; }},
       {"routes.weights.dtype", [](Args& args) { args.routes.weights.dtype = DataType::kE4m3; }},
       {"routes.weights.data", [](Args& args) { args.routes.weights.data = nullptr; }},
       {"num_experts", [](Args& args) { args.num_experts = 0; }},
       {"sorted.block", [](Args& args) { args.sorted.block = 24; }},
       {"sorted.capacity", [](Args& args) { --args.sorted.capacity; }},
       {"sorted.rows", [](Args& args) { args.sorted.rows = nullptr; }},
       {"sorted.rows", [](Args& args) { args.routes.experts = args.sorted.rows; }},
       {"sorted.experts", [](Args& args) { args.sorted.used_rows = args.sorted.experts + 1; }},
       {"sorted.used_rows", [](Args& args) { args.sorted.used_rows = nullptr; }},
       {"workspace.bytes", [](Args& args) { --args.workspace.bytes; }},
       {"workspace.data", [](Args& args) { args.workspace.data = nullptr; }}});
}

}  // namespace
}  // namespace kiln::test

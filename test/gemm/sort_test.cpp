// moe_sort(), against the reference.
#include "exact_arrays.hpp"
#include "kiln/moe.hpp"
#include "kiln/reference/gemm.hpp"
#include "support/guarded_workspace.hpp"
#include "support/on_target.hpp"
#include "support/recording.hpp"

namespace kiln::test {
namespace {

struct SortCase {
  int tokens = 37;
  int top_k = 3;
  int experts = 8;
  int block = 16;
  int busy_experts = 0;  // If not 0, routes go to only so many, which lie far apart.
  int dropped_one_in = 6;
  bool wide_experts = false;
  DataType weights = DataType::kFp32;
  bool weighted = true;
  bool workspace = true;
  int gap = 0;
  std::uint64_t seed = 0;
};

class SortCall {
 public:
  explicit SortCall(const SortCase& c)
      : c_(c),
        capacity_(static_cast<int>(
            sorted_capacity(std::int64_t{c.tokens} * c.top_k, c.experts, c.block))),
        experts_(c.wide_experts ? 8 : 4, {{c.tokens, c.top_k + c.gap}, {c.top_k}}, Role::kInput),
        weights_(bytes_of(c.weights), {{c.tokens, c.top_k + c.gap}, {c.top_k}}, Role::kInput),
        rows_(4, {{capacity_}}, Role::kOutput),
        block_experts_(4, {{capacity_ / c.block}}, Role::kOutput),
        used_rows_(4, {{1}}, Role::kOutput),
        row_weights_(4, {{capacity_}}, Role::kOutput),
        workspace_(c.workspace ? moe_sort_workspace_bytes(shape()) : 0, c.seed) {
    Random random(c.seed);
    for (int token = 0; token < c.tokens; ++token) {
      for (int slot = 0; slot < c.top_k; ++slot) {
        const std::int64_t expert = draw_expert(random);
        std::memcpy(experts_.host(token, slot), &expert, c.wide_experts ? 8 : 4);
        reference::encode(c.weights, random.uniform(), weights_.host(token, slot));
      }
    }
    experts_.upload();
    weights_.upload();
    const auto sorted =
        reference::moe_sort(routes_in(experts_.host(), weights_.host()), c.experts, c.block);
    std::ranges::copy(sorted.rows, &rows_.at<std::int32_t>());
    std::ranges::copy(sorted.experts, &block_experts_.at<std::int32_t>());
    if (c.weighted) std::ranges::copy(sorted.weights, &row_weights_.at<float>());
    used_rows_.at<std::int32_t>() = static_cast<std::int32_t>(sorted.rows.size());
  }

  MoeSortArgs args() const {
    return {
        routes_in(experts_.device(), c_.weighted ? weights_.device() : nullptr),
        c_.experts,
        {c_.block, capacity_, rows_.device<std::int32_t>(), block_experts_.device<std::int32_t>(),
         used_rows_.device<std::int32_t>(), c_.weighted ? row_weights_.device<float>() : nullptr},
        workspace_.view()};
  }

  void expect_outputs() {
    SCOPED_TRACE(testing::Message() << c_.tokens << " x " << c_.top_k << " routes to " << c_.experts
                                    << " experts, seed " << c_.seed);
    EXPECT_TRUE(used_rows_.is_as_expected());
    EXPECT_TRUE(rows_.is_as_expected());
    EXPECT_TRUE(block_experts_.is_as_expected());
    EXPECT_TRUE(row_weights_.is_as_expected());
    EXPECT_EQ(workspace_.overrun(), "");
  }

  void expect_right() {
    ASSERT_EQ(moe_sort(args()).message(), "");
    expect_outputs();
  }

 private:
  MoeSortArgs shape() const { return {routes_in(nullptr, nullptr), c_.experts}; }

  Routes routes_in(const void* experts, const void* weights) const {
    const int stride = c_.top_k + c_.gap;
    return {c_.tokens, c_.top_k, experts, c_.wide_experts, stride, {c_.weights, weights, stride}};
  }

  std::int64_t draw_expert(Random& random) const {
    if (c_.dropped_one_in > 0 && random.one_in(c_.dropped_one_in)) {
      // Cut to 32 bits, the last would be an expert.
      return random.pick<std::int64_t>(
          {-1, INT32_MIN, c_.experts, c_.wide_experts ? std::int64_t{1} << 32 : INT32_MAX});
    }
    if (c_.busy_experts == 0) return random.between(0, c_.experts - 1);
    return c_.experts - 1 - random.between(0, c_.busy_experts - 1) * (c_.experts / c_.busy_experts);
  }

  SortCase c_;
  int capacity_;
  ExactArray experts_;
  ExactArray weights_;
  ExactArray rows_;
  ExactArray block_experts_;
  ExactArray used_rows_;
  ExactArray row_weights_;
  GuardedWorkspace workspace_;
};

using Sorting = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Sorting);

TEST_P(Sorting, AgreesWithTheReference) {
  Random random(3);
  for (int round = 0; round < 12; ++round) {
    SortCall({.tokens = random.between(1, round % 2 == 0 ? 40 : 400),
              .top_k = random.pick({1, 2, 3, 8}),
              .experts = random.pick({1, 7, 128, 256, 257, 700}),
              .block = random.pick({16, 48, 128}),
              .dropped_one_in = random.pick({0, 5}),
              .wide_experts = random.one_in(2),
              .weights = kWideTypes[round % 3],
              .weighted = !random.one_in(4),
              .workspace = !random.one_in(4),
              .gap = random.pick({0, 2}),
              .seed = random.bits()})
        .expect_right();
  }
}

TEST_P(Sorting, TakesRoutesThatAllGoOneWayOrNone) {
  SortCall({.tokens = 0}).expect_right();
  SortCall({.tokens = 700, .dropped_one_in = 1}).expect_right();
  SortCall({.tokens = 700, .experts = 300, .busy_experts = 1, .dropped_one_in = 0}).expect_right();
}

TEST(Sort, TakesTheLargestSlot) { SortCall({.tokens = 3, .top_k = kMaxTopK}).expect_right(); }

TEST(Sort, TakesManyExperts) { SortCall({.experts = 70000, .busy_experts = 9}).expect_right(); }

// Beyond 128 chunks, they grow. Only a GPU has the time for the most tokens.
TEST(Sort, TakesManyTokens) {
  SortCall({.tokens = kEmulated ? 140000 : kMaxTokens, .top_k = 1}).expect_right();
}

TEST(Sort, GivesTheSameWhenReplayed) {
  SortCall call({.tokens = 1000});
  const Recording recording([&](Stream stream) { return moe_sort(call.args(), stream); });
  for (int replay = 0; replay < 3; ++replay) {
    ASSERT_EQ(recording.run().message(), "");
    call.expect_outputs();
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

// Keys in pages and slots, and cut into parts, on each kind of kernel that takes them. Every cache
// row that holds no key is NaN.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

// A decode step, a sequence with no keys, a prompt's later chunk and a speculative step.
AttentionCase served(const CacheCase& cache, int num_splits = 0) {
  return {.dtype = DataType::kBf16,
          .batch = 4,
          .head_ratio = 2,
          .queries = {.lengths = {1, 2, 19, 4}, .form = LengthForm::kLengths},
          .keys = {.lengths = {65, 0, 200, 4}, .form = LengthForm::kLengths},
          .lse = true,
          .mask = Mask::causal(),
          .cache = cache,
          .num_splits = num_splits,
          .workspace = true};
}

class CacheTest : public PlatformTest {
 protected:
  // Hopper's copy engine starts a page only where its swizzle does.
  static bool maps_pages() {
    return GetParam().target == Target::kSm90a && GetParam().kind == Kind::kV3;
  }

  // Every row holds a key, so whatever an index is clamped to, the answer is known. `clamped` is
  // the value that `wrong` must act as.
  static void expect_clamped(const CacheCase& cache, const auto& array_of, int index,
                             const std::vector<int>& wrong, int clamped) {
    AttentionCase c = served(cache);
    c.batch = 2;
    c.keys.lengths = {144};
    const Fit fitted = fit(c);
    AttentionCall call(fitted.c);
    const auto set = [&](int value) {
      overwrite(array_of(call.host_args()), array_of(call.args()), index, value);
    };
    set(clamped);
    call.expected();
    for (const int value : wrong) {
      set(value);
      EXPECT_EQ(call.run(fitted.instances.front()).failure, "") << "with " << value;
    }
  }
};

constexpr auto kLengthsOfKeys = [](const AttentionArgs& args) { return args.keys.lengths; };

using Slots = CacheTest;
KILN_RUN_ON(Slots, with_decode(each_kind()));

TEST_P(Slots, AreShuffledLeftPaddedAndAppendedTo) {
  expect_right(served({.slots = true, .spare = 2, .first_keys = {0, 3, 67}}));
  AttentionCase c = served({.first_keys = {5, 130}, .from_row_zero = true, .appended = 4});
  c.keys.lengths[1] = 4;
  expect_right(c);
}

TEST_P(Slots, LieAStrideOf2To30Apart) {
  AttentionCase c = served({.slots = true, .spare = 1});
  c.keys.lengths = {9};
  c.v.layout.batch.gap = 1 << 30;
  expect_right(c);
}

TEST_P(Slots, HoldWrongIndicesWithinTheCache) {
  const auto slots = [](const AttentionArgs& args) { return args.cache.slots; };
  const auto first_keys = [](const AttentionArgs& args) { return args.cache.first_keys; };
  expect_clamped({.slots = true}, slots, 0, {-1, INT32_MIN}, 0);
  expect_clamped({.slots = true}, slots, 1, {2, INT32_MAX}, 1);
  expect_clamped({.appended = 1}, kLengthsOfKeys, 1, {144, INT32_MAX}, 143);
  expect_clamped({.from_row_zero = true}, first_keys, 0, {-1, INT32_MIN}, 0);
  expect_clamped({.from_row_zero = true}, first_keys, 1, {145, INT32_MAX}, 144);
}

using SharedOutKeys = PlatformTest;
KILN_RUN_ON(SharedOutKeys, with_decode({}));

TEST_P(SharedOutKeys, HugeScoresThatTieGiveTheMeanOfV) {
  expect_right({.dtype = DataType::kBf16,
                .keys = {.lengths = {33}},
                .q = {.values = {Distribution::kConstant, 6e4F}},
                .k = {.values = {Distribution::kConstant, -6e4F}},
                .mask = Mask::causal()});
}

using Pages = CacheTest;
KILN_RUN_ON(Pages, with_decode(each_kind_with(&ForwardConfig::paged)));

TEST_P(Pages, HaveAnySizeWithOrWithoutSplits) {
  for (const int size : {1, 16, 48, 128}) {
    if (size == 1 && maps_pages()) continue;
    expect_right(served({.page_size = size, .spare = 1, .unknown_sizes = size == 48}));
    if (size < 128) expect_right(served({.page_size = size}, 3));
  }
}

TEST_P(Pages, ServePackedAndGappyBatches) {
  AttentionCase c = served({.page_size = 24});
  c.mode = Mode::kGroup;
  c.keys.slack = kUnknownLength;
  c.keys.form = LengthForm::kImplied;
  expect_right(c);
  c.keys.form = LengthForm::kLengths;
  c.cache.no_starts = true;
  if (!maps_pages()) c.cache.first_keys = {0, 3, 67, 24};
  expect_right(c);
}

TEST_P(Pages, LieInAPoolOver4GB) {
  AttentionCase c = served({.page_size = 16});
  c.keys.lengths = {70, 33};
  c.k.layout.batch.gap = 1 << 28;
  expect_right(c);
}

TEST_P(Pages, HoldWrongIndicesWithinThePool) {
  const auto table = [](const AttentionArgs& args) { return args.cache.block_table; };
  expect_clamped({.page_size = 48}, table, 1, {-1, INT32_MIN}, 0);
  expect_clamped({.page_size = 48}, table, 5, {6, INT32_MAX}, 5);
  expect_clamped({.page_size = 48}, kLengthsOfKeys, 1, {145, INT32_MAX}, 144);
  expect_clamped({.page_size = 48}, kLengthsOfKeys, 0, {-1, INT32_MIN}, 0);
}

using Splits = CacheTest;
KILN_RUN_ON(Splits, with_decode(each_kind_with(&ForwardConfig::split)));

// The second sequence leaves every part empty, and the fourth all but one.
TEST_P(Splits, FillTheCallersPartials) {
  for (const int splits : {1, 2, 7}) {
    AttentionCase c = served({}, splits);
    c.mode = splits == 2 ? Mode::kGroup : Mode::kBatch;
    c.partials = true;
    c.partials_layout.order = splits == 2 ? Order::kHbsd : Order::kBhsd;
    c.workspace = false;
    expect_right(c);
  }
}

TEST_P(Splits, LeaveEveryFeatureAsItIs) {
  for (const int splits : {2, 5}) {
    AttentionCase c = served({}, splits);
    c.mask = {.left = 70, .right = 0, .sink_tokens = 3};
    c.soft_cap.cap = 4;
    c.bias = {.on = true, .holes = Holes::kRows};
    c.alibi = {Per::kHead, 0.02F};
    c.sink_logits = {splits == 5 ? Per::kHead : Per::kNone};
    expect_right(c);
  }
}

// On sm_90a a masked call of many tiles starts with its short one, if blocks are as narrow as here.
TEST_P(Splits, MayFollowALeadingShortTile) {
  AttentionCase c = served({}, 3);
  c.batch = c.head_ratio = 1;
  c.num_heads_kv = kEmulated ? 2 : 64;
  c.head_dim_qk = c.head_dim_v = 256;
  c.queries = {.lengths = {140}};
  c.keys = {.lengths = {150}};
  expect_right(c);
}

TEST_P(Splits, MayBeManyMoreThanTheBlocksOfKeys) {
  AttentionCase c = served({}, kEmulated ? 20 : kMaxSplits);
  c.batch = c.head_ratio = 1;
  expect_right(c);
}

using NarrowCache = CacheTest;
KILN_RUN_ON(NarrowCache, each_kind_with_narrow_cache());

TEST_P(NarrowCache, IsDescaledUnder16BitQueries) {
  for (const int splits : {0, 3}) {
    AttentionCase c = served({.page_size = 16}, splits);
    c.k.values.magnitude = c.v.values.magnitude = 40;
    c.k_descale = {Per::kSequence, 0.03F};
    c.v_descale = {Per::kHead, 0.01F};
    c.num_heads_kv = 2;
    expect_right(c);
  }
}

// One logit is 0 and the others −7.
TEST_P(NarrowCache, KeepsSmallProbabilities) {
  const Fit fitted = fit({.keys = {.lengths = {2048}},
                          .q = {.values = {Distribution::kConstant}},
                          .k = {.values = {Distribution::kConstant, -7.F / 8}},
                          .v = {.values = {Distribution::kConstant}},
                          .workspace = true});
  const auto one_zero = [&](auto& /*q*/, auto& k, auto& /*v*/) {
    set_row(k, fitted.c.cache_type(), 0, 0);
  };
  EXPECT_LE(expect_right_on(fitted.instances, fitted.c, one_zero).o_error, 0.01);
}

}  // namespace
}  // namespace kiln::test

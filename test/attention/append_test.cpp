// append_kv(), on each target.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "attention/fixtures.hpp"
#include "support/append_call.hpp"

namespace kiln::test {
namespace {

constexpr Rotary::Pairs kBothPairings[] = {Rotary::Pairs::kInterleaved, Rotary::Pairs::kHalves};

// The new rows of the first sequence cross from one page into the next.
AppendCase paged_step() {
  return {.batch = 3,
          .num_heads_kv = 2,
          .head_ratio = 2,
          .query_length = 3,
          .new_length = 3,
          .lengths = {15, 0, 29},
          .cache = {.page_size = 16, .spare = 2},
          .counts_overflows = true,
          .rotary_dim = 32};
}

class Appending : public PlatformTest {
 protected:
  static void expect_appended(const AppendCase& c) {
    AppendCall call(c);
    ASSERT_EQ(call.servers().size(), 1U);
    EXPECT_EQ(call.servers().front()->family, family_of(GetParam().target));
    EXPECT_EQ(call.run().failure, "") << replay_command(c, GetParam().target);
  }

  // The harness holds the count, and all of the cache, against the reference's.
  static void expect_overflows(AppendCall& call, int sequences) {
    EXPECT_EQ(reference::append_kv(call.host_args()).overflows, sequences);
    EXPECT_EQ(call.run().failure, "");
  }
};
KILN_RUN_ON(Appending, each_target());

TEST_P(Appending, TakesEveryType) {
  for (const DataType dtype : kDataTypes) {
    AppendCase c = paged_step();
    c.dtype = dtype;
    if (bytes_of(dtype) == 1) c.rotary_dim = 0;
    expect_appended(c);
  }
}

TEST_P(Appending, RotatesEitherWayInPlaceOrNot) {
  AppendCase c = paged_step();
  for (const Rotary::Pairs pairs : kBothPairings) {
    c.pairs = pairs;
    for (const int dim : {2, 20, 64}) {
      c.rotary_dim = dim;
      for (const bool in_place : {false, true}) {
        c.in_place = in_place;
        c.still_queries = in_place == (dim == 20);
        expect_appended(c);
      }
    }
  }
}

TEST_P(Appending, OnlyRotatesOrOnlyAppends) {
  for (const auto& [queries, rows] : {std::pair(5, 0), {0, 5}}) {
    AppendCase c = paged_step();
    c.query_length = queries;
    c.new_length = rows;
    expect_appended(c);
  }
}

TEST_P(Appending, TakesEveryKindOfCache) {
  AppendCase c = paged_step();
  for (const CacheCase& cache : {CacheCase{},
                                 {.page_size = 1},
                                 {.page_size = 48, .unknown_sizes = true},
                                 {.page_size = 5, .first_keys = {7, 0}},
                                 {.slots = true, .spare = 2},
                                 {.first_keys = {3, 9}, .from_row_zero = true}}) {
    c.cache = cache;
    for (const auto layout : {kiln::Layout::kRowMajor, kiln::Layout::kColumnMajor}) {
      c.v_layout = layout;
      expect_appended(c);
    }
  }
}

TEST_P(Appending, TakesAnyHeadSizeAndAlignment) {
  AppendCase c = paged_step();
  c.head_dim_qk = 37;
  c.head_dim_v = 3;
  c.rotary_dim = 26;
  c.k.offset = c.v_new.layout.offset = 1;
  c.k_new.layout.row.step = Step::kBackward;
  for (const Rotary::Pairs pairs : kBothPairings) {
    c.pairs = pairs;
    expect_appended(c);
  }
  expect_appended({.head_dim_qk = kMaxLatentHeadDim, .head_dim_v = kMaxHeadDim, .latent = true});
}

TEST_P(Appending, QuantisesAndSaturates) {
  AppendCase c = paged_step();
  c.k_new.values = c.v_new.values = {Distribution::kOutliers, 100};
  c.k_descale = {Per::kSequence, 0.02F};
  c.v_descale = {Per::kHead, 3};
  for (const DataType type : kDataTypes) {
    if (bytes_of(type) > 1) continue;
    c.kv_dtype = type;
    c.dtype = c.dtype == DataType::kFp16 ? DataType::kBf16 : DataType::kFp16;
    expect_appended(c);
  }
}

TEST_P(Appending, GivesAThreadSeveralHeadsOfALongPrompt) {
  AppendCase c = paged_step();
  c.num_heads_kv = 5;
  c.query_length = c.new_length = kEmulated ? 80 : 2500;
  c.kv_dtype = DataType::kE4m3;
  c.k_descale = c.v_descale = {Per::kHead};
  expect_appended(c);
}

TEST_P(Appending, ReachesPagesAndSlotsBeyond4GB) {
  AppendCase c{.batch = 3, .lengths = {2}, .cache = {.slots = true, .spare = 1}};
  c.k.batch.gap = 1 << 30;
  expect_appended(c);
  c.cache = {.page_size = 4, .spare = 1};
  std::swap(c.k, c.v);
  expect_appended(c);
}

TEST_P(Appending, DropsAndCountsATokenPastAFullBlockTable) {
  AppendCase c = paged_step();
  c.new_length = c.query_length = 1;
  c.lengths = {31};
  AppendCall call(c);
  overwrite(call.host_args().lengths, call.args().lengths, 2, 32);
  expect_overflows(call, 1);
}

TEST_P(Appending, KeepsTheRowsThatFit) {
  AppendCase c = paged_step();
  c.cache = {};
  c.shortfall = 15;
  AppendCall call(c);
  expect_overflows(call, 2);
  call.edit([](AppendArgs& args) { args.rotary.positions = 2; });
  expect_overflows(call, 3);
}

TEST_P(Appending, WritesNothingThroughABadIndex) {
  const auto spoil = [](const CacheCase& cache, const auto& array_of, int index) {
    for (const int value : {-1, INT32_MIN, 1000, INT32_MAX}) {
      AppendCase c = paged_step();
      c.cache = cache;
      AppendCall call(c);
      overwrite(array_of(call.host_args()), array_of(call.args()), index, value);
      expect_overflows(call, 1);
    }
  };
  spoil({.page_size = 16}, [](const AppendArgs& args) { return args.lengths; }, 0);
  spoil({.page_size = 1}, [](const AppendArgs& args) { return args.cache.block_table; }, 16);
  spoil({.slots = true}, [](const AppendArgs& args) { return args.cache.slots; }, 1);
  spoil({.first_keys = {2}}, [](const AppendArgs& args) { return args.cache.first_keys; }, 2);
}

TEST(AppendValidation, NamesTheArgumentAtFault) {
  using Args = AppendArgs;
  const std::vector<std::pair<std::string, void (*)(Args&)>> faults{
      {"dtype", [](Args& a) { a.dtype = DataType{}; }},
      {"kv_dtype", [](Args& a) { a.kv_dtype = DataType::kBf16; }},
      {"batch", [](Args& a) { a.batch = -1; }},
      {"num_heads_q", [](Args& a) { a.num_heads_q = 0; }},
      {"head_dim_v", [](Args& a) { a.head_dim_v = kMaxHeadDim + 1; }},
      {"new_length", [](Args& a) { a.new_length = -1; }},
      {"capacity", [](Args& a) { a.capacity = -1; }},
      {"lengths", [](Args& a) { a.lengths = nullptr; }},
      {"q.data", [](Args& a) { a.q.data = nullptr; }},
      {"v_new.data", [](Args& a) { a.v_new.data = nullptr; }},
      {"v_new.data", [](Args& a) { a.v.data = a.k.data; }},
      {"k.data", [](Args& a) { a.k.data = static_cast<char*>(a.k.data) + 1; }},
      {"k.row_stride", [](Args& a) { a.k.row_stride = 63; }},
      {"v.batch_stride", [](Args& a) { a.v.batch_stride = 0; }},
      {"v_layout", [](Args& a) { a.v_layout = static_cast<kiln::Layout>(2); }},
      {"rotated_q.head_stride", [](Args& a) { a.rotated_q.head_stride = 0; }},
      {"rotated_q.row_stride", [](Args& a) { a.q = {a.rotated_q.data, 0, 0, 1}; }},
      {"rotated_q.data", [](Args& a) { a.rotary = {}; }},
      {"rotary.dim", [](Args& a) { a.rotary.dim = 0; }},
      {"rotary.dim", [](Args& a) { a.rotary.dim = 31; }},
      {"rotary.dim", [](Args& a) { a.rotary.dim = 66; }},
      {"rotary.dim", [](Args& a) { a.dtype = DataType::kE4m3; }},
      {"rotary.pairs", [](Args& a) { a.rotary.pairs = static_cast<Rotary::Pairs>(2); }},
      {"rotary.sin", [](Args& a) { a.rotary.sin = nullptr; }},
      {"rotary.positions", [](Args& a) { a.rotary.positions = 0; }},
      {"k_descale", [](Args& a) { a.k_descale.data = static_cast<const float*>(a.q.data); }},
      {"cache.page_size", [](Args& a) { a.cache.page_size = 0; }},
      {"cache.appended", [](Args& a) { a.cache.appended = 1; }}};
  const AppendCall call(paged_step());
  for (const auto& [name, spoil] : faults) {
    Args args = call.args();
    spoil(args);
    EXPECT_THAT(append_kv(args).message(), testing::StartsWith(name + ": "));
  }
  EXPECT_TRUE(call.outputs_untouched());
}

}  // namespace
}  // namespace kiln::test

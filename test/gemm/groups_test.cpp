// The three groupings, and the list.
#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <limits>
#include <vector>

#include "gemm/fixtures.hpp"
#include "support/index_arrays.hpp"
#include "support/recording.hpp"

namespace kiln::test {
namespace {

constexpr Grouping kGroupings[] = {Grouping::kEnds, Grouping::kRowIndices, Grouping::kMasked};

GemmCase grouped(Grouping grouping) {
  const int m = grouping == Grouping::kMasked ? 70 : grouping == Grouping::kEnds ? 90 : 300;
  return {.m = m,
          .product = {.n = 24, .k = 80, .w = {.bias = DataType::kFp32}},
          .grouping = grouping,
          .group_rows = {3, 0, 70, 1}};
}

using Grouped = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Grouped);

TEST_P(Grouped, WriteOnlyTheirGroupsRows) {
  for (const Grouping grouping : kGroupings) {
    GemmCase c = grouped(grouping);
    c.product.a.rows.gap = c.product.c.rows.gap = 16;
    for (const GemmSchedule schedule : {GemmSchedule::kTilePerBlock, GemmSchedule::kPersistent}) {
      c.schedule = schedule;
      expect_right_on_each_kind(c);
    }
  }
}

TEST_P(Grouped, GiveEachGroupItsOwnScalesUnderSplitK) {
  for (const Grouping grouping : kGroupings) {
    GemmCase c = grouped(grouping);
    const Scaling scaling = grouping == Grouping::kEnds ? Scaling::kPerBlock : Scaling::kPerRow;
    c.product = {.k = 272,
                 .a = {DataType::kE4m3, scaling},
                 .w = {.scaling = scaling, .bias = DataType::kFp32},
                 .workspace = true};
    c.split_k = 2;
    expect_right_on_each_kind(c);
  }
}

// One group of all rows is a dense product, and so must add in the same order.
TEST_P(Grouped, SumTheirPartsApart) {
  const auto bits = [](Grouping grouping, int split_k) {
    GemmCall call({.m = 5,
                   .product = {.k = 1024,
                               .w = {.bias = DataType::kFp32},
                               .c = {DataType::kFp32},
                               .workspace = true},
                   .grouping = grouping,
                   .group_rows = {5},
                   .split_k = split_k});
    EXPECT_EQ(call.run(call.servers().back()).failure, "");
    return call.bits();
  };
  const auto in_parts = bits(Grouping::kNone, 4);
  ASSERT_NE(in_parts, bits(Grouping::kNone, 1));
  for (const Grouping grouping : kGroupings) EXPECT_EQ(bits(grouping, 4), in_parts);
}

TEST_P(Grouped, TakeMoreGroupsThanAWaveHasLanes) {
  for (const Grouping grouping : {Grouping::kEnds, Grouping::kMasked}) {
    GemmCase c{.m = grouping == Grouping::kEnds ? 12 : 3, .grouping = grouping};
    c.group_rows.assign(140, 0);
    for (const int group : {0, 31, 32, 64, 139}) c.group_rows[group] = 2;
    expect_right_on_each_kind(c);
  }
}

TEST_P(Grouped, WriteNothingIfAllAreEmpty) {
  for (const Grouping grouping : kGroupings) {
    expect_right_on_each_kind(GemmCase{.m = 9, .grouping = grouping, .group_rows = {0, 0}});
  }
}

TEST_P(Grouped, ReadTheirCountsOnEachReplay) {
  for (const auto& fit : each_kind(grouped(Grouping::kMasked))) {
    GemmCall call(fit.c);
    const Recording graph([&](Stream stream) { return call.launch(fit.instance, stream); });
    for (const int count : {70, 0, 33}) {
      overwrite(call.host_args().groups.indices, call.args().groups.indices, 2, count);
      call.forget_expected();
      ASSERT_EQ(graph.run().message(), "");
      EXPECT_EQ(call.check(fit.instance).failure, "") << fit.instance->name << ", " << count;
    }
  }
}

// On the emulator, a read past the end of an input crashes.
TEST_P(Grouped, StayInBoundsUnderWrongIndices) {
  using Limits = std::numeric_limits<std::int32_t>;
  for (const Grouping grouping : kGroupings) {
    GemmCase c = grouped(grouping);
    c.m = 66;
    c.product.k = 16;
    auto fits = each_kind(c);
    c.split_k = 2;
    c.product.workspace = true;
    fits.push_back(each_kind(c).front());
    for (const auto& [instance, fitted] : fits) {
      GemmCall call(fitted);
      const int last = grouping == Grouping::kRowIndices ? kGroupAlignment : 3;
      for (const std::int32_t wrong :
           {Limits::max(), Limits::min(), grouping == Grouping::kRowIndices ? 4 : 67}) {
        for (const int index : {0, last}) {
          overwrite(call.host_args().groups.indices, call.args().groups.indices, index, wrong);
          ASSERT_EQ(call.launch(instance).message(), "");
          ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
          EXPECT_EQ(call.damage(), "") << instance->name << ", " << wrong << " at " << index;
        }
      }
    }
  }
}

TEST_P(Grouped, AListsCallsShareNothing) {
  std::deque<GemmCall> calls;
  calls.emplace_back(
      GemmCase{.m = 3, .product = {.n = 40, .k = 300, .workspace = true}, .split_k = 2});
  calls.emplace_back(GemmCase{.m = 0});
  calls.emplace_back(
      GemmCase{.m = 35, .product = {.n = 7, .k = 33, .a = {DataType::kE5m2, Scaling::kPerRow}}});
  calls.emplace_back(grouped(Grouping::kEnds));
  std::vector<GemmArgs> list;
  for (const GemmCall& call : calls) list.push_back(call.args());
  const Recording graph([&](Stream stream) { return gemm_list(list, stream); });
  ASSERT_EQ(graph.run().message(), "");
  for (GemmCall& call : calls) EXPECT_EQ(call.check().failure, "");
}

}  // namespace
}  // namespace kiln::test

// merge_attention_states(), against the reference.
#include "kiln/merge.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "support/merge_call.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

// Three sequences of 2, 0 and 1 rows, with two heads. One part in four is empty and holds NaN.
MergeCase ragged(MergeCase c) {
  c.batch = 3;
  c.num_heads = 2;
  c.queries = {.lengths = {2, 0, 1}, .form = LengthForm::kLengths, .padding = 1};
  c.empty_one_in = 4;
  c.lse = true;
  return c;
}

void expect_merged_on_each_target(const MergeCase& c) {
  for (const Target target : targets()) {
    const ScopedOptions options({.target = target});
    EXPECT_EQ(MergeCall(ragged(c)).run().failure, "") << replay_command(ragged(c), target);
  }
}

TEST(Merge, TakesEveryType) {
  for (const DataType dtype : {DataType::kFp16, DataType::kBf16, DataType::kFp32}) {
    for (const DataType out : kDataTypes) {
      expect_merged_on_each_target({.dtype = dtype, .out_dtype = out, .head_dim = 8});
    }
  }
}

TEST(Merge, TakesAnyNumberOfPartsInEitherMode) {
  for (const int parts : {1, 2, 9, 33, 300}) {
    const Mode mode = parts % 2 == 1 ? Mode::kGroup : Mode::kBatch;
    expect_merged_on_each_target({.mode = mode, .head_dim = 16, .num_parts = parts});
  }
}

TEST(Merge, TakesRowsThatAreNotWholeVectors) {
  for (const int head_dim : {1, 7, 130, 512}) {
    expect_merged_on_each_target({.dtype = DataType::kFp16, .head_dim = head_dim});
  }
}

TEST(Merge, SurvivesHugeLse) {
  expect_merged_on_each_target({.num_parts = 3, .part_lse = {.magnitude = 1e37F}});
}

TEST(Merge, NamesTheArgumentAtFault) {
  using Edit = std::function<void(MergeArgs&)>;
  const std::vector<std::pair<const char*, Edit>> faults{
      {"dtype", [](MergeArgs& args) { args.dtype = DataType::kE4m3; }},
      {"out_dtype", [](MergeArgs& args) { args.out_dtype = DataType{}; }},
      {"batch", [](MergeArgs& args) { args.batch = -1; }},
      {"num_heads", [](MergeArgs& args) { args.num_heads = 0; }},
      {"head_dim", [](MergeArgs& args) { args.head_dim = kMaxHeadDim + 1; }},
      {"num_parts", [](MergeArgs& args) { args.num_parts = 0; }},
      {"part_o.data", [](MergeArgs& args) { args.part_o.data = nullptr; }},
      {"part_lse.data", [](MergeArgs& args) { args.part_lse.data = nullptr; }},
      {"o.row_stride", [](MergeArgs& args) { args.o.row_stride = 1; }},
      {"lse.head_stride", [](MergeArgs& args) { args.lse.head_stride = 0; }},
      {"lse.data", [](MergeArgs& args) { args.lse.data = args.part_lse.data; }}};
  const MergeCall call(ragged({}));
  for (const auto& [name, edit] : faults) {
    MergeArgs args = call.args();
    edit(args);
    EXPECT_THAT(merge_attention_states(args).message(),
                testing::StartsWith(std::string(name) + ": "));
  }
}

}  // namespace
}  // namespace kiln::test

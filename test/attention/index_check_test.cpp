// What KILN_CHECK=1 says of lengths and indices that are out of range.
#include "kiln/host/index_check.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <string>

#include "attention/fixtures.hpp"
#include "kiln/host/append_plan.hpp"
#include "kiln/host/attention_params.hpp"
#include "support/append_call.hpp"
#include "support/recording.hpp"

namespace kiln::test {
namespace {

AttentionCase cached_keys(Mode mode, LengthForm form, const CacheCase& cache) {
  return {.mode = mode,
          .batch = 3,
          .queries = {.lengths = {2}},
          .keys = {.lengths = {20, 7, 32}, .form = form},
          .cache = cache};
}

std::string complaint_of(const AttentionArgs& args) {
  return host::check_indices(host::make_params(args)).message();
}

std::string complaint_of(const AppendArgs& args) {
  AppendParams params{};
  reference::throw_if_error(host::plan_append(args, current_device(), params));
  return host::check_indices(params).message();
}

// The call must pass as it is.
template <class Call>
std::string complaint_about(const Call& call, const auto& array_of, int index, int value) {
  EXPECT_EQ(complaint_of(call.args()), "");
  const int right = array_of(call.host_args())[index];
  overwrite(array_of(call.host_args()), array_of(call.args()), index, value);
  const std::string complaint = complaint_of(call.args());
  overwrite(array_of(call.host_args()), array_of(call.args()), index, right);
  return complaint;
}

constexpr auto kKeyLengths = [](const AttentionArgs& args) { return args.keys.lengths; };
constexpr auto kBlockTable = [](const auto& args) { return args.cache.block_table; };
constexpr auto kSlots = [](const auto& args) { return args.cache.slots; };
constexpr auto kFirstKeys = [](const auto& args) { return args.cache.first_keys; };

TEST(IndexCheck, NamesALengthOrAPage) {
  const AttentionCall call(
      cached_keys(Mode::kBatch, LengthForm::kLengths, {.page_size = 16, .appended = 2}));
  EXPECT_EQ(complaint_about(call, kKeyLengths, 2, 31),
            "keys.lengths[2]: is 31, but must be from 0 to 30");
  EXPECT_THAT(complaint_about(call, kKeyLengths, 0, -1), testing::StartsWith("keys.lengths[0]: "));
  EXPECT_EQ(complaint_about(call, kBlockTable, 5, 5),
            "cache.block_table[5]: is 5, but must be from 0 to 4, as it holds rows of sequence 2");
  // The second sequence's second entry counts only once a key lies there.
  EXPECT_EQ(complaint_about(call, kKeyLengths, 1, 14), "");
  EXPECT_THAT(complaint_about(call, kKeyLengths, 1, 15),
              testing::StartsWith("cache.block_table[3]: "));
}

TEST(IndexCheck, NamesASlotOrAFirstKey) {
  const AttentionCall call(cached_keys(Mode::kBatch, LengthForm::kLengths,
                                       {.slots = true, .first_keys = {4}, .from_row_zero = true}));
  EXPECT_EQ(complaint_about(call, kSlots, 1, 3), "cache.slots[1]: is 3, but must be from 0 to 2");
  EXPECT_EQ(complaint_about(call, kFirstKeys, 0, -2),
            "cache.first_keys[0]: is -2, but must be from 0 to 36");
  EXPECT_EQ(complaint_about(call, kKeyLengths, 1, 3),
            "keys.lengths[1]: is 3, but must be from 4 to 36");
}

TEST(IndexCheck, NamesAStartOrARunningTotal) {
  const AttentionCall call(cached_keys(Mode::kGroup, LengthForm::kCumulative, {}));
  const auto starts = [](const AttentionArgs& args) { return args.queries.starts; };
  const auto totals = [](const AttentionArgs& args) { return args.keys.cumulative_lengths; };
  EXPECT_THAT(complaint_about(call, starts, 0, -1), testing::StartsWith("queries.starts[0]: "));
  EXPECT_THAT(complaint_about(call, starts, 2, 1), testing::StartsWith("queries.starts[2]: "));
  EXPECT_EQ(complaint_about(call, starts, 3, 7),
            "queries.starts[3]: is 7, but must be from 4 to 6");
  EXPECT_EQ(complaint_about(call, totals, 2, 28),
            "keys.cumulative_lengths[2]: is 28, but must be from 20 to 27");
}

TEST(IndexCheck, NamesWhatAnAppendWouldDrop) {
  AppendCall call({.batch = 2,
                   .query_length = 4,
                   .new_length = 2,
                   .lengths = {3, 14},
                   .cache = {.page_size = 8},
                   .rotary_dim = 8});
  const auto lengths = [](const AppendArgs& args) { return args.lengths; };
  EXPECT_EQ(complaint_about(call, lengths, 1, 15),
            "lengths[1]: is 15, but must be from 0 to 14 for the new rows to fit");
  EXPECT_THAT(complaint_about(call, lengths, 0, 7), testing::StartsWith("cache.block_table[1]: "));
  EXPECT_EQ(complaint_about(call, kBlockTable, 2, -1), "") << "it holds only old rows";
  call.edit([](AppendArgs& args) { args.rotary.positions = 17; });
  EXPECT_EQ(complaint_of(call.args()),
            "lengths[1]: is 14, but must be from 0 to 13 to stay within rotary.positions");
}

// The environment is read once, so this runs in a process of its own.
[[noreturn]] void report_checked_calls() {
  setenv("KILN_CHECK", "1", 1);
  const ScopedOptions options({.target = targets().front()});
  AttentionCall attention(cached_keys(Mode::kBatch, LengthForm::kLengths, {.slots = true}));
  AppendCall append({.shortfall = 1});
  const Recording graph([&](Stream stream) { return attention_forward(attention.args(), stream); });
  const bool passed = attention.run().ok() && graph.run().ok() && attention.check().ok();
  overwrite(attention.host_args().cache.slots, attention.args().cache.slots, 2, -1);
  std::cerr << attention_forward(attention.args()).message() << "; "
            << append_kv(append.args()).message();
  std::exit(passed && attention.outputs_untouched() && append.outputs_untouched() ? 0 : 1);
}

TEST(IndexCheck, TheVariableStopsBothCallsBeforeTheyLaunch) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(report_checked_calls(), testing::ExitedWithCode(0),
              "cache.slots.2.: is -1.*; lengths.0.: is 0");
}

}  // namespace
}  // namespace kiln::test

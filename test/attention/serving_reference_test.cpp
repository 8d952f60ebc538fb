// The reference and the harness for serving, against answers that need no kernel.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "attention/fixtures.hpp"
#include "kiln/reference/serving.hpp"

namespace kiln::test {
namespace {

auto holds(std::int64_t element, double value) {
  return testing::FieldsAre(element, testing::DoubleNear(value, 1e-6), testing::_);
}

TEST(ServingReference, FindsAKeyThroughTheBlockTable) {
  const std::int32_t table[] = {-1, -1, -1, -1, -1, 9, 4, -1};
  const std::int32_t lengths[] = {0, 7};
  const std::int32_t first_keys[] = {0, 5};
  const reference::Keys keys = reference::keys_of({.lengths = lengths},
                                                  {.block_table = table,
                                                   .table_stride = 4,
                                                   .page_size = 3,
                                                   .first_keys = first_keys,
                                                   .lengths_from_row_zero = true,
                                                   .appended = 2},
                                                  1);
  EXPECT_EQ(keys.extent.length, 4);
  EXPECT_THAT(keys.row(0), testing::FieldsAre(9, 2, 1));
  EXPECT_THAT(keys.row(3), testing::FieldsAre(4, 2, 1));
}

TEST(ServingReference, TheAnswerDoesNotDependOnWhereTheKeysLie) {
  AttentionCase c{.batch = 3, .num_heads_kv = 2, .head_dim_qk = 8, .head_dim_v = 8};
  c.keys = {.lengths = {7, 2, 19}, .form = LengthForm::kLengths};
  const std::vector<double> contiguous = AttentionCall(c).expected().o;
  const auto expect_same = [&](Mode mode, const CacheCase& cache) {
    c.mode = mode;
    c.cache = cache;
    EXPECT_EQ(AttentionCall(c).expected().o, contiguous) << print_record(c);
  };
  for (const auto layout : {kiln::Layout::kRowMajor, kiln::Layout::kColumnMajor}) {
    c.v_layout = layout;
    expect_same(Mode::kBatch, {.page_size = 1, .spare = 2});
    expect_same(Mode::kBatch, {.slots = true, .first_keys = {3, 0}, .from_row_zero = true});
    expect_same(Mode::kGroup, {.page_size = 5, .first_keys = {6, 1}, .no_starts = true});
    expect_same(Mode::kGroup, {.page_size = 48, .appended = 2});
    expect_same(Mode::kGroup, {.first_keys = {4}});
  }
}

TEST(ServingReference, AppendsAndRotatesByHand) {
  const float rows[] = {1, 2, 3, 4, 5, 0, 0, 0, 0, 0};
  const float cos[] = {0, 0, 0, 0.6F};  // Position 1 turns the first pair by a right angle.
  const float sin[] = {0, 0, 1, 0.8F};
  const std::int32_t length = 1;
  float v = 0;
  AppendArgs args{.dtype = DataType::kFp32,
                  .batch = 1,
                  .num_heads_kv = 1,
                  .head_dim_qk = 5,
                  .head_dim_v = 1,
                  .new_length = 2,
                  .lengths = &length,
                  .capacity = 2,
                  .k_new = {.data = rows, .row_stride = 5},
                  .v_new = {.data = rows, .row_stride = 5},
                  .k = {.row_stride = 10},
                  .v = {.data = &v, .row_stride = 7},
                  .rotary = {.dim = 4, .cos = cos, .sin = sin}};
  const reference::AppendResult result = reference::append_kv(args);
  EXPECT_THAT(result.k, testing::ElementsAre(holds(10, -2), holds(11, 1), holds(12, -1.4),
                                             holds(13, 4.8), holds(14, 5)));
  EXPECT_THAT(result.v, testing::ElementsAre(holds(7, 1)));
  EXPECT_EQ(result.overflows, 1);
  args.rotary.pairs = Rotary::Pairs::kHalves;
  EXPECT_THAT(
      reference::append_kv(args).k,
      testing::ElementsAre(holds(10, -3), holds(11, -2), holds(12, 1), holds(13, 4), holds(14, 5)));
}

TEST(ServingReference, MergesByHandAndJudges) {
  const float parts[] = {8, std::nanf(""), 4};
  float part_lse[] = {0, -std::numeric_limits<float>::infinity(), std::log(3.F)};
  float o = 5;
  float lse = std::log(4.F);
  const MergeArgs args{.dtype = DataType::kFp32,
                       .batch = 1,
                       .num_heads = 1,
                       .head_dim = 1,
                       .queries = {.max_length = 1},
                       .num_parts = 3,
                       .part_o = {parts},
                       .part_lse = {part_lse},
                       .o_part_stride = 1,
                       .lse_part_stride = 1,
                       .o = {&o},
                       .lse = {&lse}};
  const reference::MergeResult expected = reference::merge_attention_states(args);
  EXPECT_EQ(reference::compare(expected, args).failure, "");
  o = 5.001F;
  EXPECT_THAT(reference::compare(expected, args).failure, testing::StartsWith("Element 0 of O"));
}

}  // namespace
}  // namespace kiln::test

// Wide heads and column-major V, which only general instances take.
#include <gtest/gtest.h>

#include <tuple>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

using enum DataType;

void expect_right_on_general(const AttentionCase& c) {
  const ForwardInstance* chosen = AttentionCall(c).chosen();
  EXPECT_EQ(kind_of(*chosen), Kind::kGeneral) << chosen->name;
  expect_right_on({chosen}, c);
}

using Shapes = PlatformTest;
KILN_RUN_ON(Shapes, each_target());

TEST_P(Shapes, HeadsOfMoreThan256Channels) {
  for (const auto& [type, qk, v] :
       {std::tuple{kFp16, 257, 1}, {kBf16, 8, 264}, {kFp32, 129, 135}}) {
    AttentionCase c = shaped(10, 30);
    c.dtype = type;
    c.head_dim_qk = qk;
    c.head_dim_v = v;
    expect_right_on_general(c);
  }
}

// In group mode a sequence's first key is an offset within each channel's row.
TEST_P(Shapes, ColumnMajorV) {
  for (const auto& [type, mode, size] : {std::tuple{kFp16, Mode::kBatch, 64},
                                         {kBf16, Mode::kGroup, 37},
                                         {kFp16, Mode::kGroup, 264},
                                         {kFp32, Mode::kBatch, 20},
                                         {kE4m3, Mode::kGroup, 48}}) {
    expect_right_on_general(
        {.dtype = type,
         .mode = mode,
         .batch = 2,
         .head_dim_qk = 32,
         .head_dim_v = size,
         .queries = {.lengths = {33}},
         .keys = {.lengths = {72, 5}, .form = LengthForm::kLengths, .padding = 8},
         .v_layout = kiln::Layout::kColumnMajor});
  }
}

TEST_P(Shapes, ColumnMajorVOfOneKeyOrOneChannel) {
  for (const auto& [keys, channels] : {std::tuple{1, 64}, {64, 1}}) {
    AttentionCase c = shaped(33, keys);
    c.num_heads_kv = 2;
    c.head_dim_v = channels;
    c.v_layout = kiln::Layout::kColumnMajor;
    expect_right_on_general(c);
  }
}

// On one target, since the emulator pays for a whole tile of rows for each query.
TEST(WideHeads, OneQueryOf512ChannelsIn128Heads) {
  expect_right_on_general({.dtype = kBf16,
                           .num_heads_kv = 8,
                           .head_ratio = 16,
                           .head_dim_qk = 512,
                           .head_dim_v = 512,
                           .keys = {.lengths = {kEmulated ? 5 : 700}},
                           .lse = true});
}

}  // namespace
}  // namespace kiln::test

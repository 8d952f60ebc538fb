// Each option of forward attention, on each kind of kernel.
#include <gtest/gtest.h>

#include <limits>
#include <utility>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

using enum LengthForm;
using enum Mask::Alignment;

using Features = PlatformTest;
KILN_RUN_ON(Features, each_kind());

TEST_P(Features, CausalMasksOfBothAlignments) {
  for (AttentionCase c : {shaped(70, 270), shaped(270, 70)}) {
    for (const Mask::Alignment alignment : {kBottomRight, kTopLeft}) {
      c.mask = Mask::causal(alignment);
      expect_right(c);
    }
  }
}

TEST_P(Features, Windows) {
  constexpr int kWidest = std::numeric_limits<int>::max();
  AttentionCase c = shaped(200, 270);
  for (const Mask mask :
       {Mask{0, 0, kBottomRight}, Mask{17, 5, kTopLeft}, Mask{130, 0, kBottomRight},
        Mask{3, -1, kTopLeft}, Mask{kWidest, kWidest, kBottomRight}}) {
    c.mask = mask;
    expect_right(c);
  }
}

// The groups of a tile then start and end in different blocks, and a block has several tiles.
TEST_P(Features, WindowsNarrowerThanATile) {
  AttentionCase c = shaped(450, 520);
  c.head_ratio = 2;
  for (const Mask mask : {Mask{.left = 5, .right = 0}, Mask{.left = 70, .right = 61}}) {
    c.mask = mask;
    expect_right(c);
  }
}

TEST_P(Features, RowsThatTheMaskEmptiesAreZero) {
  AttentionCase c = shaped(400, 30);
  for (const Mask mask : {Mask::causal(kBottomRight), Mask{2, 2, kTopLeft}}) {
    c.mask = mask;
    expect_right(c);
  }
}

TEST_P(Features, SequencesWithoutKeysOrQueries) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    expect_right({.mode = mode,
                  .batch = 5,
                  .queries = {.lengths = {9, 0, 40, 0, 3}, .form = kLengths},
                  .keys = {.lengths = {0, 5, 70, 0, 0}, .form = kLengths},
                  .lse = true});
  }
  // With no key at all, v3 has no tensor to describe, and Selection shows that it stands aside.
  if (GetParam().kind != Kind::kV3) expect_right(shaped(20, 0));
}

TEST_P(Features, PackedSequences) {
  for (const Mask mask : {Mask{}, Mask::causal()}) {
    expect_right({.mode = Mode::kGroup,
                  .batch = 3,
                  .head_ratio = 2,
                  .queries = {.lengths = {5, 130, 31}, .first_row = 3, .slack = 300},
                  .keys = {.lengths = {140, 17, 31}, .first_row = 1, .slack = kUnknownLength},
                  .q = {.layout = {.order = Order::kBshd}},
                  .o = {.order = Order::kBshd},
                  .lse = true,
                  .mask = mask});
  }
}

TEST_P(Features, PaddingIsNeitherReadNorWritten) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    for (const LengthForm form : {kLengths, kCumulative}) {
      expect_right({.mode = mode,
                    .batch = 2,
                    .queries = {.lengths = {33, 7}, .form = form, .padding = 5},
                    .keys = {.lengths = {19, 131}, .form = form, .padding = 140},
                    .lse = true,
                    .mask = form == kLengths ? Mask{} : Mask::causal()});
    }
  }
}

TEST_P(Features, QueryHeadsShareKeyHeads) {
  AttentionCase c = shaped(10, 20);
  c.batch = 2;
  c.num_heads_kv = 2;
  c.head_ratio = 3;
  expect_right(c);
}

TEST_P(Features, HeadSizesBelowTheBucket) {
  AttentionCase c = shaped(40, 70);
  for (const auto& [qk, v] : {std::pair{8, 8}, {40, 24}, {72, 120}, {248, 8}}) {
    c.head_dim_qk = qk;
    c.head_dim_v = v;
    expect_right(c);
  }
}

TEST_P(Features, ViewsOfWiderTensors) {
  AttentionCase c = shaped(20, 35);
  c.batch = 2;
  c.num_heads_kv = 2;
  c.q.layout = {.order = Order::kBshd, .head = {.gap = 128}};
  c.k.layout = {.order = Order::kSbhd, .row = {.gap = 8}};
  c.v.layout = {.order = Order::kHbsd, .batch = {.gap = 24}, .row = {.gap = 16}};
  c.o = {.order = Order::kSbhd, .batch = {.gap = 8}, .head = {.gap = 8}};
  c.lse_layout = {.order = Order::kHbsd, .offset = 1, .batch = {.gap = 3}, .head = {.gap = 2}};
  expect_right(c);
}

TEST_P(Features, BroadcastBatchesAndHeads) {
  AttentionCase c = shaped(20, 35);
  c.batch = 2;
  c.num_heads_kv = 2;
  c.q.layout.head.step = Step::kBroadcast;
  c.k.layout.batch.step = Step::kBroadcast;
  c.v.layout.head.step = Step::kBroadcast;
  expect_right(c);
}

TEST_P(Features, CustomScale) {
  AttentionCase c = shaped(20, 140);
  for (const float scale : {1e-15F, 0.01F, 2.F}) {
    c.scale = scale;
    expect_right(c);
  }
}

// Uneven tiles, more than the chip has room for at once, dealt out with and without a workspace.
TEST_P(Features, MoreTilesThanComputeUnits) {
  for (const bool workspace : {false, true}) {
    expect_right({.mode = Mode::kGroup,
                  .batch = current_device().compute_units + 1,
                  .head_ratio = 3,
                  .head_dim_qk = 32,
                  .head_dim_v = 32,
                  .queries = {.lengths = {200, 1, 0, 60, 7}},
                  .keys = {.lengths = {140, 300, 9, 0}},
                  .lse = true,
                  .mask = Mask::causal(),
                  .workspace = workspace});
  }
}

// Enough causal tiles to be dealt out in pairs, with odd and even numbers of them in a head.
TEST_P(Features, PairsOfLongAndShortTiles) {
  for (const int length : {300, 500}) {
    expect_right({.batch = current_device().compute_units / 2 + 1,
                  .head_ratio = 3,
                  .head_dim_qk = 8,
                  .head_dim_v = 8,
                  .queries = {.lengths = {length}},
                  .keys = {.lengths = {length}},
                  .mask = Mask::causal()});
  }
}

// In a masked call of so many tiles, Hopper starts a sequence's first tile before its first query.
TEST_P(Features, EveryNumberOfSpareRowsInManyTiles) {
  for (const Mask mask : {Mask::causal(), Mask{70, 5, Mask::Alignment::kTopLeft, 2}}) {
    expect_right({.mode = Mode::kGroup,
                  .batch = 2 * current_device().compute_units + 1,
                  .head_ratio = mask.left < 0 ? 1 : 2,
                  .head_dim_qk = 8,
                  .head_dim_v = 8,
                  .queries = {.lengths = {64, 65, 130, 256, 257}},
                  .keys = {.lengths = {260, 100}},
                  .lse = true,
                  .mask = mask});
  }
}

}  // namespace
}  // namespace kiln::test

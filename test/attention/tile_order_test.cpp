// The orders visit every tile once. Pairs are equally long, and a chiplet keeps its K and V.
#include "kiln/kernel/attention/tile_order.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "kiln/host/tile_plan.hpp"

namespace kiln::test {
namespace {

std::vector<int> visits_of(const TileOrder& order) {
  std::vector<int> visits(std::size_t{order.heads} * order.row_blocks);
  const auto visit = [&](TileOrder::Place place) {
    if (place.row_block < order.row_blocks) {
      ++visits.at(place.head * order.row_blocks + place.row_block);
    }
  };
  for (unsigned item = 0; item < order.pairs(); ++item) {
    visit(order.in_pair(item, false));
    visit(order.in_pair(item, true));
  }
  for (unsigned item = order.pairs(); item < order.items(); ++item) visit(order.single(item));
  return visits;
}

TEST(TileOrders, VisitEachTileOnce) {
  for (unsigned heads = 1; heads < 8; ++heads) {
    for (unsigned row_blocks = 1; row_blocks < 6; ++row_blocks) {
      for (unsigned section = 1; section <= heads; ++section) {
        EXPECT_THAT(visits_of({heads, row_blocks, section, 0}), testing::Each(1));
        EXPECT_THAT(visits_of({heads, row_blocks, section, heads - section}), testing::Each(1));
        EXPECT_THAT(visits_of({heads, row_blocks, section, 0, 3}), testing::Each(1));
      }
    }
  }
}

TEST(TileOrders, PairEqualNumbersOfCausalBlocks) {
  for (unsigned row_blocks = 1; row_blocks < 10; ++row_blocks) {
    const TileOrder order{
        .heads = 2, .row_blocks = row_blocks, .heads_per_section = 0, .paired_heads = 2};
    const auto key_blocks = [&](TileOrder::Place at) {
      return (at.row_block + 1) % (row_blocks + 1);
    };
    for (unsigned item = 0; item < order.pairs(); ++item) {
      EXPECT_EQ(key_blocks(order.in_pair(item, false)) + key_blocks(order.in_pair(item, true)),
                row_blocks | 1U);
    }
  }
}

TEST(HeadBundles, GoThroughTheHeadsBeforeTheNextQueries) {
  const HeadBundle bundle{Divisor(5)};
  for (int count = 0; count < 12; ++count) {
    const auto [head, first_row] = bundle.after({.head = 13, .first_row = 128}, count);
    EXPECT_EQ(head, 10 + (3 + count) % 5);
    EXPECT_EQ(first_row, 128 + (3 + count) / 5 * 64);
  }
  EXPECT_EQ(bundle.tiles(65, 192), 4);
  EXPECT_EQ(HeadBundle{}.tiles(193, 192), 2);
}

TEST(HeadBundles, KnowTheMeanSpanOfATile) {
  for (int heads = 1; heads < 9; ++heads) {
    const HeadBundle bundle{Divisor(heads)};
    for (int strips = 1; strips < 5; ++strips) {
      double spans = 0;
      for (int tile = 0; tile < heads; ++tile) {
        const HeadBundle::Strip first = bundle.after({}, tile * strips);
        spans += bundle.after(first, strips - 1).first_row + 64 - first.first_row;
      }
      EXPECT_DOUBLE_EQ(bundle.mean_span(strips * 64), spans / heads);
    }
  }
}

constexpr unsigned kRowBlocks = 3;

ChipletOrder order_on(Target target, int batch, int num_heads_kv, int heads_per_kv,
                      const std::int32_t* starts = nullptr) {
  ForwardParams params{};
  params.queries = {.max_length = kRowBlocks * 128, .starts = starts};
  params.keys = params.queries;
  params.batch = batch;
  params.num_heads_q = num_heads_kv * heads_per_kv;
  params.heads_per_kv = heads_per_kv;
  params.head_dim_qk = params.head_dim_v = 64;
  params.masked = true;
  ForwardConfig config{};
  config.block_m = 128;
  return host::chiplet_order(params, config, {.target = target, .l2_bytes = 1 << 20});
}

TEST(ChipletOrders, VisitEachTileOnce) {
  for (const Target target : {Target::kGfx942, Target::kSm80}) {
    for (int kv_heads = 1; kv_heads < 20; ++kv_heads) {
      for (int ratio = 1; ratio < 7; ++ratio) {
        const ChipletOrder order = order_on(target, 3, kv_heads, ratio);
        std::vector<int> visits(std::size_t{3} * kv_heads * ratio * kRowBlocks);
        for (unsigned block = 0; block < visits.size(); ++block) {
          ++visits.at(order.place(block).head * kRowBlocks + order.place(block).row_block);
        }
        EXPECT_THAT(visits, testing::Each(1)) << kv_heads << " heads of " << ratio;
      }
    }
  }
}

// The chiplets that meet each group of so many adjacent heads.
std::vector<std::set<unsigned>> chiplets_of_groups(const ChipletOrder& order, unsigned groups,
                                                   unsigned heads) {
  std::vector<std::set<unsigned>> chiplets(groups);
  for (unsigned block = 0; block < groups * heads * kRowBlocks; ++block) {
    chiplets.at(order.place(block).head / heads).insert(block % 8);
  }
  return chiplets;
}

TEST(ChipletOrders, GiveEachKvHeadToOneChiplet) {
  EXPECT_THAT(chiplets_of_groups(order_on(Target::kGfx950, 6, 4, 4), 24, 4),
              testing::Each(testing::SizeIs(1)));
}

TEST(ChipletOrders, SpreadEachSequenceOfUnknownLengthOverAllChiplets) {
  const std::int32_t starts[9]{};
  EXPECT_THAT(chiplets_of_groups(order_on(Target::kGfx950, 8, 1, 16, starts), 8, 16),
              testing::Each(testing::SizeIs(8)));
}

}  // namespace
}  // namespace kiln::test

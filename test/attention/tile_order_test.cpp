// A TileOrder visits every tile once, and its pairs are equally long.
#include "kiln/kernel/attention/tile_order.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <vector>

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

}  // namespace
}  // namespace kiln::test

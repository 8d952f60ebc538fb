// The tiles that the host prepares for a dense call on sm_90a.
#include "kiln/kernel/gemm/dense_tiles.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <utility>
#include <vector>

namespace kiln::test {
namespace {

constexpr int kBlockM = 32;
constexpr int kBlockN = 64;
constexpr int kRowStep = 8;

DenseTiles dense_tiles(int m, int n, int row_tiles, Sharing sharing, int band) {
  GemmParams call{.m = m, .sharing = sharing, .row_tiles = row_tiles};
  call.weight.n = n;
  return {call,
          kBlockM,
          kBlockN,
          kRowStep,
          {.band = band, .span = sharing == Sharing::kTokens ? 2 : 1}};
}

TEST(DenseTiles, HoldEachElementOnce) {
  std::mt19937 random(0);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int i = 0; i < 600; ++i) {
    const auto sharing = static_cast<Sharing>(i % 3);
    const int m = up_to(400);
    const int across = up_to(9);
    const int row_tiles =
        round_up(ceil_div(m, kBlockM) + up_to(5) - 1, sharing == Sharing::kWeights ? 2 : 1);
    const DenseTiles tiles = dense_tiles(m, across * kBlockN - 8, row_tiles, sharing, up_to(8));
    std::vector<std::vector<int>> visits(across, std::vector<int>(m));
    for (int index = 0; std::cmp_less(index, tiles.count()); ++index) {
      for (int member = 0; member < (sharing == Sharing::kNothing ? 1 : 2); ++member) {
        const GemmTile tile = tiles.at(index, member);
        const int column = tile.first_column / kBlockN;
        ASSERT_LE(tile.rows.count, kBlockM);
        if (sharing == Sharing::kTokens && member == 1 && column == across) continue;
        for (int row = 0; row < tile.rows.count; ++row)
          ++visits.at(column).at(tile.rows.first + row);
      }
    }
    ASSERT_THAT(visits, testing::Each(testing::Each(1))) << "draw " << i;
  }
}

TEST(DenseTiles, GoDownABandAndThenAcross) {
  const DenseTiles tiles = dense_tiles(75, 2 * kBlockN, 3, Sharing::kNothing, 2);
  std::vector<std::pair<int, int>> corners;
  for (int index = 0; std::cmp_less(index, tiles.count()); ++index) {
    const GemmTile tile = tiles.at(index, 0);
    corners.emplace_back(tile.rows.first, tile.first_column);
  }
  EXPECT_EQ(corners, (decltype(corners){{0, 0}, {32, 0}, {0, 64}, {32, 64}, {56, 0}, {56, 64}}));
}

}  // namespace
}  // namespace kiln::test

// Sums in global memory, and the counters that order them.
#include <array>
#include <vector>

#include "run.hpp"

namespace kiln::emulator {
namespace {

TEST(EmulatorSums, EveryLaneOfEveryBlockAdds) {
  alignas(16) std::array<float, 8> sums{};
  const auto kernel = [&] {
    const float terms[4]{1, 2, 3, static_cast<float>(block_index())};
    red_add(sums.data(), terms, 4);
    red_add(&sums[6], terms, 2);
  };
  EXPECT_THAT(run({.blocks = 3}, kernel), Succeeds());
  EXPECT_THAT(sums, testing::ElementsAre(96, 192, 288, 96, 0, 0, 96, 192));
}

TEST(EmulatorSums, FaultsOnBadOperands) {
  alignas(16) float sums[8]{};
  float four[4]{};
  EXPECT_THAT(run({}, [&] { red_add(sums + 2, four, 4); }), FaultsWith("misaligned address"));
  EXPECT_THAT(run({}, [&] { red_add(sums, four, 3); }), FaultsWith("takes 2 or 4 floats"));
  EXPECT_THAT(run({}, [&] { ld_cg_v4(four, sums + 2); }), FaultsWith("misaligned address"));
  EXPECT_THAT(run({.target = Target::kSm80}, [&] { red_add(sums, four, 4); }),
              FaultsWith("sm_80 has no red_add"));
}

TEST(EmulatorSums, ADiscardedLineIsPoison) {
  alignas(128) std::array<float, 33> sums{};
  EXPECT_THAT(run({}, [&] { discard_l2(&sums[16]); }), FaultsWith("misaligned address"));
  EXPECT_THAT(run({}, [&] { discard_l2(sums.data()); }), Succeeds());
  EXPECT_TRUE(std::isnan(sums[0]) && std::isnan(sums[31]));
  EXPECT_EQ(sums[32], 0);
}

TEST(EmulatorSums, EachLaneTakesAnotherCount) {
  std::uint64_t counter = 0;
  std::array<int, 96> takers{};
  EXPECT_THAT(run({.blocks = 3}, [&] { ++takers.at(atom_acquire_increment(&counter)); }),
              Succeeds());
  EXPECT_THAT(takers, testing::Each(1));
}

// A wave waits for later waves of its own block, and for earlier blocks.
TEST(EmulatorSums, ACounterAdmitsWavesInTurn) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const ScopedOptions options({.seed = seed});
    std::uint64_t counter = 0;
    std::vector<int> order;
    const auto kernel = [&] {
      if (thread_index() % 32 != 0) return;
      const int turn = block_index() * 3 + 2 - thread_index() / 32;
      ld_acquire_until(&counter, turn);
      order.push_back(turn);
      red_release_add(&counter, 1);
    };
    EXPECT_THAT(run({.waves = 3, .blocks = 2}, kernel), Succeeds());
    EXPECT_THAT(order, testing::ElementsAre(0, 1, 2, 3, 4, 5)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace kiln::emulator

// The count of bank conflicts, on patterns whose cost follows from each target's rule.
#include <array>

#include "run.hpp"

namespace kiln::emulator {
namespace {

using Wide = std::array<std::uint32_t, 4>;

template <class Access>
std::int64_t conflicts(Target target, Access access) {
  EXPECT_THAT(run({.target = target}, [&] { access(thread_index()); }), Succeeds());
  EXPECT_EQ(last_statistics().shared_accesses, 1);
  return last_statistics().bank_conflicts;
}

TEST(EmulatorBanks, ContiguousAccessesAndBroadcastsAreFree) {
  for (const Target target : kTargets) {
    EXPECT_EQ(conflicts(target, [](int lane) { load<std::uint16_t>(2 * lane); }), 0);
    EXPECT_EQ(conflicts(target, [](int lane) { load(4 * lane); }), 0);
    EXPECT_EQ(conflicts(target, [](int lane) { load<std::uint64_t>(8 * lane); }), 0);
    EXPECT_EQ(conflicts(target, [](int lane) { load<Wide>(16 * lane); }), 0);
    EXPECT_EQ(conflicts(target, [](int lane) { store(16 * lane, Wide{}); }), 0);
    EXPECT_EQ(conflicts(target, [](int /*lane*/) { load<Wide>(64); }), 0);
  }
}

TEST(EmulatorBanks, AColumnOfRowsOf128Bytes) {
  const auto words = [](int lane) { load(128 * lane); };
  EXPECT_EQ(conflicts(Target::kSm80, words), 31);
  EXPECT_EQ(conflicts(Target::kGfx942, words), 2 * 31);
  const auto wide = [](int lane) { load<Wide>(128 * lane); };
  EXPECT_EQ(conflicts(Target::kSm80, wide), 4 * 7);
  EXPECT_EQ(conflicts(Target::kGfx942, wide), 8 * 7);
  EXPECT_EQ(conflicts(Target::kGfx950, wide), 4 * 7);  // 16 lanes on two of 64 banks.
  EXPECT_EQ(conflicts(Target::kGfx1201, wide), 4 * 7);
  EXPECT_EQ(conflicts(Target::kGfx1250, wide), 2 * 7);
}

TEST(EmulatorBanks, WideLoadsOnAmdHaveTheirOwnPhases) {
  const auto meets_lane_0 = [](Target target, int other) {
    return conflicts(target, [&](int lane) {
      if (lane == 0 || lane == other) load<Wide>(lane * 256);
    });
  };
  EXPECT_EQ(meets_lane_0(Target::kSm80, 4), 1);
  EXPECT_EQ(meets_lane_0(Target::kSm80, 20), 0);
  EXPECT_EQ(meets_lane_0(Target::kGfx942, 4), 0);
  EXPECT_EQ(meets_lane_0(Target::kGfx942, 12), 0);
  EXPECT_EQ(meets_lane_0(Target::kGfx942, 20), 1);
  EXPECT_EQ(meets_lane_0(Target::kGfx950, 4), 0);
  EXPECT_EQ(meets_lane_0(Target::kGfx950, 12), 1);
  EXPECT_EQ(meets_lane_0(Target::kGfx90a, 20), 1);
  EXPECT_EQ(meets_lane_0(Target::kGfx1201, 4), 1);
  EXPECT_EQ(meets_lane_0(Target::kGfx1201, 12), 0);
  EXPECT_EQ(meets_lane_0(Target::kGfx1250, 12), 1);
  EXPECT_EQ(meets_lane_0(Target::kGfx1250, 20), 0);
}

TEST(EmulatorBanks, ASwizzleFreesLdmatrix) {
  const auto with_swizzle = [](int mask) {
    return conflicts(Target::kSm80, [&](int lane) {
      std::uint32_t d[4];
      ldmatrix_x4(d, shared_base() + 128 * lane + 16 * (lane & mask), false);
    });
  };
  EXPECT_EQ(with_swizzle(0), 4 * 7);
  EXPECT_EQ(with_swizzle(3), 4 * 1);
  EXPECT_EQ(with_swizzle(7), 0);
}

TEST(EmulatorBanks, CountsAddUpOverInstructionsWavesAndBlocks) {
  const auto kernel = [] {
    for (int i = 0; i < 2; ++i) {
      load(8 * thread_index());
      load(4 * thread_index());
      sync_block();
    }
  };
  EXPECT_THAT(run({.waves = 3, .blocks = 5}, kernel), Succeeds());
  EXPECT_EQ(last_statistics().shared_accesses, 4 * 3 * 5);
  EXPECT_EQ(last_statistics().bank_conflicts, 2 * 3 * 5);
}

}  // namespace
}  // namespace kiln::emulator

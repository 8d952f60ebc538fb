// gfx1250's tensor data mover. The descriptors are spelled out here, apart from the kernels' own.
#include <array>
#include <numeric>

#include "kiln/numeric/basics.hpp"
#include "run.hpp"

namespace kiln::emulator {
namespace {

// Loads a tile of 4 rows by 8 words, of which the source has 3 by 6, from rows of 10 words. After
// each row it skips 4 words.
struct MoverLoad {
  std::array<std::uint32_t, 26> source{};
  std::uint32_t flags = 2 << 16 | 1 << 20 | 2 << 22 | 3 << 25;
  std::uint32_t type = 2U << 30;

  MoverLoad() { std::iota(source.begin(), source.end(), 100); }

  void issue(std::uint32_t offset) const {
    const auto address =
        bit_cast<std::array<std::uint32_t, 2>>(reinterpret_cast<std::uintptr_t>(&source));
    const std::uint32_t group0[] = {1, shared_base() + offset, address[0], address[1] | type};
    const std::uint32_t group1[] = {flags, 6 << 16, 3 << 16, 8 << 16, 4, 10, 0, 0};
    tensor_load_to_lds(group0, group1);
  }
};

constexpr Shape kOneMover{.target = Target::kGfx1250};

TEST(EmulatorTdm, FillsWhatTheSourceLacksWithZerosAndSkipsTheGaps) {
  const MoverLoad tile;
  const auto kernel = [&] {
    tile.issue(64);
    s_wait_tensorcnt(0);
    const std::uint32_t row = thread_index() / 8;
    const std::uint32_t word = thread_index() % 8;
    EXPECT_EQ(load(64 + row * 48 + word * 4), row < 3 && word < 6 ? 100 + row * 10 + word : 0);
    EXPECT_TRUE(std::isnan(load<float>(64 + row * 48 + 32 + word % 4 * 4)));
  };
  EXPECT_THAT(run(kOneMover, kernel), Succeeds());
}

TEST(EmulatorTdm, DeliversAtItsOwnWaitAndToOtherWavesAtABarrier) {
  const MoverLoad tile;
  const auto read_after_one_of_two = [&](std::uint32_t offset, bool meets) {
    return [&tile, offset, meets] {
      const bool copies = thread_index() < 32;
      if (copies) {
        tile.issue(0);
        tile.issue(256);
        s_wait_asynccnt(0);
        s_wait_tensorcnt(1);
      }
      if (meets) sync_block();
      const std::uint32_t word = load(offset + 4);
      sync_block();
      EXPECT_EQ(word, 101U);
      s_wait_tensorcnt(0);
    };
  };
  const Shape shape{.target = Target::kGfx1250, .waves = 2};
  expect_in_every_order(shape, Succeeds(), read_after_one_of_two(0, true));
  expect_in_every_order(shape, FaultsWith("still in flight"), read_after_one_of_two(256, true));
  expect_in_every_order(shape, FaultsWith("race"), read_after_one_of_two(0, false));
}

TEST(EmulatorTdm, FaultsOnMisuse) {
  MoverLoad tile;
  const auto at = [&](std::uint32_t offset) { return run(kOneMover, [&] { tile.issue(offset); }); };
  EXPECT_THAT(at(0), FaultsWith("ends with a copy in flight"));
  EXPECT_THAT(at(8), FaultsWith("misaligned"));
  EXPECT_THAT(at(kOneMover.shared_bytes - 64), FaultsWith("outside the"));
  EXPECT_THAT(run(kOneMover, [&] { tile.issue(thread_index() / 31 * 16); }),
              FaultsWith("the lanes disagree"));
  EXPECT_THAT(run({.target = Target::kGfx1201}, [&] { tile.issue(0); }),
              FaultsWith("gfx1201 has no tensor_load_to_lds"));
  tile.flags |= 1;
  EXPECT_THAT(at(0), FaultsWith("multicast"));
  tile.type = 0;
  EXPECT_THAT(at(0), FaultsWith("its type 2"));
}

}  // namespace
}  // namespace kiln::emulator

// Tensor maps, and TMA loads with their mbarriers.
#include <array>
#include <numeric>

#include "run.hpp"

namespace kiln::emulator {
namespace {

using Coordinates = std::array<std::int32_t, 4>;

constexpr int kBoxRows = 16;
constexpr int kBoxBytes = kBoxRows * 128;
constexpr std::uint32_t kBarrierOffset = 2 * kBoxBytes;

std::uint32_t barrier() { return shared_base() + kBarrierOffset; }

// A tensor of [2 heads, 20 rows, 76 columns], with rows 80 elements apart.
class EmulatorTma : public testing::Test {
 protected:
  EmulatorTma() {
    std::iota(elements_.begin(), elements_.end(), 1);
    EXPECT_TRUE(encode_tensor_map(map_, spec_));
  }

  void copy(std::uint32_t offset, const Coordinates& at, std::uint16_t multicast = 0) const {
    tma_load(shared_base() + offset, map_, at.data(), barrier(), multicast);
  }

  // Runs `issue` on lane 0 and then `use` on lane 32 of each block.
  template <class Issue, class Use>
  static auto kernel(Issue issue, Use use) {
    return [=] {
      if (thread_index() == 0) mbarrier_init(barrier(), 1);
      cluster_sync();
      if (thread_index() == 0) issue();
      if (thread_index() == 32) use();
      cluster_sync();
    };
  }

  void expect_box(std::uint32_t offset, const Coordinates& at) const {
    for (int i = 0; i < kBoxRows; ++i) {
      for (int j = 0; j < 64; ++j) {
        const int column = at[0] + j;
        const int row = at[1] + i;
        const bool inside = column >= 0 && column < 76 && row >= 0 && row < 20 && at[2] < 2;
        const int chunk = (j / 8) ^ (i % 8);
        ASSERT_EQ(load<std::uint16_t>(offset + i * 128 + chunk * 16 + j % 8 * 2),
                  inside ? elements_[(at[2] * 20 + row) * 80 + column] : 0)
            << "row " << i << ", column " << j;
      }
    }
  }

  void expect_load(const Coordinates& given, const Coordinates& meant) const {
    const auto issue = [&] {
      tma_prefetch(map_, given.data());
      mbarrier_arrive_expect_tx(barrier(), kBoxBytes);
      copy(0, given);
    };
    const auto use = [&] {
      mbarrier_wait_parity(barrier(), 0);
      expect_box(0, meant);
    };
    expect_in_every_order({.waves = 2}, Succeeds(), kernel(issue, use));
  }

  alignas(16) std::array<std::uint16_t, 2 * 20 * 80> elements_{};
  arch::TensorMapSpec spec_{.address = reinterpret_cast<std::uintptr_t>(elements_.data()),
                            .extents = {76, 20, 2, 1},
                            .stride_bytes = {160, 3200, 0},
                            .box = {64, kBoxRows, 1, 1}};
  arch::TensorMap map_{};
};

TEST_F(EmulatorTma, SwizzlesABoxAndFillsTheOutsideWithZeros) {
  for (const Coordinates& at : {Coordinates{0, 0, 0}, Coordinates{64, 9, 1}, Coordinates{-8, -3, 1},
                                Coordinates{0, 0, 1 << 30}}) {
    expect_load(at, at);
  }
}

TEST_F(EmulatorTma, AnUnswizzledBoxMayHaveLongerRows) {
  spec_.swizzled = false;
  spec_.box[0] = 128;
  spec_.box[1] = kBoxRows / 2;
  ASSERT_TRUE(encode_tensor_map(map_, spec_));
  const auto issue = [&] {
    mbarrier_arrive_expect_tx(barrier(), kBoxBytes);
    copy(0, {0, 3});
  };
  const auto use = [&] {
    mbarrier_wait_parity(barrier(), 0);
    for (int i = 0; i < kBoxBytes / 2; ++i) {
      ASSERT_EQ(load<std::uint16_t>(2 * i),
                i % 128 < 76 ? elements_[(3 + i / 128) * 80 + i % 128] : 0);
    }
  };
  expect_in_every_order({.waves = 2}, Succeeds(), kernel(issue, use));
}

TEST_F(EmulatorTma, StoresOnlyTheInsideOfABoxAndOnlyAtTheWait) {
  const auto before = elements_;
  const auto store_box = [&](bool waits) {
    return [&, waits] {
      if (thread_index() != 0) return;
      for (std::uint32_t offset = 0; offset < kBoxBytes; offset += 4) store(offset, 0U);
      tma_store(map_, Coordinates{64, 9, 1}.data(), shared_base());
      bulk_commit_group();
      if (waits) bulk_wait_read();
    };
  };
  EXPECT_THAT(run({}, store_box(false)), FaultsWith("ends with a copy in flight"));
  EXPECT_EQ(elements_, before);
  EXPECT_THAT(run({}, store_box(true)), Succeeds());
  for (std::size_t i = 0; i < elements_.size(); ++i) {
    const bool inside = i / 80 >= 29 && i % 80 >= 64 && i % 80 < 76;
    ASSERT_EQ(elements_[i], inside ? 0 : before[i]) << "element " << i;
  }
}

TEST_F(EmulatorTma, AddressesWrap) {
  spec_.extents[3] = 1ULL << 32;
  spec_.stride_bytes[2] = 1ULL << 34;
  ASSERT_TRUE(encode_tensor_map(map_, spec_));
  expect_load({0, 2, 1, 1 << 30}, {0, 2, 1});
}

TEST_F(EmulatorTma, ZerosNeedAValidAddress) {
  spec_.address = 16;
  ASSERT_TRUE(encode_tensor_map(map_, spec_));
  const auto issue = [&] { copy(0, {0, 20}); };
  EXPECT_THAT(run({.waves = 2}, kernel(issue, [] {})), FaultsWith("not mapped"));
}

TEST_F(EmulatorTma, MulticastsToEveryBlockOfTheMask) {
  const auto issue = [&] {
    // Each block sends first, so its barrier may count bytes before it expects them.
    copy(cluster_rank() * kBoxBytes, {0, 0, cluster_rank()}, 0b11);
    mbarrier_arrive_expect_tx(barrier(), 2 * kBoxBytes);
  };
  const auto use = [&] {
    mbarrier_wait_parity(barrier(), 0);
    for (int head = 0; head < 2; ++head) expect_box(head * kBoxBytes, {0, 0, head});
  };
  expect_in_every_order({.waves = 2, .blocks = 2, .cluster = 2}, Succeeds(), kernel(issue, use));
}

TEST_F(EmulatorTma, TheBytesAndTheWaitMustBeRight) {
  const auto expecting = [&](int bytes) {
    return [this, bytes] {
      copy(0, {});
      mbarrier_arrive_expect_tx(barrier(), bytes);
    };
  };
  const auto wait = [] { mbarrier_wait_parity(barrier(), 0); };
  const auto stale_wait = [] {
    mbarrier_wait_parity(barrier(), 1);
    load(0);
  };
  const Shape shape{.waves = 2};
  expect_in_every_order(shape, FaultsWith("race"), kernel(expecting(kBoxBytes), stale_wait));
  expect_in_every_order(shape, FaultsWith("ends with a TMA copy in flight"),
                        kernel(expecting(kBoxBytes), [] {}));
  expect_in_every_order(shape, FaultsWith("deadlock"), kernel(expecting(kBoxBytes + 16), wait));
  expect_in_every_order(shape, FaultsWith("too few bytes"), kernel(expecting(0), [] {}));
}

TEST_F(EmulatorTma, FaultsOnBadOperands) {
  const auto copying = [&](std::uint32_t offset, const Coordinates& at, std::uint16_t multicast) {
    return run({}, kernel([&] { copy(offset, at, multicast); }, [] {}));
  };
  EXPECT_THAT(copying(64, {}, 0), FaultsWith("misaligned TMA box"));
  EXPECT_THAT(copying(47 << 10, {}, 0), FaultsWith("is outside"));
  EXPECT_THAT(copying(0, {4}, 0), FaultsWith("no multiple of 16 bytes"));
  EXPECT_THAT(copying(0, {}, 0b10), FaultsWith("no block of rank 1"));
  spec_.box[0] = 32;
  ASSERT_TRUE(encode_tensor_map(map_, spec_));
  EXPECT_THAT(copying(0, {}, 0), FaultsWith("rows of 128 bytes"));
  map_ = {};
  EXPECT_THAT(copying(0, {}, 0), FaultsWith("never encoded"));
}

TEST_F(EmulatorTma, EncodingHasTheDriversLimits) {
  using Spec = arch::TensorMapSpec;
  const auto accepts = [&](void (*change)(Spec&)) {
    Spec spec = spec_;
    change(spec);
    return encode_tensor_map(map_, spec);
  };
  EXPECT_TRUE(accepts([](Spec& spec) { spec.box[1] = 256; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.box[1] = 257; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.box[3] = 0; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.box[0] = 72; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.box[0] = 60; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.address += 8; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.stride_bytes[1] = 24; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.stride_bytes[2] = 1ULL << 40; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.extents[2] = 0; }));
  EXPECT_FALSE(accepts([](Spec& spec) { spec.extents[3] = (1ULL << 32) + 1; }));
}

TEST(EmulatorMbarrier, AnArrivalMayFollowTheLanesCopies) {
  const std::uint32_t word = 0x12345678;
  const auto copy_then_read = [&](bool waits) {
    return [&, waits] {
      if (thread_index() == 0) mbarrier_init(barrier(), 1);
      sync_block();
      if (thread_index() == 0) {
        cp_async_4(shared_base() + 4, &word);
        cp_async_mbarrier_arrive(barrier());
      }
      if (thread_index() != 32) return;
      if (waits) mbarrier_wait_parity(barrier(), 0);
      const std::uint32_t found = load(4);
      EXPECT_TRUE(!waits || found == word);
    };
  };
  expect_in_every_order({.waves = 2}, Succeeds(), copy_then_read(true));
  expect_in_every_order({.waves = 2}, FaultsWith("race"), copy_then_read(false));
}

TEST(EmulatorMbarrier, CountsTheBytesThatAPeerSends) {
  const std::array<std::uint32_t, 4> words{1, 2, 3, 4};
  const auto expecting = [&](int bytes) {
    return [&, bytes] {
      if (thread_index() != 0) return;
      mbarrier_init(barrier(), 1);
      cluster_sync();
      if (cluster_rank() == 1) return st_async_v4(shared_base(), barrier(), 0, words.data());
      mbarrier_arrive_expect_tx(barrier(), bytes);
      mbarrier_wait_parity(barrier(), 0);
      EXPECT_EQ(load(12), 4U);
    };
  };
  const Shape pair{.blocks = 2, .cluster = 2};
  expect_in_every_order(pair, Succeeds(), expecting(16));
  expect_in_every_order(pair, FaultsWith("deadlock"), expecting(32));
}

TEST(EmulatorMbarrier, AnArrivalDoesNotCoverAnUnusedLdmatrix) {
  const auto load_then_arrive = [](bool multiply, void (*arrive)(std::uint32_t)) {
    return [=] {
      if (thread_index() == 0) mbarrier_init(barrier(), 1);
      std::array<std::uint32_t, 4> operand{};
      std::array<float, 4> product{};
      ldmatrix_x4(operand.data(), shared_base() + thread_index() * 16, false);
      if (multiply) mma_m16n8k16(DataType::kFp16, product.data(), operand.data(), operand.data());
      if (thread_index() == 0) arrive(barrier());
    };
  };
  const auto by_rank = +[](std::uint32_t at) { mbarrier_arrive_remote(at, 0); };
  for (const auto arrive : {&mbarrier_arrive, by_rank}) {
    EXPECT_THAT(run({}, load_then_arrive(false, arrive)), FaultsWith("does not cover an ldmatrix"));
    EXPECT_THAT(run({}, load_then_arrive(true, arrive)), Succeeds());
  }
}

TEST(EmulatorMbarrier, AnUnusedLdmatrixEndsWithItsLaunch) {
  const auto load = [] {
    std::array<std::uint32_t, 4> operand{};
    ldmatrix_x4(operand.data(), shared_base() + thread_index() * 16, false);
  };
  const auto arrive = [] {
    if (thread_index() != 0) return;
    mbarrier_init(barrier(), 1);
    mbarrier_arrive(barrier());
  };
  EXPECT_THAT(run({}, load), Succeeds());
  EXPECT_THAT(run({}, arrive), Succeeds());
}

}  // namespace
}  // namespace kiln::emulator

// Exchanges within a wave, the barriers between waves and blocks, and the race check.
#include "run.hpp"

namespace kiln::emulator {
namespace {

int warp() { return thread_index() / 32; }

TEST(EmulatorWave, ShufflesAndVotes) {
  for (const Target target : kTargets) {
    const int size = wave_size(target);
    expect_in_every_order({.target = target, .waves = 2}, Succeeds(), [&] {
      const int thread = thread_index();
      for (const int flip : {1, 7, size / 2}) {
        EXPECT_EQ(shuffle(thread, thread % size ^ flip), static_cast<unsigned>(thread ^ flip));
      }
      EXPECT_EQ(ballot(thread % 4 == 3), 0x8888888888888888 >> (64 - size));
    });
    EXPECT_THAT(run({.target = target}, [&] { shuffle(0, size); }), FaultsWith("has no lane"));
  }
}

TEST(EmulatorWave, LanesMustReachTheSameInstruction) {
  EXPECT_THAT(run({}, [] { thread_index() == 9 ? sync_block() : sync_wave(); }),
              FaultsWith("lane 9: divergent wave: this lane is at sync_block, and lane 0 at "
                         "sync_wave"));
  EXPECT_THAT(run({}, [] { bar_sync(1 + thread_index() % 2, 32); }), FaultsWith("divergent wave"));
  for (const int absent : {0, 31}) {
    const auto kernel = [&] {
      if (thread_index() != absent) sync_block();
    };
    EXPECT_THAT(run({}, kernel), FaultsWith("at the end of the kernel"));
  }
}

TEST(EmulatorBarrier, EveryWaveMustReachABlockBarrier) {
  expect_in_every_order({.waves = 2},
                        FaultsWith("block 0, lane 32: deadlock; block 0 has lanes 0-31 at the end "
                                   "of the kernel; block 0 has lanes 32-63 at sync_block"),
                        [] {
                          if (warp() == 1) sync_block();
                        });
}

// Twice, each lane writes a word and reads that of a lane in the other wave.
void swap_words(int threads, bool sync_after_write, bool sync_after_read) {
  for (int round = 0; round < 2; ++round) {
    const int other = threads - 1 - thread_index();
    store(4 * thread_index(), thread_index() + round);
    if (sync_after_write) sync_block();
    const int word = load<int>(4 * other);
    if (sync_after_write && sync_after_read) {
      EXPECT_EQ(word, other + round);
    }
    if (sync_after_read) sync_block();
  }
}

TEST(EmulatorRace, ADroppedBarrierFaultsInEveryOrder) {
  for (const Target target : kTargets) {
    const Shape shape{.target = target, .waves = 2};
    const int threads = 2 * wave_size(target);
    expect_in_every_order(shape, Succeeds(), [&] { swap_words(threads, true, true); });
    expect_in_every_order(shape, FaultsWith("race"), [&] { swap_words(threads, false, true); });
    expect_in_every_order(shape, FaultsWith("race"), [&] { swap_words(threads, true, false); });
  }
}

TEST(EmulatorRace, IsExactToTheByte) {
  expect_in_every_order({.waves = 4}, Succeeds(), [] {
    store<std::uint8_t>(warp(), 1);
    load<std::uint8_t>(warp());
  });
  expect_in_every_order({.waves = 2}, FaultsWith("is not ordered after a write by wave"),
                        [] { store<std::uint8_t>(0, 1); });
}

TEST(EmulatorBarrier, ANamedBarrierOrdersOnlyThoseThatWait) {
  const auto kernel = [](int reader) {
    return [reader] {
      if (warp() == 0) {
        store(0, 5);
        bar_arrive(3, 64);
        bar_arrive(4, 64);  // Never completed.
      }
      if (warp() == 1) bar_sync(3, 64);
      if (warp() == reader) load(0);
    };
  };
  expect_in_every_order({.waves = 3}, Succeeds(), kernel(1));
  expect_in_every_order({.waves = 3}, FaultsWith("race"), kernel(2));
}

TEST(EmulatorBarrier, ChecksANamedBarriersOperands) {
  EXPECT_THAT(run({}, [] { bar_sync(16, 32); }), FaultsWith("there is no barrier 16"));
  EXPECT_THAT(run({}, [] { bar_sync(1, 48); }), FaultsWith("counts whole waves"));
  EXPECT_THAT(run({.waves = 2}, [] { bar_sync(1, 64 + 32 * warp()); }),
              FaultsWith("divergent barrier"));
}

TEST(EmulatorBarrier, SetmaxnregDrawsOnTheBlocksRegisters) {
  const auto split = [](int producer, int consumer) {
    return [=] { warp() < 4 ? setmaxnreg(producer, false) : setmaxnreg(consumer, true); };
  };
  expect_in_every_order({.waves = 12}, Succeeds(), split(24, 240));
  expect_in_every_order({.waves = 16}, Succeeds(), split(32, 160));
  expect_in_every_order({.waves = 12}, FaultsWith("at setmaxnreg(240)"), split(32, 240));
  EXPECT_THAT(run({.waves = 12}, split(24, 160)), FaultsWith("cannot increase 168 registers"));
  EXPECT_THAT(run({.waves = 12}, split(28, 232)), FaultsWith("a multiple of 8"));
}

TEST(EmulatorBarrier, ClusterSyncWaitsForEveryLiveLane) {
  std::array<int, 2> arrived{};
  const auto kernel = [&] {
    EXPECT_EQ(cluster_rank(), block_index() % 2);
    if (thread_index() >= 40) return;
    ++arrived[block_index() / 2];
    cluster_sync();
    EXPECT_EQ(arrived[block_index() / 2], 80);
  };
  EXPECT_THAT(run({.waves = 3, .blocks = 4, .cluster = 2}, kernel), Succeeds());
}

enum class Mistake { kNone, kNoSyncAfterInit, kNoWaitForFull, kNoWaitForEmpty, kEarlyRelease };

// One lane of wave 0 passes records to waves 1 and 2 through a slot, while its wave waits for it.
void pass_records(Mistake mistake) {
  const std::uint32_t full = shared_base();
  const std::uint32_t empty = full + 8;
  constexpr std::uint32_t kSlot = 16;
  if (thread_index() == 0) {
    mbarrier_init(full, 1);
    mbarrier_init(empty, 2);
    fence_mbarrier_init();
  }
  if (mistake != Mistake::kNoSyncAfterInit) sync_block();
  for (int i = 0; i < 5; ++i) {
    if (thread_index() == 0) {
      if (mistake != Mistake::kNoWaitForEmpty) mbarrier_wait_parity(empty, (i + 1) % 2);
      store(kSlot, i);
      mbarrier_arrive(full);
    } else if (warp() > 0) {
      const bool releases = thread_index() % 32 == 0;
      if (mistake != Mistake::kNoWaitForFull) mbarrier_wait_parity(full, i % 2);
      if (releases && mistake == Mistake::kEarlyRelease) mbarrier_arrive(empty);
      const int record = load<int>(kSlot);
      if (mistake == Mistake::kNone) {
        EXPECT_EQ(record, i);
      }
      sync_wave();
      if (releases && mistake != Mistake::kEarlyRelease) mbarrier_arrive(empty);
    }
  }
  sync_wave();
}

TEST(EmulatorMbarrier, OrdersAProducerAndItsConsumers) {
  expect_in_every_order({.waves = 3}, Succeeds(), [] { pass_records(Mistake::kNone); });
  expect_in_every_order({.waves = 3}, FaultsWith("race"),
                        [] { pass_records(Mistake::kEarlyRelease); });
  // A side that laps the other may leave it waiting before it has touched the slot.
  for (const Mistake mistake : {Mistake::kNoWaitForFull, Mistake::kNoWaitForEmpty}) {
    expect_in_every_order({.waves = 3}, testing::AnyOf(FaultsWith("race"), FaultsWith("deadlock")),
                          [&] { pass_records(mistake); });
  }
  expect_in_every_order({.waves = 3}, testing::AnyOf(FaultsWith("race"), FaultsWith("no mbarrier")),
                        [] { pass_records(Mistake::kNoSyncAfterInit); });
}

TEST(EmulatorMbarrier, ATestOrdersAccessesOnlyOnceItSucceeds) {
  const auto kernel = [](int arrivals) {
    return [arrivals] {
      if (thread_index() == 0) mbarrier_init(shared_base(), arrivals);
      sync_block();
      if (thread_index() == 0) {
        store(16, 7);
        mbarrier_arrive(shared_base());
      } else if (thread_index() == 32 &&
                 mbarrier_test_parity(shared_base(), 0) == (arrivals == 1)) {
        load<int>(16);
      }
    };
  };
  expect_in_every_order({.waves = 2}, Succeeds(), kernel(1));
  expect_in_every_order({.waves = 2}, FaultsWith("race"), kernel(2));
}

TEST(EmulatorMbarrier, ATestTellsWhetherThePhaseHasEnded) {
  const auto kernel = [] {
    if (thread_index() != 0) return;
    mbarrier_init(shared_base(), 1);
    EXPECT_FALSE(mbarrier_test_parity(shared_base(), 0));
    mbarrier_arrive(shared_base());
    EXPECT_TRUE(mbarrier_test_parity(shared_base(), 0));
    EXPECT_FALSE(mbarrier_test_parity(shared_base(), 1));
  };
  EXPECT_THAT(run({}, kernel), Succeeds());
}

TEST(EmulatorMbarrier, FaultsOnMisuse) {
  const auto after_init = [](int count, void (*use)(std::uint32_t)) {
    return run({}, [&] {
      if (thread_index() != 0) return;
      mbarrier_init(shared_base() + 8, count);
      use(shared_base() + 8);
    });
  };
  EXPECT_THAT(after_init(0, mbarrier_arrive), FaultsWith("cannot count 0 arrivals"));
  EXPECT_THAT(after_init(1, [](std::uint32_t at) { mbarrier_wait_parity(at, 0); }),
              FaultsWith("deadlock; block 0 has lanes 0-0 at mbarrier_wait_parity(8)"));
  EXPECT_THAT(after_init(1, [](std::uint32_t at) { mbarrier_wait_parity(at, 2); }),
              FaultsWith("a parity is 0 or 1"));
  EXPECT_THAT(after_init(1, [](std::uint32_t at) { mbarrier_arrive_remote(at, 1); }),
              FaultsWith("has no block of rank 1"));
  const auto overwrite = [](std::uint32_t at) {
    store(8, 0);
    mbarrier_arrive(at);
  };
  EXPECT_THAT(after_init(1, overwrite), FaultsWith("has no mbarrier at shared offset 8"));
  const auto arrive_twice = [](std::uint32_t at) {
    mbarrier_arrive_expect_tx(at, 16);
    mbarrier_arrive(at);
  };
  EXPECT_THAT(after_init(1, arrive_twice), FaultsWith("more than its 1 arrivals"));
}

TEST(EmulatorMbarrier, ARemoteArrivalNeedsItsBlockAlive) {
  const auto kernel = [](bool peer_waits) {
    return [peer_waits] {
      if (thread_index() == 0) mbarrier_init(shared_base(), 32);
      cluster_sync();
      if (cluster_rank() == 0) {
        if (!peer_waits) cluster_sync();  // Ends only when the other block has exited.
        mbarrier_arrive_remote(shared_base(), 1);
      } else if (peer_waits) {
        mbarrier_wait_parity(shared_base(), 0);
      }
    };
  };
  const Shape pair{.blocks = 2, .cluster = 2};
  expect_in_every_order(pair, Succeeds(), kernel(true));
  expect_in_every_order(pair, FaultsWith("remote access to block 1, which has exited"),
                        kernel(false));
}

TEST(EmulatorMbarrier, AClustersBarrierDoesNotWaitForARemoteArrival) {
  const auto kernel = [] {
    if (thread_index() == 0) mbarrier_init(shared_base(), 32);
    cluster_sync();
    if (cluster_rank() == 0) mbarrier_arrive_remote(shared_base(), 1);
    cluster_sync();
  };
  expect_in_every_order({.blocks = 2, .cluster = 2},
                        FaultsWith("has not waited for another block's arrival"), kernel);
}

}  // namespace
}  // namespace kiln::emulator

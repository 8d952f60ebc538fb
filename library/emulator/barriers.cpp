// Instructions at which a wave waits for other waves: barriers, and setmaxnreg.
#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kSyncBlock{"sync_block", kEveryTarget};
constexpr Instruction kBarSync{"bar_sync", kNvidia};
constexpr Instruction kBarArrive{"bar_arrive", kNvidia};
constexpr Instruction kSetMaxNReg{"setmaxnreg", kHopper};

void open(NamedBarrier& barrier) {
  for (Wave* wave : barrier.waiting) {
    wave->clock.learn(barrier.clock);
    wave->wake();
  }
  barrier.waiting.clear();
  barrier.arrived = 0;
}

// Called by the last lane of a wave.
void arrive(Lane& lane, int index, int threads, bool waits) {
  Wave& wave = *lane.wave;
  const int wave_size = static_cast<int>(wave.lanes.size());
  if (index < 0 || index >= std::ssize(lane.block().barriers)) fault("there is no barrier ", index);
  if (threads <= 0 || threads % wave_size != 0) {
    fault("barrier ", index, " cannot count ", threads, " threads: it counts whole waves");
  }
  NamedBarrier& barrier = lane.block().barriers[index];
  if (barrier.arrived > 0 && barrier.expected != threads) {
    fault("divergent barrier: this wave expects ", threads, " threads at barrier ", index,
          ", and an earlier one ", barrier.expected);
  }
  barrier.expected = threads;
  barrier.arrived += wave_size;
  wave.publish(barrier.clock);
  const bool opens = barrier.arrived == threads;
  if (waits) barrier.waiting.push_back(&wave);
  if (opens) open(barrier);
  if (waits && !opens) return sleep(lane);
  finish(lane);
}

// Moves registers between the block's pool and the waves that wait, as far as the pool allows.
void grant_registers(Block& block) {
  std::erase_if(block.waiting_for_registers, [&](Wave* wave) {
    const int wanted = wave->stop.operand - wave->registers;
    if (wanted > block.free_registers) return false;
    block.free_registers -= wanted;
    wave->registers += wanted;
    wave->wake();
    return true;
  });
}

}  // namespace

void sync_block() {
  Lane& lane = issue(kSyncBlock);
  if (gather(lane, kSyncBlock)) arrive(lane, 0, lane.cluster().launch().threads, /*waits=*/true);
}

void bar_sync(int barrier, int threads) {
  Lane& lane = issue(kBarSync);
  if (gather(lane, kBarSync, barrier)) arrive(lane, barrier, threads, /*waits=*/true);
}

void bar_arrive(int barrier, int threads) {
  Lane& lane = issue(kBarArrive);
  if (gather(lane, kBarArrive, barrier)) arrive(lane, barrier, threads, /*waits=*/false);
}

void setmaxnreg(int registers, bool increase) {
  Lane& lane = issue(kSetMaxNReg);
  if (!gather(lane, kSetMaxNReg, registers)) return;
  Wave& wave = *lane.wave;
  if (registers < 24 || registers > 256 || registers % 8 != 0) {
    fault("setmaxnreg takes a multiple of 8 from 24 to 256, not ", registers);
  }
  if (increase ? registers < wave.registers : registers > wave.registers) {
    fault("setmaxnreg cannot ", increase ? "increase " : "decrease ", wave.registers,
          " registers to ", registers);
  }
  // At the front, so that what a wave gives back is there for those that wait.
  Block& block = lane.block();
  block.waiting_for_registers.insert(block.waiting_for_registers.begin(), &wave);
  grant_registers(block);
  sleep(lane);
}

}  // namespace kiln::emulator

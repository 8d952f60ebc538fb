// The machine: a cluster of blocks, of waves, of lanes, all on one CPU thread.
//
// A lane runs until it must wait, then switches straight to the next lane of its wave. The last to
// reach a collective instruction executes it for all. When a wave has no lane left to run, or has
// used up its turn, the seed chooses another.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "banks.hpp"
#include "chip.hpp"
#include "clock.hpp"
#include "fault.hpp"
#include "fiber.hpp"
#include "kiln/arch/emulator/device.hpp"
#include "mbarrier.hpp"
#include "shared_memory.hpp"
#include "tdm.hpp"
#include "warpgroup.hpp"

namespace kiln::emulator {

class Cluster;

// A lane's copy to shared memory, in flight.
struct AsyncCopy {
  const void* source;  // Null for zeros.
  std::uint32_t address;
  std::uint32_t bytes;
  int group;

  // Readers must know of `time` in the life of `actor`.
  void deliver(SharedMemory& shared, Actor actor, Time time) const;
};

// An instruction, and the operand that every lane must agree on or that names what is waited for.
struct Stop {
  static constexpr int kNoOperand = -1;

  const Instruction* instruction = nullptr;
  int operand = kNoOperand;

  bool operator==(const Stop&) const = default;
};

struct Lane {
  Fiber fiber;
  Wave* wave = nullptr;
  TargetSet target = 0;
  int index = 0;   // In the wave.
  int thread = 0;  // In the block.
  int copy_groups = 0;
  std::vector<AsyncCopy> copies;
  std::vector<TensorCopy> stores;
  std::ptrdiff_t committed_stores = 0;
  Stop waits_at;  // Empty at a collective instruction, which the wave knows.

  Block& block() const;
  Cluster& cluster() const;
  void wake() const;
};

// What the lanes bring to a collective instruction, or take from it.
struct Operands {
  std::array<std::uint32_t, 8 * kMaxWaveSize> a;
  std::array<std::uint32_t, 8 * kMaxWaveSize> b;
  std::array<std::uint32_t, kMaxWaveSize> a_scales;
  std::array<std::uint32_t, kMaxWaveSize> b_scales;
  std::array<void*, kMaxWaveSize> d;
  // Safe to read after the instruction: the next one cannot end before every lane has run.
  std::array<std::uint64_t, kMaxWaveSize> results;
};

struct Wave {
  Block* block = nullptr;
  std::span<Lane> lanes;
  LaneMask all = 0;
  LaneMask runnable = 0;  // Not the running lane.
  LaneMask arrived = 0;   // At `stop`.
  LaneMask exited = 0;
  Stop stop;
  int index = 0;
  unsigned eagerness = 1;         // Its weight when the next wave is drawn.
  int registers = 0;              // Of a lane, for setmaxnreg.
  bool loading_operands = false;  // No matrix instruction has followed its latest ldmatrix.
  Actor actor = 0;
  Clock clock;
  AccessLog log;
  std::vector<TdmCopy> tdm_copies;  // In flight, oldest first.
  Operands operands;

  Access access() const { return {clock, actor, clock[actor], index}; }

  // Whoever learns from `barrier` is ordered after all that this wave has done or knows of.
  void publish(Clock& barrier) {
    barrier.learn(clock);
    clock.set(actor, clock[actor] + 1);
  }

  // Ends the collective instruction that the whole wave sleeps in.
  void wake() {
    arrived = 0;
    runnable = all;
  }
};

struct NamedBarrier {
  int expected = 0;  // Threads.
  int arrived = 0;
  std::vector<Wave*> waiting;
  Clock clock;
};

struct Block {
  Cluster* cluster = nullptr;
  int index = 0;
  int rank = 0;
  int live_lanes = 0;
  std::span<Wave> waves;
  SharedMemory shared;
  std::array<NamedBarrier, 16> barriers;
  std::vector<Mbarrier> mbarriers;
  std::vector<Warpgroup> warpgroups;
  int free_registers = 0;  // What setmaxnreg has given back, in registers of one lane a wave.
  std::vector<Wave*> waiting_for_registers;
};

// Runs one cluster after another, and keeps its memory between them.
class Cluster {
 public:
  // Returns the fault, if there is one.
  std::optional<std::string> run(const Launch& launch, int index, std::uint64_t seed);

  const Launch& launch() const { return *launch_; }
  Statistics& statistics() { return statistics_; }
  Block& peer(int rank);

  Actor add_actor(const char* kind, int number, const Block& block);
  std::string describe(Actor actor) const;

  // cluster_sync, which waits for every lane that has not exited.
  void synchronize(Lane& lane);

  // Gives the CPU to a wave that can run, which may be the lane's own.
  void switch_wave(Lane& lane);
  bool turn_is_over() { return --turn_ == 0; }

 private:
  struct ActorName {
    const char* kind;
    int number;
    int block;
  };

  void prepare(int index);
  void prepare_block(Block& block);
  void prepare_wave(Wave& wave);
  static void lane_main();
  void retire(Lane& lane);
  void end_sync_if_complete();
  Wave* draw_wave();
  std::string describe_deadlock() const;

  const Launch* launch_ = nullptr;
  int turn_ = 0;  // Collective instructions left to the running wave.
  std::minstd_rand random_;
  Fiber host_;
  std::unique_ptr<Stacks> stacks_;
  std::vector<Block> blocks_;
  std::vector<Wave> waves_;
  std::vector<Lane> lanes_;
  std::vector<ActorName> actors_;
  std::size_t live_lanes_ = 0;
  std::vector<Lane*> synchronizing_;
  Clock sync_clock_;
  Statistics statistics_;
  std::optional<std::string> fault_;
};

inline constinit thread_local Lane* running_lane = nullptr;

inline Block& Lane::block() const { return *wave->block; }
inline Cluster& Lane::cluster() const { return *wave->block->cluster; }
inline void Lane::wake() const { wave->runnable |= lane_bit(index); }

[[noreturn]] void report_missing(const Instruction& instruction);
[[noreturn]] void report_divergence(const Wave& wave, Stop stop);

// Begins every instruction.
inline Lane& issue(const Instruction& instruction) {
  Lane* lane = running_lane;
  if (lane == nullptr || (lane->target & instruction.targets) == 0) report_missing(instruction);
  return *lane;
}

// For an operand in global memory.
inline void check_address(const Instruction& instruction, const void* address,
                          std::uintptr_t alignment) {
  if (address == nullptr || reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
    fault("null or misaligned address of ", instruction.name, ": ", address);
  }
}

inline void run_next_lane(Fiber& current, Wave& wave) {
  Lane& next = wave.lanes[std::countr_zero(wave.runnable)];
  wave.runnable &= wave.runnable - 1;
  running_lane = &next;
  if (&next.fiber != &current) current.switch_to(next.fiber);
}

// Returns once the lane has been woken.
inline void sleep(Lane& lane) {
  if (lane.wave->runnable == 0) return lane.cluster().switch_wave(lane);
  run_next_lane(lane.fiber, *lane.wave);
}

// Ends the collective instruction that `lane` was the last to reach.
void finish(Lane& lane);

// Waits for the rest of the wave. The last lane gets true at once, and must finish() the
// instruction or sleep() until another wave wakes this one; the others get false after that.
inline bool gather(Lane& lane, const Instruction& instruction, int operand = Stop::kNoOperand) {
  Wave& wave = *lane.wave;
  const Stop stop{&instruction, operand};
  if (wave.arrived == 0) wave.stop = stop;
  if (wave.stop != stop || wave.exited != 0) report_divergence(wave, stop);
  wave.arrived |= lane_bit(lane.index);
  if (wave.arrived == wave.all) return true;
  sleep(lane);
  return false;
}

}  // namespace kiln::emulator

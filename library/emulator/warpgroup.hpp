// The wgmmas that a warpgroup has in flight.
//
// A lane issues without waiting for the others: the first to reach a wgmma queues it, and the rest
// add their registers. All meet at wgmma_wait_group, where the products are computed.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "clock.hpp"
#include "kiln/arch/emulator/instructions.hpp"
#include "layouts.hpp"
#include "shared_memory.hpp"

namespace kiln::emulator {

struct Lane;

class Warpgroup {
 public:
  static constexpr int kLanes = WgmmaLayout::kLanes;

  void reset(Actor actor, int reader);

  void fence(const Lane& lane);
  void multiply(const Lane& lane, const Wgmma& instruction);
  void commit(const Lane& lane);
  void wait(Lane& lane, int pending);  // Called by the last lane of each wave.

  bool has_work_in_flight() const { return !queue_.empty(); }

 private:
  // The true values of registers that hold poison meanwhile.
  struct Accumulator {
    int users = 0;  // Queued wgmmas. With none, this is free for other registers.
    int n = 0;
    std::array<float*, kLanes> registers;
    std::vector<float> values;  // [n][m]
  };

  struct Operation {
    Wgmma instruction;  // As the first lane gave it.
    int group;
    std::size_t accumulator;
    bool is_first_user;
    std::array<const std::uint32_t*, kLanes> a_registers;
    std::array<std::array<std::uint32_t, 4>, kLanes> a_values;
  };

  struct Progress {
    Time issued = 0;
    int groups = 0;
    bool is_fenced = false;
  };

  void enqueue(const Lane& lane, const Wgmma& instruction);
  std::size_t accumulator_for(int lane, const Wgmma& instruction);
  void complete_groups(SharedMemory& shared, int pending);
  void execute(const Operation& operation, int byte, SharedMemory& shared);
  static void take_registers(Accumulator& accumulator, int lane, const Wgmma& instruction);
  static void return_registers(const Accumulator& accumulator);

  Actor actor_ = 0;
  int reader_ = 0;
  Time completed_ = 0;  // The wgmmas before queue_.
  int waiting_waves_ = 0;
  int pending_ = 0;  // What they wait for.
  std::array<Progress, kLanes> progress_;
  std::vector<Operation> queue_;
  std::vector<Accumulator> accumulators_;
};

}  // namespace kiln::emulator

// Counts the bank conflicts of a wave's shared-memory instructions.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "chip.hpp"
#include "kiln/arch/emulator/device.hpp"

namespace kiln::emulator {

using LaneMask = std::uint64_t;

constexpr LaneMask lane_bit(int lane) { return LaneMask{1} << lane; }

enum class Direction : std::uint8_t { kLoad, kStore };

struct WaveAccess {
  Direction direction;
  std::uint32_t bytes;  // Of each lane.
  LaneMask lanes;
  std::array<std::uint32_t, kMaxWaveSize> addresses;
};

void count_access(Target target, const WaveAccess& access, Statistics& statistics);

// Lanes run one after another, so their loads and stores must be put together again: between two
// collective instructions, the lanes' nth accesses are taken for one instruction.
class AccessLog {
 public:
  void add(int lane, Direction direction, std::uint32_t address, std::uint32_t bytes) {
    std::uint32_t& next = next_[lane];
    while (next < size_ && (log_[next].direction != direction || log_[next].bytes != bytes)) ++next;
    if (next == size_) append(direction, bytes);
    WaveAccess& access = log_[next++];
    access.lanes |= lane_bit(lane);
    access.addresses[lane] = address;
  }

  bool empty() const { return size_ == 0; }
  void clear();
  void drain(Target target, Statistics& statistics);

 private:
  void append(Direction direction, std::uint32_t bytes);

  std::vector<WaveAccess> log_;  // The first size_ are in use.
  std::uint32_t size_ = 0;
  std::array<std::uint32_t, kMaxWaveSize> next_{};
};

}  // namespace kiln::emulator

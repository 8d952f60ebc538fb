// Hopper's mbarrier, and the tensor copies that signal one.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "clock.hpp"
#include "kiln/arch/tensor_map.hpp"
#include "shared_memory.hpp"

namespace kiln::emulator {

struct Block;
struct Lane;
struct Wave;

// The bytes that the swizzle keeps together, and the unit of TMA's alignments.
inline constexpr std::uint32_t kChunk = 16;

// The 128-byte swizzle of TMA and wgmma: address bits 7-9 flip bits 4-6.
constexpr std::uint32_t swizzled(std::uint32_t address) { return address ^ (address >> 3 & 0x70); }

struct TensorCopy {
  arch::TensorMapSpec map;
  std::array<std::int32_t, arch::TensorMapSpec::kRank> coordinates;
  std::uint32_t address;

  std::uint32_t bytes() const;
  void deliver(SharedMemory& shared) const;
};

class Mbarrier {
 public:
  Mbarrier(SharedMemory& shared, std::uint32_t address, Actor actor, int count);

  // The one that mbarrier_init put at `address` of the block.
  static Mbarrier& find(Block& block, std::uint32_t address, const Wave& user);

  void arrive(Wave& wave, int expected_bytes);
  // It is on its way until a lane has waited for its phase.
  void arrive_from_peer(Wave& wave);
  // The lane's copies in flight become part of the phase.
  void arrive_after_copies(Lane& lane);
  // A store of one chunk whose bytes count towards the phase.
  void receive(std::uint32_t address, const void* data, const Wave& sender);
  bool test(Wave& wave, int parity);
  void wait(Lane& lane, int parity);
  // The copy lands once a lane waits or tests here.
  void begin_copy(const TensorCopy& copy, const Wave& issuer);

  std::uint32_t offset() const { return address_ - kSharedBase; }
  bool has_copies_in_flight() const { return !copies_.empty(); }
  bool has_arrivals_in_flight() const { return awaited_phases_ < peers_phases_; }

 private:
  void make_progress();
  void land_copy();
  void end_phase_if_complete();
  void inform(Wave& wave);

  SharedMemory* shared_;
  std::uint32_t address_;
  Actor actor_;
  int count_;
  int pending_arrivals_;
  std::int64_t pending_bytes_ = 0;  // Negative if a copy lands before it is expected.
  Time phase_ = 0;
  Time peers_phases_ = 0;  // Up to the last one in which another block arrived.
  Time awaited_phases_ = 0;
  std::vector<TensorCopy> copies_;
  std::vector<Lane*> waiting_;
  Clock arrivals_;
  Clock completed_;                 // arrivals_ as the latest phase ended.
  const Wave* informed_ = nullptr;  // A wave that has learnt completed_ already.
};

}  // namespace kiln::emulator

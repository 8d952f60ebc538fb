// Hands stages of shared memory from writers to readers, and back.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln {

// Each stage has a `full` barrier, which the writer completes, and an `empty` one, on which the
// readers arrive. The writer and each reader keep their own copy of the ring, and with it their own
// position.
template <class Arch, int kStages>
class StageRing {
 public:
  static constexpr int kBarrierBytes = 2 * kStages * Arch::kBarrierBytes;

  KILN_DEVICE explicit StageRing(std::uint32_t barriers, std::uint32_t position = 0)
      : barriers_(barriers), position_(position) {}

  // By one thread, before anyone uses the ring.
  KILN_DEVICE void init(int readers, int writers = 1) const {
    KILN_UNROLL
    for (int stage = 0; stage < kStages; ++stage) {
      Arch::init_barrier(full(stage), writers);
      Arch::init_barrier(empty(stage), readers);
    }
  }

  KILN_DEVICE std::uint32_t stage() const { return position_ % kStages; }

  // Past a stage that a copy of the ring has dealt with.
  KILN_DEVICE void skip() { ++position_; }

  // The writer's side: reserve(), then one way to publish.

  KILN_DEVICE void reserve() const { Arch::wait_phase(empty(stage()), parity() ^ 1); }

  KILN_DEVICE void publish() {
    Arch::arrive(full(stage()));
    ++position_;
  }

  // For a whole wave, each of whose lanes has stored a part that a group's product will read.
  KILN_DEVICE void publish_for_products() {
    Arch::publish_stores();
    publish_as_wave();
  }

  KILN_DEVICE void publish_as_wave() {
    Arch::sync_wave();
    Arch::arrive_as_wave(full(stage()));
    ++position_;
  }

  // For each thread that has started asynchronous copies into the stage.
  KILN_DEVICE void publish_after_copies() {
    Arch::arrive_after_copies(full(stage()));
    ++position_;
  }

  // The stage is full once copies have counted so many bytes on the barrier that this returns.
  KILN_DEVICE std::uint32_t publish_after(int bytes) {
    const std::uint32_t barrier = full(position_++ % kStages);
    Arch::arrive_and_expect(barrier, bytes);
    return barrier;
  }

  KILN_DEVICE std::uint32_t publish_as_wave_after(int bytes) {
    const std::uint32_t barrier = full(position_++ % kStages);
    Arch::arrive_and_expect_as_wave(barrier, bytes);
    return barrier;
  }

  // Until the readers have released every stage.
  KILN_DEVICE void drain() {
    KILN_NO_UNROLL
    for (int stage = 0; stage < kStages; ++stage, ++position_) reserve();
  }

  // A reader's side: wait(), then release() by a whole wave or release_alone() by one thread.

  KILN_DEVICE void wait() const { Arch::wait_phase(full(stage()), parity()); }

  KILN_DEVICE void release() {
    Arch::arrive_as_wave(empty(stage()));
    ++position_;
  }

  // If several blocks of a cluster write the stage, each of them counts the readers of all.
  KILN_DEVICE void release_to_peers(int first_rank, int peers) {
    Arch::arrive_at_peers(empty(stage()), first_rank, peers);
    ++position_;
  }

  KILN_DEVICE void release_alone() {
    Arch::arrive(empty(stage()));
    ++position_;
  }

 private:
  KILN_DEVICE int parity() const { return static_cast<int>(position_ / kStages % 2); }
  KILN_DEVICE std::uint32_t full(std::uint32_t stage) const {
    return barriers_ + stage * Arch::kBarrierBytes;
  }
  KILN_DEVICE std::uint32_t empty(std::uint32_t stage) const { return full(kStages + stage); }

  std::uint32_t barriers_;
  std::uint32_t position_;
};

}  // namespace kiln

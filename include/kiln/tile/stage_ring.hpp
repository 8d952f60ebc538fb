// Hands stages of shared memory from writers to readers, and back.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/ring_place.hpp"

namespace kiln {

// Each stage has a `full` barrier, which the writer completes, and an `empty` one, on which the
// readers arrive. The writer and each reader keep their own copy of the ring, and with it their own
// position.
template <class Arch, int kStages, template <int> class Place = CountedPlace>
class StageRing {
 public:
  static constexpr int kBarrierBytes = 2 * kStages * Arch::kBarrierBytes;

  KILN_DEVICE explicit StageRing(std::uint32_t barriers, std::uint32_t position = 0)
      : barriers_(barriers), place_(position) {}

  // By one thread, before anyone uses the ring.
  KILN_DEVICE void init(int readers, int writers = 1) const {
    KILN_UNROLL
    for (int stage = 0; stage < kStages; ++stage) {
      Arch::init_barrier(full_barrier(stage), writers);
      Arch::init_barrier(empty_barrier(stage), readers);
    }
  }

  KILN_DEVICE std::uint32_t stage() const { return place_.stage(); }

  // To the next stage. Publishing and releasing do this themselves.
  KILN_DEVICE void skip() { place_.advance(); }

  // The writer's side: reserve(), then one way to publish.

  KILN_DEVICE void reserve() const {
    Arch::wait_phase(empty_barrier(stage()), place_.parity() ^ 1);
  }

  KILN_DEVICE void publish() {
    Arch::arrive(full_barrier(stage()));
    skip();
  }

  // For a whole wave, each of whose lanes has stored a part that a group's product will read.
  KILN_DEVICE void publish_for_products() {
    Arch::publish_stores();
    publish_as_wave();
  }

  KILN_DEVICE void publish_as_wave() {
    Arch::sync_wave();
    Arch::arrive_as_wave(full_barrier(stage()));
    skip();
  }

  // For each thread that has started asynchronous copies into the stage.
  KILN_DEVICE void publish_after_copies() {
    Arch::arrive_after_copies(full_barrier(stage()));
    skip();
  }

  // The stage is full once copies have counted so many bytes on the barrier that this returns.
  KILN_DEVICE std::uint32_t publish_after(int bytes) {
    const std::uint32_t barrier = full_barrier(stage());
    skip();
    Arch::arrive_and_expect(barrier, bytes);
    return barrier;
  }

  KILN_DEVICE std::uint32_t publish_as_wave_after(int bytes) {
    const std::uint32_t barrier = full_barrier(stage());
    skip();
    Arch::arrive_and_expect_as_wave(barrier, bytes);
    return barrier;
  }

  // Until the readers have released every stage.
  KILN_DEVICE void drain() {
    KILN_NO_UNROLL
    for (int stage = 0; stage < kStages; ++stage, skip()) reserve();
  }

  // A reader's side: wait(), then release() by a whole wave or release_alone() by one thread.

  KILN_DEVICE void wait() const { Arch::wait_phase(full_barrier(stage()), place_.parity()); }

  KILN_DEVICE void release() {
    Arch::arrive_as_wave(empty_barrier(stage()));
    skip();
  }

  KILN_DEVICE void release_alone() {
    Arch::arrive(empty_barrier(stage()));
    skip();
  }

  // For a ClusterReader.

  KILN_DEVICE bool is_full() const {
    return Arch::test_phase(full_barrier(stage()), place_.parity());
  }
  KILN_DEVICE std::uint32_t empty_barrier(std::uint32_t stage) const {
    return full_barrier(kStages + stage);
  }

 private:
  KILN_DEVICE std::uint32_t full_barrier(std::uint32_t stage) const {
    return barriers_ + stage * Arch::kBarrierBytes;
  }

  std::uint32_t barriers_;
  Place<kStages> place_;
};

}  // namespace kiln

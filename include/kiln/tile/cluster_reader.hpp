// A wave that reads a StageRing which several blocks of a cluster may write.
//
// The tensor cores queue few products, and stand idle if the next step's are slow to follow. So all
// that can be is worked out beforehand.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"

namespace kiln {

template <class Arch, class Ring>
class ClusterReader {
 public:
  // Each of so many writing blocks counts the readers of all.
  KILN_DEVICE ClusterReader(const Ring& ring, int first_rank, int writers)
      : ring_(ring), writers_(first_rank, writers) {}

  // The next stage, once it is full.
  KILN_DEVICE std::uint32_t take() {
    if (__builtin_expect(!is_ready_, 0)) ring_.wait();
    is_ready_ = false;
    const std::uint32_t stage = ring_.stage();
    ring_.skip();
    return stage;
  }

  // While there is time to spare. It never waits, and most often saves take() a look of its own.
  KILN_DEVICE void look_ahead() { is_ready_ = !Arch::any(!ring_.is_full()); }

  KILN_DEVICE void release(std::uint32_t stage, bool active = true) const {
    writers_.arrive(ring_.empty_barrier(stage), active);
  }

 private:
  Ring ring_;
  typename Arch::PeerBlocks writers_;
  bool is_ready_ = false;
};

}  // namespace kiln

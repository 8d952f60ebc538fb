// Two ways to know a ring's current stage, and the parity of its round.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"

namespace kiln {

// It takes one register.
template <int kStages>
class CountedPlace {
 public:
  KILN_DEVICE explicit CountedPlace(std::uint32_t steps) : steps_(steps) {}

  KILN_DEVICE std::uint32_t stage() const { return steps_ % kStages; }
  KILN_DEVICE int parity() const { return static_cast<int>(steps_ / kStages % 2); }
  KILN_DEVICE void advance() { ++steps_; }

 private:
  std::uint32_t steps_;
};

// It takes two, and puts no division between one step and the next.
template <int kStages>
class WrappedPlace {
 public:
  KILN_DEVICE explicit WrappedPlace(std::uint32_t steps)
      : stage_(CountedPlace<kStages>(steps).stage()),
        parity_(CountedPlace<kStages>(steps).parity()) {}

  KILN_DEVICE std::uint32_t stage() const { return stage_; }
  KILN_DEVICE int parity() const { return parity_; }
  KILN_DEVICE void advance() {
    const bool wraps = stage_ == kStages - 1;
    parity_ ^= wraps ? 1 : 0;
    stage_ = wraps ? 0 : stage_ + 1;
  }

 private:
  std::uint32_t stage_;
  int parity_;
};

}  // namespace kiln

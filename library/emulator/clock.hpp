// Vector clocks: what a wave or a barrier is certain has already happened.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace kiln::emulator {

// Whatever reaches shared memory at its own pace. A wave's time counts its arrivals at barriers, a
// warpgroup's its wgmmas, and an mbarrier's (it stands for the copies that signal it) its phases.
using Actor = std::uint16_t;
using Time = std::int32_t;

class Clock {
 public:
  Time operator[](Actor actor) const { return actor < times_.size() ? times_[actor] : 0; }

  void set(Actor actor, Time time) {
    grow(actor + std::size_t{1});
    times_[actor] = time;
  }

  void learn(const Clock& other) {
    grow(other.times_.size());
    std::transform(other.times_.begin(), other.times_.end(), times_.begin(), times_.begin(),
                   [](Time theirs, Time ours) { return std::max(theirs, ours); });
  }

 private:
  void grow(std::size_t size) {
    if (times_.size() < size) times_.resize(size);
  }

  std::vector<Time> times_;
};

}  // namespace kiln::emulator

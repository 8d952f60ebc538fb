// Hopper's instructions on global memory that blocks share: sums, and the counters that order them.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kAddToSums{"red_add", kHopper};
constexpr Instruction kLoadSums{"ld_cg_v4", kHopper};
constexpr Instruction kDiscard{"discard_l2", kHopper};
constexpr Instruction kRelease{"red_release_add", kHopper};
constexpr Instruction kTake{"atom_acquire_increment", kHopper};
constexpr Instruction kAcquire{"ld_acquire_until", kHopper};

// The count may come from a block on another CPU thread, so only time can tell that it never will.
constexpr std::chrono::seconds kPatience{60};

}  // namespace

void red_add(float* sums, const float* terms, int count) {
  issue(kAddToSums);
  if (count != 2 && count != 4) fault("red_add takes 2 or 4 floats, not ", count);
  check_address(kAddToSums, sums, count * sizeof(float));
  for (int i = 0; i < count; ++i) {
    std::atomic_ref(sums[i]).fetch_add(terms[i], std::memory_order_relaxed);
  }
}

void ld_cg_v4(float* d, const float* source) {
  issue(kLoadSums);
  check_address(kLoadSums, source, 4 * sizeof(float));
  std::memcpy(d, source, 4 * sizeof(float));
}

void discard_l2(void* line) {
  constexpr int kWords = 32;
  issue(kDiscard);
  check_address(kDiscard, line, kWords * sizeof(float));
  for (int i = 0; i < kWords; ++i) std::memcpy(static_cast<float*>(line) + i, &kPoison, 4);
}

// NOLINTBEGIN(readability-non-const-parameter): atomic_ref needs a counter that it could write.
void red_release_add(std::uint64_t* counter, std::uint64_t amount) {
  issue(kRelease);
  std::atomic_ref(*counter).fetch_add(amount, std::memory_order_release);
}

std::uint64_t atom_acquire_increment(std::uint64_t* counter) {
  issue(kTake);
  return std::atomic_ref(*counter).fetch_add(1, std::memory_order_acquire);
}

void ld_acquire_until(std::uint64_t* counter, std::uint64_t least) {
  Lane& lane = issue(kAcquire);
  const std::atomic_ref count(*counter);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (count.load(std::memory_order_acquire) < least) {
    const auto can_run = [](const Wave& wave) { return wave.runnable != 0; };
    if (std::ranges::none_of(lane.block().waves, can_run)) {
      if (std::chrono::steady_clock::now() > deadline) {
        fault("deadlock: a counter stays at ", count.load(), ", short of ", least);
      }
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    lane.wake();
    lane.cluster().switch_wave(lane);
  }
}
// NOLINTEND(readability-non-const-parameter)

}  // namespace kiln::emulator

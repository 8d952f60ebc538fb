// The host's side of the CPU wave emulator (library/emulator): which chip it plays, and launches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln::emulator {

// The chip that this thread's calls are meant for: that of the innermost ScopedOptions, else the
// one that KILN_TARGET names, else the first of the build's GPU_TARGETS.
Status current_target(Target& target);

// Both devices are that chip. Each thread has a current one, which runs its launches and owns what
// it allocates. Other memory has no owner.
inline constexpr int kDevices = 2;
int current_device();
Status set_device(int index);
void* allocate(std::size_t bytes);  // Null if there is no room.
void release(void* data);
std::optional<int> owner_of(const void* pointer);

struct Options {
  std::optional<Target> target{};
  // Orders the waves. The default is KILN_EMULATOR_SEED, or 0.
  std::optional<std::uint64_t> seed{};
};

// Overrides the given options for this thread while it lives.
class ScopedOptions {
 public:
  explicit ScopedOptions(const Options& options);
  ~ScopedOptions();
  ScopedOptions(const ScopedOptions&) = delete;
  ScopedOptions& operator=(const ScopedOptions&) = delete;

 private:
  Options outer_;
};

struct Launch {
  const char* name;  // For error messages.
  Target target;
  int blocks;
  int threads;
  int cluster = 1;  // Blocks that run together and can reach each other's shared memory.
  int shared_bytes;
  void (*body)(const void* params);  // Runs once on every lane.
  const void* params;
};

// Runs the launch to its end. A fault (a deadlock, a divergent barrier, a race, an access outside
// shared memory) ends it with kDeviceError, naming the kernel, the block and the lane.
Status launch(const Launch& launch);

struct Statistics {
  std::int64_t shared_accesses = 0;  // Wave-wide instructions.
  std::int64_t bank_conflicts = 0;   // Cycles beyond the fewest that those could take.
  std::int64_t matrix_instructions = 0;
  std::int64_t filled_rows = 0;  // That loads by TMA found outside their tensors.
  int device = 0;
};

// Of this thread's latest launch.
Statistics last_statistics();
// Of all its launches, for a call that makes several.
std::int64_t bank_conflicts_so_far();

}  // namespace kiln::emulator

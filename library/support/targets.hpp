// The chips that tests run on: every built target on the emulator, or the GPU that is present.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/arch/emulator/device.hpp"
#include "kiln/config.hpp"
#include "kiln/host/device.hpp"
#include "kiln/types.hpp"

namespace kiln::test {

#if defined(KILN_BACKEND_EMULATOR)
inline constexpr bool kEmulated = true;
// Chooses this thread's target, or the order of its waves, while it lives.
using ScopedOptions = emulator::ScopedOptions;
using emulator::bank_conflicts_so_far;
#else
inline constexpr bool kEmulated = false;
struct ScopedOptions {
  explicit ScopedOptions(const emulator::Options& /*options*/) {}
};
inline std::int64_t bank_conflicts_so_far() { return 0; }  // A GPU does not say.
#endif

// Without a GPU, a GPU build lists its targets, and their tests fail with the reason.
std::vector<Target> targets();

// Throws if there is none.
Device current_device();

}  // namespace kiln::test

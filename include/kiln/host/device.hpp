// What selection and launch need to know about a GPU.
#pragma once

#include <cstdint>

#include "kiln/types.hpp"

namespace kiln {

// Where memory lies, if not on one device.
inline constexpr int kEveryDevice = -1;  // Managed or pinned memory.
inline constexpr int kHostOnly = -2;

struct Device {
  int index = 0;
  Target target{};  // The newest target whose code it runs.
  int compute_units = 0;
  std::int64_t l2_bytes = 0;
};

// Each has its own L2. A part or a partition with fewer of them loses only locality.
constexpr int chiplets_of(Target target) {
  return target == Target::kGfx942 || target == Target::kGfx950 ? 8 : 1;
}

}  // namespace kiln

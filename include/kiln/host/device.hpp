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

}  // namespace kiln

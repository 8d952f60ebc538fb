// What an access through an AMD buffer resource reaches.
#pragma once

#include <cstdint>

#include "kiln/types.hpp"

namespace kiln::emulator {

struct BufferSpan {
  void* data;  // Null if none of the access is in range.
  std::uint32_t bytes;
};

// The part of a 16-byte access that is in range, in whole dwords. Faults unless the four words are
// a raw resource of that target.
BufferSpan span_of(Target target, const std::uint32_t* resource, std::uint32_t voffset,
                   std::uint32_t width = 16);

}  // namespace kiln::emulator

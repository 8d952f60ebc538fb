// A copy of gfx1250's tensor data mover, as its descriptor asks for it. Every size counts bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::emulator {

struct TdmCopy {
  std::uint32_t address;
  const std::byte* source;
  std::uint64_t stride;
  std::uint64_t source_width;  // Past these two the tile is zeros.
  std::uint64_t source_rows;
  std::uint32_t width;
  std::uint32_t rows;
  std::uint32_t gap_interval;  // Shared memory is skipped after each so many.
  std::uint32_t gap;
};

}  // namespace kiln::emulator

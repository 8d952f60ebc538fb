// What the host tells Hopper's copy engine (TMA) about a tensor.
#pragma once

#include <cstdint>

namespace kiln::arch {

// The opaque descriptor that a kernel receives: CUtensorMap.
struct alignas(64) TensorMap {
  std::uint64_t words[16];
};

// A tiled map of 16-bit elements. Dimension 0 is contiguous. An element with any coordinate outside
// its extent loads as zero. The chip reads `address` in its place, so that must be valid memory.
struct TensorMapSpec {
  static constexpr int kRank = 4;

  std::uintptr_t address;  // Of coordinate zero. Addresses wrap at 2⁶⁴.
  std::uint64_t extents[kRank];
  std::uint64_t stride_bytes[kRank - 1];  // Of dimensions 1 and up.
  std::uint32_t box[kRank];
  bool swizzled = true;  // By the 128-byte swizzle, which needs box rows of that size.
};

}  // namespace kiln::arch

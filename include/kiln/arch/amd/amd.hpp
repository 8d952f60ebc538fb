// What every AMD family shares, whatever its matrix instructions. docs/architecture.md lists what
// a target's type provides.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/buffer.hpp"
#include "kiln/arch/amd/wave.hpp"

#if !defined(CK_TILE_USE_AMD_BUFFER_LOAD)
#define CK_TILE_USE_AMD_BUFFER_LOAD 1
#endif
#if !defined(CK_TILE_USE_AMD_BUFFER_STORE)
#define CK_TILE_USE_AMD_BUFFER_STORE 1
#endif

namespace kiln::arch {

template <int kLanes>
struct Amd : AmdWave<kLanes> {
  static constexpr int kMaxBlocks = 1 << 22;  // A launch has fewer than 2³² threads.

  // The vector at `offset` in the `bytes` from `base`. Past them a load gives zeros and a store is
  // dropped. All lanes give the same base and bytes, and no vector straddles the end.
  template <bool kBuffer = CK_TILE_USE_AMD_BUFFER_LOAD != 0>
  KILN_DEVICE static Vector load_guarded(const void* base, std::uint32_t bytes,
                                         std::uint32_t offset) {
    if constexpr (kBuffer) {
      return amdgcn::buffer_load_b128(base, bytes, offset);
    } else {
      return offset < bytes ? Amd::load_global(static_cast<const char*>(base) + offset) : Vector{};
    }
  }
  template <bool kBuffer = CK_TILE_USE_AMD_BUFFER_STORE != 0>
  KILN_DEVICE static void store_guarded(void* base, std::uint32_t bytes, std::uint32_t offset,
                                        const Vector& vector) {
    if constexpr (kBuffer) {
      amdgcn::buffer_store_b128(base, bytes, offset, vector);
    } else if (offset < bytes) {
      Amd::store_global(static_cast<char*>(base) + offset, vector);
    }
  }
};

}  // namespace kiln::arch

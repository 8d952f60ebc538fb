// Buffer instructions: accesses to global memory that the hardware checks against a range.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/chip.hpp"
#include "kiln/arch/amd/wave.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln::arch::amdgcn {

// The last word of a resource that counts plain bytes.
KILN_DEVICE std::uint32_t raw_buffer_flags() {
#if defined(CK_TILE_BUFFER_RESOURCE_3RD_DWORD)
  return CK_TILE_BUFFER_RESOURCE_3RD_DWORD;
#else
  if (chip() == Target::kGfx1250) return 0;
  return chip() == Target::kGfx1200 || chip() == Target::kGfx1201 ? 0x31004000 : 0x00020000;
#endif
}

// The `bytes` from `base`. All lanes give the same.
KILN_DEVICE auto buffer_resource(const void* base, std::uint32_t bytes) {
#if defined(KILN_BACKEND_EMULATOR)
  return bit_cast<Words<4>>(emulator::make_buffer_rsrc(base, bytes, raw_buffer_flags()));
#else
  // A part that was computed in a vector register would put a loop over lanes round each access.
  const auto scalar = [](std::uint32_t word) -> std::uint32_t {
    return __builtin_amdgcn_readfirstlane(word);
  };
  const auto address = bit_cast<Words<2>>(base);
  return __builtin_amdgcn_make_buffer_rsrc(
      bit_cast<void*>(Words<2>{scalar(address[0]), scalar(address[1])}), 0, scalar(bytes),
      raw_buffer_flags());
#endif
}

// The vector at `offset` in the `bytes` from `base`, or zeros if it lies past them.
KILN_DEVICE Vector buffer_load_b128(const void* base, std::uint32_t bytes, std::uint32_t offset) {
  const auto resource = buffer_resource(base, bytes);
#if defined(KILN_BACKEND_EMULATOR)
  Vector d;
  emulator::buffer_load_b128(d.data, resource.data, offset);
  return d;
#else
  return bit_cast<Vector>(__builtin_amdgcn_raw_buffer_load_b128(resource, offset, 0, 0));
#endif
}

// The same for two words.
KILN_DEVICE Words<2> buffer_load_b64(const void* base, std::uint32_t bytes, std::uint32_t offset) {
  const auto resource = buffer_resource(base, bytes);
#if defined(KILN_BACKEND_EMULATOR)
  Words<2> d;
  emulator::buffer_load_b64(d.data, resource.data, offset);
  return d;
#else
  return bit_cast<Words<2>>(__builtin_amdgcn_raw_buffer_load_b64(resource, offset, 0, 0));
#endif
}

// A vector that lies past the `bytes` is dropped.
KILN_DEVICE void buffer_store_b128(void* base, std::uint32_t bytes, std::uint32_t offset,
                                   const Vector& vector) {
  const auto resource = buffer_resource(base, bytes);
#if defined(KILN_BACKEND_EMULATOR)
  emulator::buffer_store_b128(vector.data, resource.data, offset);
#else
  __builtin_amdgcn_raw_buffer_store_b128(bit_cast<Native<std::uint32_t, 4>>(vector), resource,
                                         offset, 0, 0);
#endif
}

#if !defined(KILN_BACKEND_EMULATOR)
// Only the newest compilers have a builtin for it.
__attribute__((device)) float llvm_buffer_add(
    float value, __amdgpu_buffer_rsrc_t resource, int voffset, int soffset,
    int policy) asm("llvm.amdgcn.raw.ptr.buffer.atomic.fadd.f32");
#endif

// Likewise a float that is added atomically.
KILN_DEVICE void buffer_atomic_add_f32(float* base, std::uint32_t bytes, std::uint32_t offset,
                                       float value) {
  const auto resource = buffer_resource(base, bytes);
#if defined(KILN_BACKEND_EMULATOR)
  emulator::buffer_atomic_add_f32(value, resource.data, offset);
#else
  constexpr bool kGfx12 =
      chip() == Target::kGfx1200 || chip() == Target::kGfx1201 || chip() == Target::kGfx1250;
  constexpr int kDeviceScope = kGfx12 ? 0x10 : 0;
  llvm_buffer_add(value, resource, offset, 0, kDeviceScope);
#endif
}

}  // namespace kiln::arch::amdgcn

// CDNA's matrix and memory instructions, one to a function.
#pragma once

#include <cstdint>

#include "kiln/arch/cdna/wave.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

namespace kiln::arch::amdgcn {

template <DataType kType>
KILN_DEVICE void mfma_32x32x8(float* d, const Words<2>& a, const Words<2>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_32x32x8(kType, d, a.data, b.data);
#else
  Native<float, 16> c;
  __builtin_memcpy(&c, d, sizeof(c));
  if constexpr (kType == DataType::kFp16) {
    using Operand = Native<_Float16, 4>;
    c = __builtin_amdgcn_mfma_f32_32x32x8f16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0, 0,
                                             0);
  } else {
    using Operand = Native<short, 4>;
    c = __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0,
                                                 0, 0);
  }
  __builtin_memcpy(d, &c, sizeof(c));
#endif
}

// gfx950.
template <DataType kType>
KILN_DEVICE void mfma_32x32x16([[maybe_unused]] float* d, [[maybe_unused]] const Vector& a,
                               [[maybe_unused]] const Vector& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_32x32x16(kType, d, a.data, b.data);
#elif defined(__gfx950__)
  Native<float, 16> c;
  __builtin_memcpy(&c, d, sizeof(c));
  if constexpr (kType == DataType::kFp16) {
    using Operand = Native<_Float16, 8>;
    c = __builtin_amdgcn_mfma_f32_32x32x16_f16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0, 0,
                                               0);
  } else {
    using Operand = Native<__bf16, 8>;
    c = __builtin_amdgcn_mfma_f32_32x32x16_bf16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0, 0,
                                                0);
  }
  __builtin_memcpy(d, &c, sizeof(c));
#endif
}

// gfx950. Sixteen lanes give the addresses of a 4×16 block, row by row, and each gets a column.
KILN_DEVICE Words<2> ds_read_b64_tr_b16([[maybe_unused]] std::uint32_t address) {
  Words<2> d{};
#if defined(KILN_BACKEND_EMULATOR)
  emulator::ds_read_b64_tr_b16(d.data, address);
#elif defined(__gfx950__)
  d = bit_cast<Words<2>>(
      __builtin_amdgcn_ds_read_tr16_b64_v4i16(lds_pointer<Native<short, 4>>(address)));
#endif
  return d;
}

// The vector at `offset` in the `bytes` from `base`, or zeros if it lies past them. All lanes give
// the same base and bytes.
KILN_DEVICE Vector buffer_load_b128(const void* base, std::uint32_t bytes, std::uint32_t offset) {
  constexpr std::uint32_t kRawBuffer = 0x00020000;
#if defined(KILN_BACKEND_EMULATOR)
  const auto address = reinterpret_cast<std::uintptr_t>(base);
  const std::uint32_t resource[]{static_cast<std::uint32_t>(address),
                                 static_cast<std::uint32_t>(address >> 32), bytes, kRawBuffer};
  Vector d;
  emulator::buffer_load_b128(d.data, resource, offset);
  return d;
#else
  const auto resource =
      __builtin_amdgcn_make_buffer_rsrc(const_cast<void*>(base), 0, bytes, kRawBuffer);
  return bit_cast<Vector>(__builtin_amdgcn_raw_buffer_load_b128(resource, offset, 0, 0));
#endif
}

}  // namespace kiln::arch::amdgcn

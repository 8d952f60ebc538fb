// CDNA's matrix and memory instructions, one to a function.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/wave.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

namespace kiln::arch::amdgcn {

// gfx908 and gfx90a.
KILN_DEVICE void mfma_32x32x4_bf16([[maybe_unused]] float* d, [[maybe_unused]] std::uint32_t a,
                                   [[maybe_unused]] std::uint32_t b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_32x32x4(DataType::kBf16, d, &a, &b);
#elif defined(__gfx908__) || defined(__gfx90a__)
  using Operand = Native<short, 2>;
  Native<float, 16> c;
  __builtin_memcpy(&c, d, sizeof(c));
  c = __builtin_amdgcn_mfma_f32_32x32x4bf16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0, 0, 0);
  __builtin_memcpy(d, &c, sizeof(c));
#endif
}

// gfx908 has it for fp16 only.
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

}  // namespace kiln::arch::amdgcn

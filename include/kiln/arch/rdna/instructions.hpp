// The matrix and memory instructions of gfx12's waves of 32, one to a function.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/instructions.hpp"
#include "kiln/arch/amd/scaled_operand.hpp"
#include "kiln/arch/amd/wave.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

namespace kiln::arch::amdgcn {

// gfx1200 and gfx1201.
template <DataType kType>
KILN_DEVICE void wmma_16x16x16([[maybe_unused]] float* d, [[maybe_unused]] const Vector& a,
                               [[maybe_unused]] const Vector& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::wmma_16x16x16(kType, d, a.data, b.data);
#elif defined(__gfx1200__) || defined(__gfx1201__)
  accumulate<Native<float, 8>>(d, [&](auto c) {
    if constexpr (kType == DataType::kFp16) {
      using Operand = Native<_Float16, 8>;
      return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(bit_cast<Operand>(a),
                                                              bit_cast<Operand>(b), c);
    } else {
      using Operand = Native<short, 8>;
      return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(bit_cast<Operand>(a),
                                                               bit_cast<Operand>(b), c);
    }
  });
#endif
}

// The same chips, for OCP's types.
template <DataType kType>
KILN_DEVICE void wmma_16x16x16_b8([[maybe_unused]] float* d, [[maybe_unused]] const Words<2>& a,
                                  [[maybe_unused]] const Words<2>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::wmma_16x16x16(kType, d, a.data, b.data);
#elif defined(__gfx1200__) || defined(__gfx1201__)
  using Operand = Native<int, 2>;
  accumulate<Native<float, 8>>(d, [&](auto c) {
    if constexpr (kType == DataType::kE4m3) {
      return __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(bit_cast<Operand>(a),
                                                                  bit_cast<Operand>(b), c);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12(bit_cast<Operand>(a),
                                                                  bit_cast<Operand>(b), c);
    }
  });
#endif
}

// The rest are gfx1250's.

template <DataType kType>
KILN_DEVICE void wmma_16x16x32([[maybe_unused]] float* d, [[maybe_unused]] const Words<8>& a,
                               [[maybe_unused]] const Words<8>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::wmma_16x16x32(kType, d, a.data, b.data);
#elif defined(__gfx1250__)
  accumulate<Native<float, 8>>(d, [&](auto c) {
    if constexpr (kType == DataType::kFp16) {
      using Operand = Native<_Float16, 16>;
      return __builtin_amdgcn_wmma_f32_16x16x32_f16(false, bit_cast<Operand>(a), false,
                                                    bit_cast<Operand>(b), 0, c, false, false);
    } else {
      using Operand = Native<__bf16, 16>;
      return __builtin_amdgcn_wmma_f32_16x16x32_bf16(false, bit_cast<Operand>(a), false,
                                                     bit_cast<Operand>(b), 0, c, false, false);
    }
  });
#endif
}

// For OCP's types.
template <DataType kType>
KILN_DEVICE void wmma_16x16x128([[maybe_unused]] float* d, [[maybe_unused]] const Words<16>& a,
                                [[maybe_unused]] const Words<16>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::wmma_16x16x128(kType, d, a.data, b.data);
#elif defined(__gfx1250__)
  using Operand = Native<int, 16>;
  accumulate<Native<float, 8>>(d, [&](auto c) {
    if constexpr (kType == DataType::kE4m3) {
      return __builtin_amdgcn_wmma_f32_16x16x128_fp8_fp8(bit_cast<Operand>(a), bit_cast<Operand>(b),
                                                         0, c, false, false);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x128_bf8_bf8(bit_cast<Operand>(a), bit_cast<Operand>(b),
                                                         0, c, false, false);
    }
  });
#endif
}

// Each of the first sixteen lanes brings the four scales of a row.
template <DataType kA, DataType kB>
KILN_DEVICE void wmma_scale_16x16x128([[maybe_unused]] float* d,
                                      [[maybe_unused]] const ScaledOperand<kA, 32>& a,
                                      [[maybe_unused]] const ScaledOperand<kB, 32>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::wmma_scale_16x16x128(d, a.emulated(), b.emulated());
#elif defined(__gfx1250__)
  accumulate<Native<float, 8>>(d, [&](auto c) {
    constexpr int kFirstLanes = 0;
    constexpr int kE8m0 = 0;
    return __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
        kFormatCode<kA>, a.native(), kFormatCode<kB>, b.native(), 0, c, kFirstLanes, kE8m0,
        a.scales, kFirstLanes, kE8m0, b.scales, false, false);
  });
#endif
}

// Eight lanes give the addresses of an 8×8 block, row by row, and each gets a column.
KILN_DEVICE Vector ds_load_tr16_b128([[maybe_unused]] std::uint32_t address) {
  Vector d{};
#if defined(KILN_BACKEND_EMULATOR)
  emulator::ds_load_tr16_b128(d.data, address);
#elif defined(__gfx1250__)
  d = bit_cast<Vector>(
      __builtin_amdgcn_ds_load_tr16_b128_v8i16(lds_pointer<Native<short, 8>>(address)));
#endif
  return d;
}

// Both addresses are the lane's own. The source has no range check.
KILN_DEVICE void global_load_async_to_lds_b128([[maybe_unused]] std::uint32_t address,
                                               [[maybe_unused]] const void* source) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::global_load_async_to_lds_b128(address, source);
#elif defined(__gfx1250__)
  __builtin_amdgcn_global_load_async_to_lds_b128(global_pointer<Native<int, 4>>(source),
                                                 lds_pointer<Native<int, 4>>(address), 0, 0);
#endif
}

// Waits until at most kPending of the wave's loads to LDS are in flight. No fence or barrier does.
template <int kPending>
KILN_DEVICE void s_wait_asynccnt() {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::s_wait_asynccnt(kPending);
#elif defined(__gfx1250__)
  __builtin_amdgcn_s_wait_asynccnt(kPending);
#endif
}

// The tensor data mover copies a tile of two dimensions, once for the wave. All lanes give the
// same.
KILN_DEVICE void tensor_load_to_lds([[maybe_unused]] const Words<4>& group0,
                                    [[maybe_unused]] const Words<8>& group1) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::tensor_load_to_lds(group0.data, group1.data);
#elif defined(__gfx1250__)
  __builtin_amdgcn_tensor_load_to_lds_d2(bit_cast<Native<int, 4>>(group0),
                                         bit_cast<Native<int, 8>>(group1), 0);
#endif
}

// As s_wait_asynccnt(), for those copies.
template <int kPending>
KILN_DEVICE void s_wait_tensorcnt() {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::s_wait_tensorcnt(kPending);
#elif defined(__gfx1250__)
  __builtin_amdgcn_s_wait_tensorcnt(kPending);
#endif
}

}  // namespace kiln::arch::amdgcn

// CDNA's matrix and memory instructions, one to a function.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/buffer.hpp"
#include "kiln/arch/amd/instructions.hpp"
#include "kiln/arch/amd/scaled_operand.hpp"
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
  accumulate<Native<float, 16>>(d, [&](auto c) {
    return __builtin_amdgcn_mfma_f32_32x32x4bf16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0,
                                                 0, 0);
  });
#endif
}

// gfx908 has it for fp16 only.
template <DataType kType>
KILN_DEVICE void mfma_32x32x8(float* d, const Words<2>& a, const Words<2>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_32x32x8(kType, d, a.data, b.data);
#else
  accumulate<Native<float, 16>>(d, [&](auto c) {
    if constexpr (kType == DataType::kFp16) {
      using Operand = Native<_Float16, 4>;
      return __builtin_amdgcn_mfma_f32_32x32x8f16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0,
                                                  0, 0);
    } else {
      using Operand = Native<short, 4>;
      return __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(bit_cast<Operand>(a), bit_cast<Operand>(b), c,
                                                      0, 0, 0);
    }
  });
#endif
}

// gfx950.
template <DataType kType>
KILN_DEVICE void mfma_32x32x16([[maybe_unused]] float* d, [[maybe_unused]] const Vector& a,
                               [[maybe_unused]] const Vector& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_32x32x16(kType, d, a.data, b.data);
#elif defined(__gfx950__)
  accumulate<Native<float, 16>>(d, [&](auto c) {
    if constexpr (kType == DataType::kFp16) {
      using Operand = Native<_Float16, 8>;
      return __builtin_amdgcn_mfma_f32_32x32x16_f16(bit_cast<Operand>(a), bit_cast<Operand>(b), c,
                                                    0, 0, 0);
    } else {
      using Operand = Native<__bf16, 8>;
      return __builtin_amdgcn_mfma_f32_32x32x16_bf16(bit_cast<Operand>(a), bit_cast<Operand>(b), c,
                                                     0, 0, 0);
    }
  });
#endif
}

// gfx908 and gfx90a.
KILN_DEVICE void mfma_16x16x8_bf16([[maybe_unused]] float* d, [[maybe_unused]] std::uint32_t a,
                                   [[maybe_unused]] std::uint32_t b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_16x16x8(DataType::kBf16, d, &a, &b);
#elif defined(__gfx908__) || defined(__gfx90a__)
  using Operand = Native<short, 2>;
  accumulate<Native<float, 4>>(d, [&](auto c) {
    return __builtin_amdgcn_mfma_f32_16x16x8bf16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0,
                                                 0, 0);
  });
#endif
}

// gfx908 has it for fp16 only.
template <DataType kType>
KILN_DEVICE void mfma_16x16x16(float* d, const Words<2>& a, const Words<2>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_16x16x16(kType, d, a.data, b.data);
#else
  accumulate<Native<float, 4>>(d, [&](auto c) {
    if constexpr (kType == DataType::kFp16) {
      using Operand = Native<_Float16, 4>;
      return __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0,
                                                   0, 0);
    } else {
      using Operand = Native<short, 4>;
      return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Operand>(a), bit_cast<Operand>(b),
                                                       c, 0, 0, 0);
    }
  });
#endif
}

// gfx942, for the FNUZ types.
template <DataType kType>
KILN_DEVICE void mfma_16x16x32_b8([[maybe_unused]] float* d, [[maybe_unused]] const Words<2>& a,
                                  [[maybe_unused]] const Words<2>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_16x16x32(kType, d, a.data, b.data);
#elif defined(__gfx942__)
  using Operand = std::int64_t;
  accumulate<Native<float, 4>>(d, [&](auto c) {
    if constexpr (kType == DataType::kE4m3Fnuz) {
      return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(bit_cast<Operand>(a), bit_cast<Operand>(b),
                                                        c, 0, 0, 0);
    } else {
      return __builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8(bit_cast<Operand>(a), bit_cast<Operand>(b),
                                                        c, 0, 0, 0);
    }
  });
#endif
}

// gfx950.
template <DataType kType>
KILN_DEVICE void mfma_16x16x32([[maybe_unused]] float* d, [[maybe_unused]] const Vector& a,
                               [[maybe_unused]] const Vector& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_16x16x32(kType, d, a.data, b.data);
#elif defined(__gfx950__)
  accumulate<Native<float, 4>>(d, [&](auto c) {
    if constexpr (kType == DataType::kFp16) {
      using Operand = Native<_Float16, 8>;
      return __builtin_amdgcn_mfma_f32_16x16x32_f16(bit_cast<Operand>(a), bit_cast<Operand>(b), c,
                                                    0, 0, 0);
    } else {
      using Operand = Native<__bf16, 8>;
      return __builtin_amdgcn_mfma_f32_16x16x32_bf16(bit_cast<Operand>(a), bit_cast<Operand>(b), c,
                                                     0, 0, 0);
    }
  });
#endif
}

// gfx950, for OCP's types.
template <DataType kType>
KILN_DEVICE void mfma_16x16x128([[maybe_unused]] float* d, [[maybe_unused]] const Words<8>& a,
                                [[maybe_unused]] const Words<8>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_16x16x128(kType, d, a.data, b.data);
#elif defined(__gfx950__)
  using Operand = Native<int, 8>;
  accumulate<Native<float, 4>>(d, [&](auto c) {
    constexpr int kFormat = kType == DataType::kE4m3 ? 0 : 1;
    // Scales that are constant zeros select the opcode that has none.
    return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
        bit_cast<Operand>(a), bit_cast<Operand>(b), c, kFormat, kFormat, 0, 0, 0, 0);
  });
#endif
}

// gfx950. A lane's scale is the lowest byte of its word.
template <DataType kA, DataType kB>
KILN_DEVICE void mfma_scale_16x16x128([[maybe_unused]] float* d,
                                      [[maybe_unused]] const ScaledOperand<kA, 64>& a,
                                      [[maybe_unused]] const ScaledOperand<kB, 64>& b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mfma_scale_16x16x128(d, a.emulated(), b.emulated());
#elif defined(__gfx950__)
  accumulate<Native<float, 4>>(d, [&](auto c) {
    return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
        a.native(), b.native(), c, kFormatCode<kA>, kFormatCode<kB>, 0, a.scales, 0, b.scales);
  });
#endif
}

// gfx950. Sixteen lanes give the addresses of a 4×16 block, row by row, and each gets a column.
KILN_DEVICE Words<2> ds_read_b64_tr_b16([[maybe_unused]] std::uint32_t address) {
  Words<2> d{};
#if defined(KILN_BACKEND_EMULATOR)
  emulator::ds_read_b64_tr_b16(d.data, address);
#elif defined(__gfx950__)
  // Unless a read says what it may alias, the compiler first waits for every copy to LDS.
  const auto read = [](__attribute__((address_space(3))) Native<short, 4>* __restrict pointer) {
    return __builtin_amdgcn_ds_read_tr16_b64_v4i16(pointer);
  };
  d = bit_cast<Words<2>>(read(lds_pointer<Native<short, 4>>(address)));
#endif
  return d;
}

// gfx950. As buffer_load_b128(), to `address` + 16 · lane in LDS. All lanes give the same address.
KILN_DEVICE void buffer_load_b128_to_lds([[maybe_unused]] std::uint32_t address,
                                         [[maybe_unused]] const void* base,
                                         [[maybe_unused]] std::uint32_t bytes,
                                         [[maybe_unused]] std::uint32_t offset) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::buffer_load_b128_to_lds(address, buffer_resource(base, bytes).data, offset);
#elif defined(__gfx950__)
  __builtin_amdgcn_raw_ptr_buffer_load_lds(buffer_resource(base, bytes), lds_pointer<void>(address),
                                           16, offset, 0, 0, 0);
#endif
}

// gfx950. The same from the lane's own pointer, with no range check.
KILN_DEVICE void global_load_b128_to_lds([[maybe_unused]] std::uint32_t address,
                                         [[maybe_unused]] const void* source) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::global_load_b128_to_lds(address, source);
#elif defined(__gfx950__)
  __builtin_amdgcn_global_load_lds(global_pointer<void>(source), lds_pointer<void>(address), 16, 0,
                                   0);
#endif
}

// Waits until at most kPending of the wave's global accesses are in flight. They end in order.
template <int kPending>
KILN_DEVICE void s_waitcnt_vmcnt() {
  static_assert(kPending >= 0 && kPending < 64);
  constexpr int kCounts = 0x0f70 | kPending % 16 | kPending / 16 << 14;
#if defined(KILN_BACKEND_EMULATOR)
  emulator::s_waitcnt(kCounts);
#else
  __builtin_amdgcn_s_waitcnt(kCounts);
#endif
}

// A workgroup fence would wait for the copies to LDS. So this waits for LDS reads alone, and
// forbids the compiler to move anything past it.
KILN_DEVICE void s_barrier() {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::sync_block();
#else
  constexpr int kNoLdsAccessPending = 0xc07f;
  sched_barrier<kNothing>();
  asm volatile("" ::: "memory");
  __builtin_amdgcn_s_waitcnt(kNoLdsAccessPending);
  __builtin_amdgcn_s_barrier();
  asm volatile("" ::: "memory");
  sched_barrier<kNothing>();
#endif
}

// The emulator has no notion of time, and so none of priority.
template <int kPriority>
KILN_DEVICE void s_setprio() {
  static_assert(kPriority >= 0 && kPriority <= 3);
#if !defined(KILN_BACKEND_EMULATOR)
  __builtin_amdgcn_s_setprio(kPriority);
#endif
}

}  // namespace kiln::arch::amdgcn

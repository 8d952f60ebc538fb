// sm_80's matrix and copy instructions, one to a function.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/float16.hpp"
#include "kiln/types.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/emulator/instructions.hpp"
#include "kiln/arch/emulator/wave.hpp"
#endif

namespace kiln::arch::ptx {

template <DataType kType>
KILN_DEVICE void mma_m16n8k16(float* d, const Vector& a, const std::uint32_t* b) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::mma_m16n8k16(kType, d, a.data, b);
#else
#define KILN_MMA(type)                                                           \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kType == DataType::kFp16) {
    KILN_MMA("f16");
  } else {
    KILN_MMA("bf16");
  }
#undef KILN_MMA
#endif
}

// Subnormals are kept. Before sm_90, bf16 has only the fused form.
template <class T>
KILN_DEVICE std::uint32_t mul_x2(std::uint32_t a, std::uint32_t b) {
#if defined(KILN_BACKEND_EMULATOR)
  return multiply_pair<T>(a, b);
#else
  std::uint32_t d;
  if constexpr (T::kType == DataType::kFp16) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(d) : "r"(a), "r"(b));
  } else {
#if __CUDA_ARCH__ >= 900
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(d) : "r"(a), "r"(b));
#else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(0x80008000U));
#endif
  }
  return d;
#endif
}

// Four 8×8 matrices. Lanes 8i to 8i + 7 give the addresses of matrix i's rows.
template <bool kTransposed>
KILN_DEVICE Vector ldmatrix_x4(std::uint32_t address) {
  Vector d;
#if defined(KILN_BACKEND_EMULATOR)
  emulator::ldmatrix_x4(d.data, address, kTransposed);
#else
#define KILN_LDMATRIX(modifier)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])                               \
               : "r"(address)                                                                 \
               : "memory")
  if constexpr (kTransposed) {
    KILN_LDMATRIX(".trans");
  } else {
    KILN_LDMATRIX("");
  }
#undef KILN_LDMATRIX
#endif
  return d;
}

// Zeros if it is not valid.
KILN_DEVICE Vector ld_global_v4_if(const void* source, bool valid) {
  Vector d{};
#if defined(KILN_BACKEND_EMULATOR)
  if (valid) d = EmulatedWave<32>::load_global(source);
#else
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0;"
      "@p ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "l"(source), "r"(static_cast<int>(valid)));
#endif
  return d;
}

KILN_DEVICE void cp_async_16(std::uint32_t address, const void* source, int source_bytes) {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::cp_async_16(address, source, source_bytes);
#else
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
               "r"(source_bytes)
               : "memory");
#endif
}

KILN_DEVICE void cp_async_commit_group() {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::cp_async_commit_group();
#else
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int kPending>
KILN_DEVICE void cp_async_wait_group() {
#if defined(KILN_BACKEND_EMULATOR)
  emulator::cp_async_wait_group(kPending);
#else
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace kiln::arch::ptx

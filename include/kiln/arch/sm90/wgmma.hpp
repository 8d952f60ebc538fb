// wgmma.mma_async: four warps multiply 64×k by k×N, and go on while the product is made. The k
// elements are 32 bytes: of fp16, bf16, or OCP's two 8-bit types.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/emulator/instructions.hpp"
#endif

namespace kiln::arch::ptx {

// Names an operand in shared memory.
struct MatrixDescriptor {
  std::uint32_t low;
  std::uint32_t high;

  // With the 128-byte swizzle, so that eight rows are 1024 bytes. Only a transposed operand, whose
  // n runs along the rows, needs the distance between its 64-column panels.
  KILN_DEVICE static MatrixDescriptor at(std::uint32_t address, std::uint32_t panel_bytes) {
    return {(address & 0x3ffffU) >> 4 | panel_bytes >> 4 << 16, 1024U >> 4 | 1U << 30};
  }
  // With no swizzle: all rows' first vectors, and `column_bytes` on from those their second ones.
  KILN_DEVICE static MatrixDescriptor by_vectors(std::uint32_t address,
                                                 std::uint32_t column_bytes) {
    return {at(address, column_bytes).low, 8 * sizeof(Vector) >> 4};
  }
  // The same for a transposed operand, whose two distances change places.
  KILN_DEVICE static MatrixDescriptor by_vectors_transposed(std::uint32_t address,
                                                            std::uint32_t column_bytes) {
    return {at(address, 8 * sizeof(Vector)).low, column_bytes >> 4};
  }
  KILN_DEVICE MatrixDescriptor operator+(std::uint32_t bytes) const {
    return {low + (bytes >> 4), high};
  }
  // As adding count · bytes, in one instruction if `bytes` is a constant.
  KILN_DEVICE MatrixDescriptor after(std::uint32_t count, std::uint32_t bytes) const {
    return {low + count * (bytes >> 4), high};
  }
  KILN_DEVICE std::uint64_t bits() const { return std::uint64_t{high} << 32 | low; }
};

#if defined(KILN_BACKEND_EMULATOR)

template <int kN>
struct Wgmma {
  template <DataType kType, bool kTransposedB>
  static void issue(float* d, MatrixDescriptor a, MatrixDescriptor b, bool accumulate) {
    emulator::wgmma({kType, kN, d, nullptr, a.bits(), b.bits(), kTransposedB, accumulate});
  }
  template <DataType kType, bool kTransposedB>
  static void issue(float* d, const Vector& a, MatrixDescriptor b, bool accumulate) {
    emulator::wgmma({kType, kN, d, a.data, 0, b.bits(), kTransposedB, accumulate});
  }
};

#else

// asm has no way to loop over operands, so the preprocessor spells out the N / 2 results of each
// N, and the table at the end gives the numbers of the operands that follow them.
template <int kN>
struct Wgmma;

// clang-format off
#define KILN_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define KILN_NAMES_8 "%0, %1, %2, %3"
#define KILN_NAMES_16 KILN_NAMES_8 ", %4, %5, %6, %7"
#define KILN_NAMES_24 KILN_NAMES_16 ", %8, %9, %10, %11"
#define KILN_NAMES_32 KILN_NAMES_24 ", %12, %13, %14, %15"
#define KILN_NAMES_40 KILN_NAMES_32 ", %16, %17, %18, %19"
#define KILN_NAMES_48 KILN_NAMES_40 ", %20, %21, %22, %23"
#define KILN_NAMES_56 KILN_NAMES_48 ", %24, %25, %26, %27"
#define KILN_NAMES_64 KILN_NAMES_56 ", %28, %29, %30, %31"
#define KILN_NAMES_72 KILN_NAMES_64 ", %32, %33, %34, %35"
#define KILN_NAMES_80 KILN_NAMES_72 ", %36, %37, %38, %39"
#define KILN_NAMES_88 KILN_NAMES_80 ", %40, %41, %42, %43"
#define KILN_NAMES_96 KILN_NAMES_88 ", %44, %45, %46, %47"
#define KILN_NAMES_104 KILN_NAMES_96 ", %48, %49, %50, %51"
#define KILN_NAMES_112 KILN_NAMES_104 ", %52, %53, %54, %55"
#define KILN_NAMES_120 KILN_NAMES_112 ", %56, %57, %58, %59"
#define KILN_NAMES_128 KILN_NAMES_120 ", %60, %61, %62, %63"
#define KILN_NAMES_136 KILN_NAMES_128 ", %64, %65, %66, %67"
#define KILN_NAMES_144 KILN_NAMES_136 ", %68, %69, %70, %71"
#define KILN_NAMES_152 KILN_NAMES_144 ", %72, %73, %74, %75"
#define KILN_NAMES_160 KILN_NAMES_152 ", %76, %77, %78, %79"
#define KILN_NAMES_168 KILN_NAMES_160 ", %80, %81, %82, %83"
#define KILN_NAMES_176 KILN_NAMES_168 ", %84, %85, %86, %87"
#define KILN_NAMES_184 KILN_NAMES_176 ", %88, %89, %90, %91"
#define KILN_NAMES_192 KILN_NAMES_184 ", %92, %93, %94, %95"
#define KILN_NAMES_200 KILN_NAMES_192 ", %96, %97, %98, %99"
#define KILN_NAMES_208 KILN_NAMES_200 ", %100, %101, %102, %103"
#define KILN_NAMES_216 KILN_NAMES_208 ", %104, %105, %106, %107"
#define KILN_NAMES_224 KILN_NAMES_216 ", %108, %109, %110, %111"
#define KILN_NAMES_232 KILN_NAMES_224 ", %112, %113, %114, %115"
#define KILN_NAMES_240 KILN_NAMES_232 ", %116, %117, %118, %119"
#define KILN_NAMES_248 KILN_NAMES_240 ", %120, %121, %122, %123"
#define KILN_NAMES_256 KILN_NAMES_248 ", %124, %125, %126, %127"
#define KILN_RESULTS_8 KILN_FOUR(0)
#define KILN_RESULTS_16 KILN_RESULTS_8, KILN_FOUR(4)
#define KILN_RESULTS_24 KILN_RESULTS_16, KILN_FOUR(8)
#define KILN_RESULTS_32 KILN_RESULTS_24, KILN_FOUR(12)
#define KILN_RESULTS_40 KILN_RESULTS_32, KILN_FOUR(16)
#define KILN_RESULTS_48 KILN_RESULTS_40, KILN_FOUR(20)
#define KILN_RESULTS_56 KILN_RESULTS_48, KILN_FOUR(24)
#define KILN_RESULTS_64 KILN_RESULTS_56, KILN_FOUR(28)
#define KILN_RESULTS_72 KILN_RESULTS_64, KILN_FOUR(32)
#define KILN_RESULTS_80 KILN_RESULTS_72, KILN_FOUR(36)
#define KILN_RESULTS_88 KILN_RESULTS_80, KILN_FOUR(40)
#define KILN_RESULTS_96 KILN_RESULTS_88, KILN_FOUR(44)
#define KILN_RESULTS_104 KILN_RESULTS_96, KILN_FOUR(48)
#define KILN_RESULTS_112 KILN_RESULTS_104, KILN_FOUR(52)
#define KILN_RESULTS_120 KILN_RESULTS_112, KILN_FOUR(56)
#define KILN_RESULTS_128 KILN_RESULTS_120, KILN_FOUR(60)
#define KILN_RESULTS_136 KILN_RESULTS_128, KILN_FOUR(64)
#define KILN_RESULTS_144 KILN_RESULTS_136, KILN_FOUR(68)
#define KILN_RESULTS_152 KILN_RESULTS_144, KILN_FOUR(72)
#define KILN_RESULTS_160 KILN_RESULTS_152, KILN_FOUR(76)
#define KILN_RESULTS_168 KILN_RESULTS_160, KILN_FOUR(80)
#define KILN_RESULTS_176 KILN_RESULTS_168, KILN_FOUR(84)
#define KILN_RESULTS_184 KILN_RESULTS_176, KILN_FOUR(88)
#define KILN_RESULTS_192 KILN_RESULTS_184, KILN_FOUR(92)
#define KILN_RESULTS_200 KILN_RESULTS_192, KILN_FOUR(96)
#define KILN_RESULTS_208 KILN_RESULTS_200, KILN_FOUR(100)
#define KILN_RESULTS_216 KILN_RESULTS_208, KILN_FOUR(104)
#define KILN_RESULTS_224 KILN_RESULTS_216, KILN_FOUR(108)
#define KILN_RESULTS_232 KILN_RESULTS_224, KILN_FOUR(112)
#define KILN_RESULTS_240 KILN_RESULTS_232, KILN_FOUR(116)
#define KILN_RESULTS_248 KILN_RESULTS_240, KILN_FOUR(120)
#define KILN_RESULTS_256 KILN_RESULTS_248, KILN_FOUR(124)

#define KILN_ISSUE_AS(kind, n, flag, tail, ...)                                                 \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #flag ", 0;"                              \
               "wgmma.mma_async.sync.aligned.m64n" #n kind " {" KILN_NAMES_##n "}, " tail "; }" \
               : KILN_RESULTS_##n                                                               \
               : "r"(int{accumulate}), "n"(int{kTransposedB}), "l"(b.bits()), __VA_ARGS__)
// Only 16-bit operands can be transposed.
#define KILN_ISSUE(n, flag, tail, transposes, ...)                                              \
  if constexpr (kType == DataType::kFp16)                                                       \
    KILN_ISSUE_AS("k16.f32.f16.f16", n, flag, tail transposes, __VA_ARGS__);                    \
  else if constexpr (kType == DataType::kBf16)                                                  \
    KILN_ISSUE_AS("k16.f32.bf16.bf16", n, flag, tail transposes, __VA_ARGS__);                  \
  else if constexpr (kType == DataType::kE4m3)                                                  \
    KILN_ISSUE_AS("k32.f32.e4m3.e4m3", n, flag, tail, __VA_ARGS__);                             \
  else                                                                                          \
    KILN_ISSUE_AS("k32.f32.e5m2.e5m2", n, flag, tail, __VA_ARGS__)
#define KILN_WGMMA(n, flag, transposed, b_, a0, a1, a2, a3)                                     \
  template <>                                                                                   \
  struct Wgmma<n> {                                                                             \
    template <DataType kType, bool kTransposedB>                                                \
    KILN_DEVICE static void issue(float* d, MatrixDescriptor a, MatrixDescriptor b,             \
                                  bool accumulate) {                                            \
      KILN_ISSUE(n, flag, "%" #a0 ", %" #b_ ", add, 1, 1", ", 0, %" #transposed,                \
                 "l"(a.bits()));                                                                \
    }                                                                                           \
    template <DataType kType, bool kTransposedB>                                                \
    KILN_DEVICE static void issue(float* d, const Vector& a, MatrixDescriptor b,                \
                                  bool accumulate) {                                            \
      KILN_ISSUE(n, flag, "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b_ ", add, 1, 1",      \
                 ", %" #transposed, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                \
    }                                                                                           \
  };

KILN_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
KILN_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
KILN_WGMMA(24, 12, 13, 14, 15, 16, 17, 18)
KILN_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
KILN_WGMMA(40, 20, 21, 22, 23, 24, 25, 26)
KILN_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
KILN_WGMMA(56, 28, 29, 30, 31, 32, 33, 34)
KILN_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
KILN_WGMMA(72, 36, 37, 38, 39, 40, 41, 42)
KILN_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
KILN_WGMMA(88, 44, 45, 46, 47, 48, 49, 50)
KILN_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
KILN_WGMMA(104, 52, 53, 54, 55, 56, 57, 58)
KILN_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
KILN_WGMMA(120, 60, 61, 62, 63, 64, 65, 66)
KILN_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
KILN_WGMMA(136, 68, 69, 70, 71, 72, 73, 74)
KILN_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
KILN_WGMMA(152, 76, 77, 78, 79, 80, 81, 82)
KILN_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
KILN_WGMMA(168, 84, 85, 86, 87, 88, 89, 90)
KILN_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
KILN_WGMMA(184, 92, 93, 94, 95, 96, 97, 98)
KILN_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
KILN_WGMMA(200, 100, 101, 102, 103, 104, 105, 106)
KILN_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
KILN_WGMMA(216, 108, 109, 110, 111, 112, 113, 114)
KILN_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
KILN_WGMMA(232, 116, 117, 118, 119, 120, 121, 122)
KILN_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
KILN_WGMMA(248, 124, 125, 126, 127, 128, 129, 130)
KILN_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

#endif

}  // namespace kiln::arch::ptx

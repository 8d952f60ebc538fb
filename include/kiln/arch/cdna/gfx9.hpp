// CDNA 1 to 3 (gfx908, gfx90a and gfx942): 64 KB of LDS in 32 banks, MFMA eight deep or less, and
// no transposing read.
#pragma once

#include "kiln/arch/cdna/cdna.hpp"

namespace kiln::arch {

struct Gfx9 : Cdna {
#if defined(KILN_BACKEND_EMULATOR) || defined(__gfx908__) || defined(__gfx90a__) || \
    defined(__gfx942__)
  static constexpr bool kCompiling = true;
#else
  static constexpr bool kCompiling = false;
#endif
  static constexpr int kMaxSharedBytes = 64 * 1024;
  static constexpr bool kTransposingLoads = false;

  template <class T>
  KILN_DEVICE static void mma(float* d, const Fragment& a, const Fragment& b) {
    if (T::kType == DataType::kBf16 && amdgcn::chip() == Target::kGfx908) {
      KILN_UNROLL
      for (int word = 0; word < 4; ++word) amdgcn::mfma_32x32x4_bf16(d, b[word], a[word]);
    } else {
      amdgcn::mfma_32x32x8<T::kType>(d, {b[0], b[1]}, {a[0], a[1]});
      amdgcn::mfma_32x32x8<T::kType>(d, {b[2], b[3]}, {a[2], a[3]});
    }
  }

  template <class T>
  static constexpr int kStripeDepth = kIsOcp<T> ? 0 : 1;
  // The other chips cannot run a kernel that multiplies 8-bit operands.
  KILN_DEVICE static bool has_8_bit_products() { return amdgcn::chip() == Target::kGfx942; }

  template <class T>
  KILN_DEVICE static void stripe_mma(float* d, const Vector* a, const Vector* b) {
    KILN_UNROLL
    for (int word = 0; word < 4; word += 2) {
      const Words<2> left{(*b)[word], (*b)[word + 1]};
      const Words<2> right{(*a)[word], (*a)[word + 1]};
      if constexpr (sizeof(T) == 1) {
        amdgcn::mfma_16x16x32_b8<T::kType>(d, left, right);
      } else if (T::kType == DataType::kBf16 && amdgcn::chip() == Target::kGfx908) {
        amdgcn::mfma_16x16x8_bf16(d, left[0], right[0]);
        amdgcn::mfma_16x16x8_bf16(d, left[1], right[1]);
      } else {
        amdgcn::mfma_16x16x16<T::kType>(d, left, right);
      }
    }
  }

  // A 128-bit read serves eight lanes at a time, whose rows differ modulo 8.
  template <int kPitchBytes>
  KILN_DEVICE static int swizzle(int row) {
    return kPitchBytes == 128 ? row % 8 : row / 2 % 4;
  }

  // From an InterleavedTile, where four adjacent k of one n lie together.
  template <class Tile>
  KILN_DEVICE static Fragment load_b_transposed(const Tile& tile, int k, int n) {
    const auto low = load_shared<2>(tile.address(lane() / 32 * 4, lane() % 32, k, n));
    const auto high = load_shared<2>(tile.address(lane() / 32 * 4, lane() % 32, k + 8, n));
    return {low[0], low[1], high[0], high[1]};
  }
};

}  // namespace kiln::arch

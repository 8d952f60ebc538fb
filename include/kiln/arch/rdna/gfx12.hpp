// RDNA 4 (gfx1200 and gfx1201): 64 KB of LDS that is filled through registers, WMMA sixteen deep,
// and no transposing read.
#pragma once

#include "kiln/arch/rdna/rdna.hpp"

namespace kiln::arch {

struct Gfx12 : Rdna {
#if defined(KILN_BACKEND_EMULATOR) || defined(__gfx1200__) || defined(__gfx1201__)
  static constexpr bool kCompiling = true;
#else
  static constexpr bool kCompiling = false;
#endif
  static constexpr int kMaxSharedBytes = 64 * 1024;
  static constexpr bool kAsyncCopies = false;
  static constexpr int kReadsAhead = 2;  // Heads of 256 leave no registers for a third.
  static constexpr bool kTransposingLoads = false;

  // The instruction counts k in runs of four, but any order that both operands share will do.
  using Fragment = Vector;
  static constexpr int kMmaK = 16;

  template <class T>
  KILN_DEVICE static void mma(float* d, const Fragment& a, const Fragment& b) {
    amdgcn::wmma_16x16x16<T::kType>(d, b, a);
  }

  template <class T>
  static constexpr int kStripeDepth = sizeof(T) == 2 || kIsOcp<T> ? 1 : 0;

  template <class T>
  KILN_DEVICE static void stripe_mma(float* d, const Vector* a, const Vector* b) {
    if constexpr (sizeof(T) == 2) {
      mma<T>(d, *a, *b);
    } else {
      amdgcn::wmma_16x16x16_b8<T::kType>(d, {(*b)[0], (*b)[1]}, {(*a)[0], (*a)[1]});
      amdgcn::wmma_16x16x16_b8<T::kType>(d, {(*b)[2], (*b)[3]}, {(*a)[2], (*a)[3]});
    }
  }

  template <class Tile>
  KILN_DEVICE static Fragment load_a(const Tile& tile, int m, int k) {
    return load_square(tile, m, k);
  }
  template <class Tile>
  KILN_DEVICE static Fragment load_b(const Tile& tile, int n, int k) {
    return load_a(tile, n, k);
  }

  // From an InterleavedTile, where four adjacent k of one n lie together.
  template <class Tile>
  KILN_DEVICE static Fragment load_b_transposed(const Tile& tile, int k, int n) {
    const auto low = load_shared<2>(tile.address(lane() / 16 * 8, lane() % 16, k, n));
    const auto high = load_shared<2>(tile.address(lane() / 16 * 8, lane() % 16, k + 4, n));
    return {low[0], low[1], high[0], high[1]};
  }
};

}  // namespace kiln::arch

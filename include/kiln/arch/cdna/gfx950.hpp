// CDNA 4: 160 KB of LDS in 64 banks, MFMA sixteen deep, transposing LDS reads, and
// 128-bit loads straight to LDS.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/mx_conversions.hpp"
#include "kiln/arch/cdna/cdna.hpp"

namespace kiln::arch {

struct Gfx950 : Cdna {
#if defined(KILN_BACKEND_EMULATOR) || defined(__gfx950__)
  static constexpr bool kCompiling = true;
#else
  static constexpr bool kCompiling = false;
#endif
  static constexpr int kMaxSharedBytes = 160 * 1024;
  static constexpr bool kTransposingLoads = true;

  template <class T>
  KILN_DEVICE static void mma(float* d, const Fragment& a, const Fragment& b) {
    amdgcn::mfma_32x32x16<T::kType>(d, b, a);
  }

  template <class T>
  static constexpr int kStripeDepth = sizeof(T) == 2 ? 1 : (kIsOcp<T> ? 2 : 0);

  template <class T>
  KILN_DEVICE static void stripe_mma(float* d, const Vector* a, const Vector* b) {
    if constexpr (sizeof(T) == 2) {
      amdgcn::mfma_16x16x32<T::kType>(d, *b, *a);
    } else {
      amdgcn::mfma_16x16x128<T::kType>(d, amdgcn::joined<2>(b), amdgcn::joined<2>(a));
    }
  }

  // The same for MX. Each lane of a row brings the scale of one of its four blocks.
  template <DataType kType>
  using ScaledOperand = amdgcn::ScaledOperand<kType, kWaveSize>;
  KILN_DEVICE static std::uint32_t own_scales(std::uint32_t of_row) {
    return of_row >> StripeLanes::member(lane()) * 8;
  }
  template <DataType kA, DataType kB>
  KILN_DEVICE static void scaled_mma(float* d, const ScaledOperand<kA>& a,
                                     const ScaledOperand<kB>& b) {
    amdgcn::mfma_scale_16x16x128(d, b, a);
  }
  // After each unswizzled row, so that 128-bit reads of such an operand meet different banks. One
  // serves eight rows' lanes, and the next lanes of the other eight.
  static constexpr int kRowPaddingBytes = 32;

  // The pairs of an MX block in the plain order, times its scale.
  template <class T, DataType kFormat, int kBits>
  KILN_DEVICE static Words<16> widen_mx(const Words<kBits>& block, float scale) {
    return amdgcn::cvt_scalef32<T, kFormat>(block, scale);
  }

  // A 128-bit read serves sixteen lanes at a time, whose rows differ modulo 16. A transposing read
  // takes 64 bytes from each of four adjacent rows, so every second pair of rows swaps its halves.
  template <int kPitchBytes>
  KILN_DEVICE static int swizzle(int row) {
    return row / 4 % 4 + (kPitchBytes == 128 ? row / 2 % 2 * 4 : 0);
  }

  // From a tile stored [k][n].
  template <class Tile>
  KILN_DEVICE static Fragment load_b_transposed(const Tile& tile, int k, int n) {
    const int row = lane() / 32 * 4 + lane() % 16 / 4;
    const int column = lane() / 16 % 2 * 16 + lane() % 4 * 4;
    const auto low = amdgcn::ds_read_b64_tr_b16(tile.address(row, column, k, n));
    const auto high = amdgcn::ds_read_b64_tr_b16(tile.address(row + 8, column, k, n));
    return {low[0], low[1], high[0], high[1]};
  }

  // As load_guarded(), but lane l's vector goes to the wave's `address` + 16 l in shared memory.
  template <bool kBuffer = CK_TILE_USE_AMD_BUFFER_LOAD != 0>
  KILN_DEVICE static void copy_direct(std::uint32_t address, const void* base, std::uint32_t bytes,
                                      std::uint32_t offset) {
    if constexpr (kBuffer) {
      amdgcn::buffer_load_b128_to_lds(address, base, bytes, offset);
    } else {
      copy_direct(address, static_cast<const char*>(base) + offset, offset < bytes);
    }
  }
  // The same from the lane's own pointer; zeros if it is not valid.
  KILN_DEVICE static void copy_direct(std::uint32_t address, const void* source, bool valid) {
    amdgcn::global_load_b128_to_lds(address, source_or_zeros(source, valid));
  }
  // Until all but the wave's latest kPending copies are in.
  template <int kPending>
  KILN_DEVICE static void wait_direct_copies() {
    amdgcn::s_waitcnt_vmcnt<kPending>();
  }

  // Until all of them are in, which were followed by at least so many loads in load_guarded().
  // Loads that check their own range may be skipped, and so cannot be counted on.
  template <int kLaterLoads>
  KILN_DEVICE static void wait_direct_copies_before() {
    wait_direct_copies<CK_TILE_USE_AMD_BUFFER_LOAD != 0 ? kLaterLoads : 0>();
  }

  // A block barrier that leaves direct copies in flight, and that no instruction is moved across.
  KILN_DEVICE static void swap_roles() { amdgcn::s_barrier(); }
  // Of the waves on an execution unit, the one with the highest priority issues first.
  template <int kPriority>
  KILN_DEVICE static void set_priority() {
    amdgcn::s_setprio<kPriority>();
  }
};

}  // namespace kiln::arch

// gfx1250: 320 KB of LDS that is filled in the background, WMMA 32 deep, and transposing reads.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/mx_conversions.hpp"
#include "kiln/arch/rdna/rdna.hpp"
#include "kiln/arch/rdna/tensor_descriptor.hpp"

namespace kiln::arch {

struct Gfx1250 : Rdna {
#if defined(KILN_BACKEND_EMULATOR) || defined(__gfx1250__)
  static constexpr bool kCompiling = true;
#else
  static constexpr bool kCompiling = false;
#endif
  static constexpr int kMaxSharedBytes = 320 * 1024;
  static constexpr bool kAsyncCopies = true;
  static constexpr bool kTransposingLoads = true;

  using Fragment = Words<8>;  // Two squares, sixteen k apart.
  static constexpr int kMmaK = 32;

  template <class T>
  KILN_DEVICE static void mma(float* d, const Fragment& a, const Fragment& b) {
    amdgcn::wmma_16x16x32<T::kType>(d, b, a);
  }

  template <class T>
  static constexpr int kStripeDepth = sizeof(T) == 2 ? 2 : (kIsOcp<T> ? 4 : 0);

  template <class T>
  KILN_DEVICE static void stripe_mma(float* d, const Vector* a, const Vector* b) {
    if constexpr (sizeof(T) == 2) {
      mma<T>(d, amdgcn::joined<2>(a), amdgcn::joined<2>(b));
    } else {
      amdgcn::wmma_16x16x128<T::kType>(d, amdgcn::joined<4>(b), amdgcn::joined<4>(a));
    }
  }

  // The same for MX. One lane of a row brings all of its four scales.
  template <DataType kType>
  using ScaledOperand = amdgcn::ScaledOperand<kType, kWaveSize>;
  KILN_DEVICE static std::uint32_t own_scales(std::uint32_t of_row) { return of_row; }
  template <DataType kA, DataType kB>
  KILN_DEVICE static void scaled_mma(float* d, const ScaledOperand<kA>& a,
                                     const ScaledOperand<kB>& b) {
    amdgcn::wmma_scale_16x16x128(d, b, a);
  }
  // After each unswizzled row, so that 128-bit reads of such an operand meet different banks.
  static constexpr int kRowPaddingBytes = 16;

  template <class Tile>
  KILN_DEVICE static Fragment load_a(const Tile& tile, int m, int k) {
    return join(load_square(tile, m, k), load_square(tile, m, k + 16));
  }
  template <class Tile>
  KILN_DEVICE static Fragment load_b(const Tile& tile, int n, int k) {
    return load_a(tile, n, k);
  }

  // The pairs of an MX block in the plain order.
  template <class T, DataType kFormat, int kBits>
  KILN_DEVICE static Words<16> widen_mx(const Words<kBits>& block) {
    return amdgcn::cvt_scale_by_one<T, kFormat>(block);
  }
  // The halves of two words, as T. Unlike on other AMD chips, that may be bf16.
  template <class T>
  KILN_DEVICE static std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
    return amdgcn::v_pk_mul<T>(a, b);
  }

  // From a tile stored [k][n].
  template <class Tile>
  KILN_DEVICE static Fragment load_b_transposed(const Tile& tile, int k, int n) {
    const int row = lane() / 16 * 8 + lane() % 8;
    const int column = lane() / 8 % 2 * 8;
    const Vector low = amdgcn::ds_load_tr16_b128(tile.address(row, column, k, n));
    return join(low, amdgcn::ds_load_tr16_b128(tile.address(row, column, k + 16, n)));
  }

  // One vector to shared memory; zeros if it is not valid.
  KILN_DEVICE static void copy_async(std::uint32_t address, const void* source, bool valid) {
    amdgcn::global_load_async_to_lds_b128(address, source_or_zeros(source, valid));
  }
  KILN_DEVICE static void commit_copies() {}  // The chip counts instructions, not groups.
  KILN_DEVICE static void wait_copies() { amdgcn::s_wait_asynccnt<0>(); }
  template <int kPending>
    requires(kPending == 0)
  KILN_DEVICE static void wait_earlier_copies() {
    wait_copies();
  }

  // As gfx950's. Loads to registers have a count of their own.
  KILN_DEVICE static void copy_direct(std::uint32_t address, const void* base, std::uint32_t bytes,
                                      std::uint32_t offset) {
    copy_async(address + lane() * sizeof(Vector), static_cast<const char*>(base) + offset,
               offset < bytes);
  }
  template <int kLaterLoads>
  KILN_DEVICE static void wait_direct_copies_before() {
    wait_copies();
  }

  // Once for the wave: kRows rows of kRowBytes to shared memory, kPitchBytes apart. What the source
  // lacks of them becomes zeros.
  template <int kRows, int kRowBytes, int kPitchBytes>
  KILN_DEVICE static void copy_tensor(std::uint32_t address, const amdgcn::TensorRows& source) {
    const auto descriptor =
        amdgcn::TensorDescriptor::of<kRows, kRowBytes, kPitchBytes>(address, source);
    amdgcn::tensor_load_to_lds(descriptor.group0, descriptor.group1);
  }
  KILN_DEVICE static void wait_tensor_copies() { amdgcn::s_wait_tensorcnt<0>(); }

 private:
  KILN_DEVICE static Fragment join(const Vector& low, const Vector& high) {
    return {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
  }
};

}  // namespace kiln::arch

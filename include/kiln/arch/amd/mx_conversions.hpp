// The instructions of gfx950 and gfx1250 that widen MX elements to a 16-bit type T. Each function
// takes a block in the plain order, and gives its sixteen pairs.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/wave.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/numeric/mx_block.hpp"

namespace kiln::arch::amdgcn {

// gfx950's v_cvt_scalef32_pk*. The scale is a power of two, or NaN.
template <class T, DataType kFormat, int kBits>
KILN_DEVICE Words<16> cvt_scalef32(const Words<kBits>& words, float scale) {
  Words<16> pairs;
#if defined(KILN_BACKEND_EMULATOR)
  const MxBlock<kBits> block{words};
  const auto value = [&](int i) { return ElementOf<kFormat>{block.code(i)}.to_float() * scale; };
  for (int i = 0; i < 16; ++i) pairs[i] = pack_pair<T>(value(2 * i), value(2 * i + 1));
#else
#define KILN_CONVERT(count, from, ...)                                                     \
  (T::kType == DataType::kFp16                                                             \
       ? bit_cast<Result>(__builtin_amdgcn_cvt_scalef32_##count##_f16_##from(__VA_ARGS__)) \
       : bit_cast<Result>(__builtin_amdgcn_cvt_scalef32_##count##_bf16_##from(__VA_ARGS__)))
  if constexpr (kBits == 6) {
    using Result = Words<16>;
    const Native<std::uint32_t, 6> all{words[0], words[1], words[2], words[3], words[4], words[5]};
    pairs = KILN_CONVERT(pk32, fp6, all, scale);
  } else {
    using Result = std::uint32_t;
    KILN_UNROLL
    for (int i = 0; i < kBits; ++i) {
      if constexpr (kBits == 8) {
        pairs[2 * i] = KILN_CONVERT(pk, fp8, words[i], scale, false);
        pairs[2 * i + 1] = KILN_CONVERT(pk, fp8, words[i], scale, true);
      } else {
        pairs[4 * i] = KILN_CONVERT(pk, fp4, words[i], scale, 0);
        pairs[4 * i + 1] = KILN_CONVERT(pk, fp4, words[i], scale, 1);
        pairs[4 * i + 2] = KILN_CONVERT(pk, fp4, words[i], scale, 2);
        pairs[4 * i + 3] = KILN_CONVERT(pk, fp4, words[i], scale, 3);
      }
    }
  }
#undef KILN_CONVERT
#endif
  return pairs;
}

// gfx1250's v_cvt_scale_pk*. It may take a lane's scale from another lane, so all are one here.
template <class T, DataType kFormat, int kBits>
KILN_DEVICE Words<16> cvt_scale_by_one(const Words<kBits>& words) {
#if defined(KILN_BACKEND_EMULATOR)
  return cvt_scalef32<T, kFormat>(words, 1.F);
#else
  constexpr std::uint32_t kOnes = E8m0::kOne * 0x01010101U;
  constexpr int kPieces = kBits == 6 ? 2 : 4;
  using Piece = Words<16 / kPieces>;
#define KILN_CONVERT(count, from, codes)                                                   \
  (T::kType == DataType::kFp16                                                             \
       ? bit_cast<Piece>(__builtin_amdgcn_cvt_scale_##count##_f16_##from(codes, kOnes, 0)) \
       : bit_cast<Piece>(__builtin_amdgcn_cvt_scale_##count##_bf16_##from(codes, kOnes, 0)))
  Array<Piece, kPieces> pieces;
  KILN_UNROLL
  for (int i = 0; i < kPieces; ++i) {
    if constexpr (kBits == 8) {
      const Native<std::uint32_t, 2> codes{words[2 * i], words[2 * i + 1]};
      pieces[i] = KILN_CONVERT(pk8, fp8, codes);
    } else if constexpr (kBits == 6) {
      const Native<std::uint32_t, 3> codes{words[3 * i], words[3 * i + 1], words[3 * i + 2]};
      pieces[i] = KILN_CONVERT(pk16, fp6, codes);
    } else {
      pieces[i] = KILN_CONVERT(pk8, fp4, words[i]);
    }
  }
#undef KILN_CONVERT
  return bit_cast<Words<16>>(pieces);
#endif
}

}  // namespace kiln::arch::amdgcn

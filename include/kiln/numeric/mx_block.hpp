// The two orders of the bits of an MX block. A block of b-bit codes is b words.
//
// The plain order is a little-endian stream of the codes.
//
// The paired order (WeightLayout::kStripes16Paired) cuts a block into four quarters of four pairs.
// Pair p of quarter q is the elements 8p + 2q and 8p + 2q + 1, which is what lane q of the four
// that share a row brings to NVIDIA's 16-bit matrix instructions.
//
//   FP4  Word q is quarter q. Nine instructions make four pairs of bf16 of it: see e2m1_pair().
//   FP6  Words 0 to 3 hold each code's four high bits as FP4's do. Then each quarter has two bytes,
//        for its even and its odd elements, with pair p's two low bits at bit 2p.
//   FP8  Word q has the pairs 0 and 1 of quarter q, and word 4 + q its pairs 2 and 3.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/packed_weight.hpp"

namespace kiln {

// With its sign at bit 15 and its exponent's lowest bit at bit 7, an FP4 or FP6 code is the bf16 of
// its value over 2^kTinyPairGain. That holds for subnormals too.
inline constexpr int kTinyPairGain = 126;

// Two such bf16 from a quarter of FP4, the even element in the low half.
KILN_HOST_DEVICE constexpr std::uint32_t e2m1_pair(std::uint32_t quarter, int pair) {
  constexpr std::uint32_t kPlaces = 0x81c081c0U;
  if (pair == 0) return quarter & kPlaces;
  if (pair == 1) return quarter << 6 & kPlaces;
  if (pair == 2) return (quarter >> 6 | quarter << 26) & kPlaces;
  return (quarter << 4 & 0x81808180U) | (quarter >> 4 & 0x00400040U);
}

// The same for FP6. `low_bits` has the quarter's two bytes as its bytes 0 and 2.
KILN_HOST_DEVICE constexpr std::uint32_t e2m3_pair(std::uint32_t quarter, std::uint32_t low_bits,
                                                   int pair) {
  const std::uint32_t moved = pair < 2 ? low_bits << (4 - 2 * pair) : low_bits >> (2 * pair - 4);
  return e2m1_pair(quarter, pair) | (moved & 0x00300030U);
}

// The block's bit that holds a bit of an element's code, in the paired order.
KILN_HOST_DEVICE constexpr int paired_bit(int code_bits, int element, int bit) {
  const int pair = element / 8;
  const int quarter = element / 2 % 4;
  const int odd = element % 2;
  if (code_bits == 8) return (pair / 2 * 4 + quarter) * 32 + pair % 2 * 16 + odd * 8 + bit;
  const int low_bits = code_bits - 4;
  if (bit < low_bits) return 128 + quarter * 16 + odd * 8 + pair * 2 + bit;
  const int high_bit = bit - low_bits;
  const int place = odd * 16 + (high_bit == 3 ? 15 : 6 + high_bit);  // In e2m1_pair()'s result.
  if (pair == 3) return quarter * 32 + place + (high_bit == 0 ? 4 : -4);
  return quarter * 32 + (place + (pair == 0 ? 0 : (pair == 1 ? -6 : 6))) % 32;
}

template <int kCodeBits>
struct MxBlock {
  Words<kCodeBits> words;

  // These two are for the plain order. An element is set once, in a block that began as zeros.
  KILN_HOST_DEVICE constexpr std::uint8_t code(int element) const {
    const int first = element * kCodeBits;
    std::uint32_t bits = words[first / 32] >> first % 32;
    if (first % 32 + kCodeBits > 32) bits |= words[first / 32 + 1] << (32 - first % 32);
    return static_cast<std::uint8_t>(bits & ((1U << kCodeBits) - 1));
  }
  KILN_HOST_DEVICE constexpr void set_code(int element, std::uint32_t bits) {
    const int first = element * kCodeBits;
    words[first / 32] |= bits << first % 32;
    if (first % 32 + kCodeBits > 32) words[first / 32 + 1] |= bits >> (32 - first % 32);
  }

  // From the other order, bit by bit: for packing, and not for a product's loop.
  KILN_HOST_DEVICE constexpr MxBlock to_paired() const { return reordered<true>(); }
  KILN_HOST_DEVICE constexpr MxBlock to_plain() const { return reordered<false>(); }

 private:
  template <bool kToPaired>
  KILN_HOST_DEVICE constexpr MxBlock reordered() const {
    MxBlock block{};
    KILN_UNROLL
    for (int plain = 0; plain < kMxBlock * kCodeBits; ++plain) {
      const int paired = paired_bit(kCodeBits, plain / kCodeBits, plain % kCodeBits);
      const int from = kToPaired ? plain : paired;
      const int to = kToPaired ? paired : plain;
      block.words[to / 32] |= (words[from / 32] >> from % 32 & 1U) << to % 32;
    }
    return block;
  }
};

}  // namespace kiln

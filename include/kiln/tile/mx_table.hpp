// FP4 by looking up, for targets that have Arch::pick_bytes() and are slow at 16-bit arithmetic.
// A block has eight magnitudes, so their high bytes fill two words, and so do their low bytes.
#pragma once

#include <cstdint>

#include "kiln/numeric/elements.hpp"
#include "kiln/numeric/mx_block.hpp"

namespace kiln {

template <class Arch, class T>
class E2m1Table {
 public:
  KILN_DEVICE explicit E2m1Table(float scale) {
    const auto pair = [&](float low, float high) {
      if constexpr (T::kType == DataType::kFp16) {
        return Arch::template pack<T>(low * scale, high * scale);
      } else {
        return Arch::high_halves(bit_cast<std::uint32_t>(low * scale),
                                 bit_cast<std::uint32_t>(high * scale));
      }
    };
    const Vector pairs{pair(0, 0.5F), pair(1, 1.5F), pair(2, 3), pair(4, 6)};
    KILN_UNROLL
    for (int i = 0; i < 2; ++i) {
      low_[i] = Arch::pick_bytes(pairs[2 * i], pairs[2 * i + 1], 0x06040200);
      high_[i] = Arch::pick_bytes(pairs[2 * i], pairs[2 * i + 1], 0x07050301);
    }
  }

  // The four pairs of a word in the plain order, or of a quarter in the paired one.
  template <bool kPaired>
  KILN_DEVICE Vector pairs_of(std::uint32_t word) const {
    Vector pairs;
    KILN_UNROLL
    for (int i = 0; i < 4; i += 2) {
      // Bytes 0 and 2 of these are for one pair, and bytes 1 and 3 for the next.
      std::uint32_t magnitudes;
      std::uint32_t signs;
      if constexpr (kPaired) {
        const std::uint32_t first = e2m1_pair(word, i);
        const std::uint32_t next = e2m1_pair(word, i + 1);
        magnitudes = (first >> 6 & 0x00070007U) | (next << 2 & 0x07000700U);
        signs = (first >> 8 & 0x00800080U) | (next & 0x80008000U);
      } else {
        const std::uint32_t codes = Arch::pick_bytes(word, word >> 4, 0x05040100 + i * 0x01010101);
        magnitudes = codes & 0x07070707U;
        signs = codes << 4 & 0x80808080U;
      }
      const std::uint32_t low = Arch::pick_bytes(low_[0], low_[1], magnitudes);
      const std::uint32_t high = Arch::pick_bytes(high_[0], high_[1], magnitudes) | signs;
      pairs[i] = Arch::pick_bytes(low, high, 0x06020400);
      pairs[i + 1] = Arch::pick_bytes(low, high, 0x07030501);
    }
    return pairs;
  }

 private:
  Words<2> low_;
  Words<2> high_;
};

}  // namespace kiln

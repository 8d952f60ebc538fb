// Four adjacent MX blocks of a stripe's 16 rows, on their way from shared memory to the left
// operands of eight 16-bit products. A lane has a quarter of each block for two rows.
#pragma once

#include <cstdint>

#include "kiln/tile/mx_decode.hpp"

namespace kiln {

inline constexpr int kMxQuadBlocks = 4;  // What a word of scales covers.

// The blocks are in the paired order, and lie as [vector][row] among kRows rows.
template <class Arch, class T, DataType kFormat, int kRows>
class MxQuad {
  using Carriers = MxCarriers<Arch, T, kFormat>;
  using Quarter = typename Carriers::Quarter;
  using Factors = MxFactors<Arch, T>;
  static constexpr int kBlockBytes = kRows * kMxBlock * Carriers::kBits / 8;

 public:
  static constexpr int kBytes = kMxQuadBlocks * kBlockBytes;
  static constexpr int kScaleBytes = kMxQuadBlocks * kRows;
  using Operands = Array<Vector, 2 * kMxQuadBlocks>;

  // `scales` has a word for each row.
  KILN_DEVICE void read(std::uint32_t blocks, std::uint32_t scales, unsigned first_row) {
    const auto row_of = [&](int slot) { return first_row + lane() / 4 + 8 * slot; };
    if constexpr (Carriers::kBits == 6) {
      constexpr int kRowBytes = kBlockBytes / kRows;
      const unsigned quarter = lane() % 4;
      KILN_UNROLL
      for (int i = 0; i < 2 * kMxQuadBlocks; ++i) {
        const std::uint32_t block = blocks + i / 2 * kBlockBytes + row_of(i % 2) * kRowBytes;
        const std::uint32_t low_bits = word_at(block + sizeof(Vector) + quarter / 2 * 4);
        quarters_[i] = {word_at(block + quarter * 4), Arch::bytes_to_halves(low_bits, quarter % 2)};
      }
    } else {
      // Each load takes two vectors of each row.
      constexpr int kWords = Carriers::kBits / 4;  // Of a quarter.
      const unsigned own = lane() / 16 * kRows + first_row + lane() % 16;
      KILN_UNROLL
      for (int first = 0; first < kMxQuadBlocks * kWords; first += 2) {
        const Vector words =
            Arch::load_across_quads(blocks + (first * kRows + own) * sizeof(Vector));
        KILN_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int vector = first + i / 2;
          quarters_[vector / kWords * 2 + i % 2][vector % kWords] = words[i];
        }
      }
    }
    KILN_UNROLL
    for (int slot = 0; slot < 2; ++slot) scales_[slot] = word_at(scales + 4 * row_of(slot));
  }

  // One that is above 1, or so small that it needs a second factor.
  KILN_DEVICE bool has_rare_scale() const {
    constexpr std::uint32_t kEachByte = 0x01010101U;
    constexpr int kLeast = Factors::least_single(Carriers::kGain);
    static_assert(Factors::most_single(Carriers::kGain) >= E8m0::kOne);
    constexpr std::uint32_t kLift = (0x80 - kLeast) * kEachByte;
    const std::uint32_t small = kLeast > 0 ? ~((scales_[0] + kLift) & (scales_[1] + kLift)) : 0;
    return ((scales_[0] | scales_[1] | small) & 0x80 * kEachByte) != 0;
  }

  // For any scales.
  KILN_DEVICE Operands decode() {
    // Otherwise the work that both ways share would move up, to where it waits for the read.
    Arch::pin(quarters_[0][0]);
    return operands([](const Quarter& quarter, std::uint32_t scales, int block) {
      return decode_quarter<Arch, T, kFormat>(quarter, scales >> 8 * block & 0xff);
    });
  }

  // For none that is rare.
  KILN_DEVICE Operands decode_quickly() const {
    return operands([](const Quarter& quarter, std::uint32_t scales, int block) {
      const std::uint32_t factor = Arch::twice(single_factors(scales, block / 2), block % 2);
      Vector pairs = Carriers::of_quarter(quarter);
      KILN_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        pairs[pair] = Arch::template multiply_pairs<T>(pairs[pair], factor);
      }
      return pairs;
    });
  }

 private:
  KILN_DEVICE static unsigned lane() { return Arch::lane(); }

  KILN_DEVICE static std::uint32_t word_at(std::uint32_t address) {
    return Arch::template load_shared<1>(address)[0];
  }

  // Of the two scales in one half of the word.
  KILN_DEVICE static std::uint32_t single_factors(std::uint32_t scales, int half) {
    const std::uint32_t of_zero = Factors::single(0, Carriers::kGain);
    const std::uint32_t doubling = (Factors::single(1, Carriers::kGain) - of_zero) & 0xffffU;
    return Arch::bytes_to_halves(scales, half) * doubling + of_zero;
  }

  template <class Decode>
  KILN_DEVICE Operands operands(Decode pairs_of) const {
    Operands all;
    KILN_UNROLL
    for (int i = 0; i < 2 * kMxQuadBlocks; ++i) {
      const int block = i / 2;
      const int slot = i % 2;
      const Vector pairs = pairs_of(quarters_[i], scales_[slot], block);
      KILN_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        all[2 * block + pair / 2][pair % 2 * 2 + slot] = pairs[pair];
      }
    }
    return all;
  }

  Array<Quarter, 2 * kMxQuadBlocks> quarters_;  // [block][slot], a slot being one of the two rows.
  Words<2> scales_;                             // [slot]
};

}  // namespace kiln

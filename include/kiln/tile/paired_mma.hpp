// Matrix products by one wave whose right operand is a plain SharedTile on every target, of 16-bit
// elements or of pairs of 8-bit ones.
//
// A fragment of pairs is widened in registers to two, which changes the order of columns. The left
// operand of a · bᵀ must have a step of the even pairs of channels and then one of the odd pairs.
// The result of a · b has kMmaN even channels and then the odd ones between them.
#pragma once

#include <cstdint>

#include "kiln/tile/mma.hpp"
#include "kiln/tile/widen.hpp"

namespace kiln {

// Four 8-bit elements as two words of fp16, exactly: the first two and the last two, or with
// kByParity the even two and the odd two.
template <class Arch, class T, bool kByParity>
KILN_DEVICE Words<2> widen_pairs(std::uint32_t word) {
  if constexpr (T::kType == DataType::kE5m2 && kByParity) {
    return {word << 8 & 0xff00ff00U, word & 0xff00ff00U};
  } else if constexpr (requires { Arch::template widen_pairs<T, kByParity>(word); }) {
    return Arch::template widen_pairs<T, kByParity>(word);
  } else {
    const Array<float, 4> values = widen_bytes<Arch, T>(word);
    return {Arch::template pack<Fp16>(values[0], values[kByParity ? 2 : 1]),
            Arch::template pack<Fp16>(values[kByParity ? 1 : 2], values[3])};
  }
}

template <class Arch, class T, bool kByParity>
KILN_DEVICE auto widen_fragment(const typename Arch::Fragment& pairs) {
  Array<typename Arch::Fragment, 2> wide;
  KILN_UNROLL
  for (int word = 0; word < static_cast<int>(sizeof(pairs) / sizeof(std::uint32_t)); ++word) {
    const Words<2> both = widen_pairs<Arch, T, kByParity>(pairs[word]);
    wide[0][word] = both[0];
    wide[1][word] = both[1];
  }
  return wide;
}

// Takes a row of bf16, which kRowLanes neighbours share, to fp16 in place. It gets there exactly by
// a power of two, which brings its largest element near fp16's largest.
template <class Arch, int kRowLanes>
class RowToFp16 {
 public:
  template <int kVectors>
  KILN_DEVICE explicit RowToFp16(Array<Vector, kVectors>& vectors) {
    KILN_UNROLL
    for (int i = 0; i < kVectors * 4; ++i) {
      const std::uint32_t word = vectors[i / 4][i % 4];
      largest_ = max_of(largest_, max_of(word & kExponent, word << 16 & kExponent));
    }
    KILN_UNROLL
    for (int step = 1; step < kRowLanes; step *= 2) {
      largest_ = max_of(largest_, Arch::shuffle_xor(largest_, step));
    }
    const auto gain = bit_cast<float>(2 * kOne + kTop - largest_);
    KILN_UNROLL
    for (int i = 0; i < kVectors * 4; ++i) {
      std::uint32_t& word = vectors[i / 4][i % 4];
      word = Arch::template pack<Fp16>(bit_cast<float>(word << 16) * gain,
                                       bit_cast<float>(word & 0xffff0000U) * gain);
    }
  }

  // What the row's products must be multiplied by.
  KILN_DEVICE float factor() const { return bit_cast<float>(largest_ - kTop); }

 private:
  static constexpr std::uint32_t kExponent = 0x7f800000;
  static constexpr std::uint32_t kOne = 127U << 23;
  static constexpr std::uint32_t kTop = 14U << 23;  // The largest element comes to 2¹⁴ or more.

  std::uint32_t largest_ = kTop + (1U << 23);
};

// With no transposing read, a lane picks its elements out of single words. That takes four times
// the reads of an InterleavedTile, which is little where each is used by one wave.
template <class Arch, class Tile>
KILN_DEVICE typename Arch::Fragment load_b_columns(const Tile& tile, int k, int n) {
  if constexpr (Arch::kTransposingLoads) {
    return Arch::load_b_transposed(tile, k, n);
  } else {
    using Lanes = typename Arch::Lanes;
    const int column = Lanes::row(Arch::lane(), 0);
    const std::uint32_t own =
        Tile{0}.address(Lanes::lane_column(Arch::lane()), column / 2 * 2, 0, 0);
    // The swizzle is linear, so only the constant's place within a row takes a register.
    const auto word_of = [&](int element) {
      const std::uint32_t constant = Tile{0}.address(Lanes::element_column(element), 0, k, n);
      const std::uint32_t in_row = constant % Tile::kPitchBytes;
      return Arch::template load_shared<1>(tile.base + (own ^ in_row) + (constant - in_row))[0];
    };
    typename Arch::Fragment fragment;
    KILN_UNROLL
    for (int word = 0; word < 4; ++word) {
      const std::uint32_t low = word_of(2 * word);
      fragment[word] = Arch::pick_halves(low, word_of(2 * word + 1), column % 2 != 0);
    }
    return fragment;
  }
}

// d += a · bᵀ, for as many of b's rows as d has columns. b holds elements of type T.
template <class T, class Arch, int kRows, int kColumns, class A, class B>
KILN_DEVICE void paired_mma_abt(AccumulatorTile<Arch, kRows, kColumns>& d, const A& a, const B& b) {
  if constexpr (sizeof(T) == 2) {
    accumulate_products<T, B::kColumns>(d, a, [&](int k, int n) { return Arch::load_b(b, n, k); });
  } else {
    Array<typename Arch::Fragment, 2> wide[kColumns / Arch::kMmaN];
    accumulate_products<Fp16, 2 * B::kColumns>(d, a, [&](int k, int n) {
      const int parity = k / Arch::kMmaK % 2;
      if (parity == 0)
        wide[n / Arch::kMmaN] = widen_fragment<Arch, T, false>(Arch::load_b(b, n, k / 2));
      return wide[n / Arch::kMmaN][parity];
    });
  }
}

// d += a · b, for kDepth of b's rows and as many of its elements as d has columns.
template <class T, int kDepth, class Arch, int kRows, int kColumns, class A, class B>
KILN_DEVICE void paired_mma_ab(AccumulatorTile<Arch, kRows, kColumns>& d, const A& a, const B& b) {
  if constexpr (sizeof(T) == 2) {
    accumulate_products<T, kDepth>(d, a,
                                   [&](int k, int n) { return load_b_columns<Arch>(b, k, n); });
  } else {
    Array<typename Arch::Fragment, 2> wide;
    accumulate_products<Fp16, kDepth>(d, a, [&](int k, int n) {
      const int parity = n / Arch::kMmaN % 2;
      if (parity == 0) wide = widen_fragment<Arch, T, true>(load_b_columns<Arch>(b, k, n / 2));
      return wide[parity];
    });
  }
}

}  // namespace kiln

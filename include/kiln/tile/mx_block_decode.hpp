// A whole MX block in one lane's registers, from either order of its bits.
#pragma once

#include <cstdint>

#include "kiln/tile/mx_decode.hpp"

namespace kiln {

// Its elements in their own order, as 16-bit numbers.
using DecodedBlock = Array<Vector, kMxBlock / kVectorElements>;

template <class Arch, class T, DataType kFormat>
class MxBlockDecoder {
  using Carriers = MxCarriers<Arch, T, kFormat>;
  static constexpr int kBits = Carriers::kBits;
  using Block = Words<kBits>;

 public:
  // Each element times the scale with these bits. All lanes agree on `paired`.
  KILN_DEVICE static DecodedBlock decode(const Block& block, bool paired, int scale) {
    if constexpr (kBits == 8) {
      return decode_plain(paired ? unpaired_bytes(block) : block, scale);
    } else if constexpr (kConverts || kConvertsAndScales) {
      return paired ? scaled(paired_carriers(block), scale, Carriers::kGain)
                    : decode_plain(block, scale);
    } else {
      return scaled(paired ? paired_carriers(block) : plain_carriers(block), scale,
                    Carriers::kGain);
    }
  }

 private:
  static constexpr bool kConverts = requires { Arch::template widen_mx<T, kFormat>(Block{}); };
  static constexpr bool kConvertsAndScales =
      requires { Arch::template widen_mx<T, kFormat>(Block{}, 1.F); };

  KILN_DEVICE static DecodedBlock decode_plain(const Block& block, int scale) {
    if constexpr (kConvertsAndScales) {
      const float factor = E8m0{static_cast<std::uint8_t>(scale)}.to_float();
      return bit_cast<DecodedBlock>(Arch::template widen_mx<T, kFormat>(block, factor));
    } else if constexpr (kConverts) {
      return scaled(bit_cast<DecodedBlock>(Arch::template widen_mx<T, kFormat>(block)), scale, 0);
    } else {
      return scaled(plain_carriers(block), scale, Carriers::kGain);
    }
  }

  KILN_DEVICE static DecodedBlock scaled(DecodedBlock pairs, int scale, int gain) {
    const MxFactors<Arch, T> factors(scale, gain);
    KILN_UNROLL
    for (int i = 0; i < 16; ++i) pairs[i / 4][i % 4] = factors.times(pairs[i / 4][i % 4]);
    return pairs;
  }

  KILN_DEVICE static std::uint32_t halves(std::uint32_t a, std::uint32_t b, bool high) {
    if constexpr (requires { Arch::pick_halves(a, b, high); }) {
      return Arch::pick_halves(a, b, high);
    } else {
      return high ? a >> 16 | (b & 0xffff0000U) : (a & 0xffffU) | b << 16;
    }
  }

  KILN_DEVICE static Block unpaired_bytes(const Block& block) {
    Block plain;
    KILN_UNROLL
    for (int word = 0; word < kBits; ++word) {
      const int first = word / 4 * 4 + word % 2 * 2;
      plain[word] = halves(block[first], block[first + 1], word / 2 % 2 != 0);
    }
    return plain;
  }

  KILN_DEVICE static DecodedBlock paired_carriers(const Block& block) {
    DecodedBlock pairs;
    KILN_UNROLL
    for (int q = 0; q < 4; ++q) {
      typename Carriers::Quarter quarter{block[q]};
      if constexpr (kBits == 6) {
        const std::uint32_t low_bits = block[4 + q / 2];
        quarter[1] = halves(low_bits, low_bits >> 8, q % 2 != 0);
      }
      const Vector own = Carriers::of_quarter(quarter);
      KILN_UNROLL
      for (int pair = 0; pair < 4; ++pair) pairs[pair][q] = own[pair];
    }
    return pairs;
  }

  KILN_DEVICE static DecodedBlock plain_carriers(const Block& block) {
    DecodedBlock pairs;
    if constexpr (kBits == 8) {
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) pairs[i] = Carriers::of_quarter({block[2 * i], block[2 * i + 1]});
    } else {
      // From the top of a half to the lowest two bits of the carrier's exponent.
      constexpr int kDrop = Carriers::kGain == kTinyPairGain ? 6 : 3;
      constexpr std::uint32_t kMagnitudes = (0x8000U - (0x10000U >> kBits)) * 0x10001U >> kDrop;
      KILN_UNROLL
      for (int i = 0; i < 16; ++i) {
        const std::uint32_t tops = halves(at_top(block, 2 * i), at_top(block, 2 * i + 1), true);
        pairs[i / 4][i % 4] = (tops & 0x80008000U) | (tops >> kDrop & kMagnitudes);
      }
    }
    return pairs;
  }

  // A word whose highest bits are an element's code.
  KILN_DEVICE static std::uint32_t at_top(const Block& block, int element) {
    const int last = (element + 1) * kBits - 1;
    const int here = last % 32 + 1;
    const std::uint32_t word = block[last / 32] << (32 - here);
    return here < kBits ? word | block[last / 32 - 1] >> here : word;
  }
};

// A block of a format that is a constant, or `format` if that is DataType{}. In the second case it
// has room for the widest.
template <DataType kFormat>
struct LoadedBlock {
  static constexpr int kMostBits = kFormat == DataType{} ? 8 : bits_of(kFormat);

  Words<kMostBits> words;
  std::uint32_t scale;

  KILN_DEVICE static int bits([[maybe_unused]] DataType format) {
    if constexpr (kFormat != DataType{}) return kMostBits;
    return format == DataType::kE4m3 ? 8 : (format == DataType::kE2m3 ? 6 : 4);
  }

  template <class Arch, class T>
  KILN_DEVICE DecodedBlock decode([[maybe_unused]] DataType format, bool paired) const {
    const auto as = [&]<class Element>(Element) {
      Words<MxCarriers<Arch, T, Element::kType>::kBits> own;
      __builtin_memcpy(&own, &words, sizeof(own));
      return MxBlockDecoder<Arch, T, Element::kType>::decode(own, paired, static_cast<int>(scale));
    };
    if constexpr (kFormat == DataType{}) {
      return visit_element<E4m3, E2m3, E2m1>(format, as);
    } else {
      return as(ElementOf<kFormat>{});
    }
  }
};

}  // namespace kiln

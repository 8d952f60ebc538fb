// A whole MX block in one lane's registers, from either order of its bits.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/tile/mx_decode.hpp"
#include "kiln/tile/mx_table.hpp"

namespace kiln {

// Its elements in their own order, as 16-bit numbers.
using DecodedBlock = Array<Vector, kMxBlock / kVectorElements>;

template <class Arch, class T, DataType kFormat>
class MxBlockDecoder {
  using Carriers = MxCarriers<Arch, T, kFormat>;
  static constexpr int kBits = Carriers::kBits;

 public:
  using Block = Words<kBits>;

  // Each element times the scale with these bits, in the quickest way that the target has.
  template <bool kPaired>
  KILN_DEVICE static DecodedBlock decode(const Block& block, int scale) {
    [[maybe_unused]] const float factor = E8m0{static_cast<std::uint8_t>(scale)}.to_float();
    if constexpr (kPaired && kBits == 8) {
      return decode<false>(unpaired_bytes(block), scale);
    } else if constexpr (!kPaired && kConvertsAndScales) {
      return bit_cast<DecodedBlock>(Arch::template widen_mx<T, kFormat>(block, factor));
    } else if constexpr (!kPaired && kConverts) {
      return scaled(bit_cast<DecodedBlock>(Arch::template widen_mx<T, kFormat>(block)), scale, 0);
    } else if constexpr (kBits == 4 && requires { Arch::pick_bytes(0, 0, 0); }) {
      return looked_up<kPaired>(block, factor);
    } else if constexpr (kBits == 8 && !MultipliesPairs<Arch, T>) {
      return through_floats(block, factor);
    } else if constexpr (kPaired) {
      return scaled(paired_carriers(block), scale, Carriers::kGain);
    } else {
      return scaled(plain_carriers(block), scale, Carriers::kGain);
    }
  }

 private:
  static constexpr bool kConverts = requires { Arch::template widen_mx<T, kFormat>(Block{}); };
  static constexpr bool kConvertsAndScales =
      requires { Arch::template widen_mx<T, kFormat>(Block{}, 1.F); };

  // From the quarters' pairs to the elements' own order.
  KILN_DEVICE static DecodedBlock transposed(const DecodedBlock& quarters) {
    DecodedBlock pairs;
    KILN_UNROLL
    for (int i = 0; i < 16; ++i) pairs[i / 4][i % 4] = quarters[i % 4][i / 4];
    return pairs;
  }

  template <bool kPaired>
  KILN_DEVICE static DecodedBlock looked_up(const Block& block, float factor) {
    const E2m1Table<Arch, T> table(factor);
    DecodedBlock pairs;
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) pairs[i] = table.template pairs_of<kPaired>(block[i]);
    return kPaired ? transposed(pairs) : pairs;
  }

  KILN_DEVICE static DecodedBlock through_floats(const Block& block, float factor) {
    DecodedBlock pairs;
    KILN_UNROLL
    for (int i = 0; i < 16; ++i) {
      const Array<float, 4> values = widen_bytes<Arch, E4m3>(block[i / 2]);
      pairs[i / 4][i % 4] = halves(bit_cast<std::uint32_t>(values[i % 2 * 2] * factor),
                                   bit_cast<std::uint32_t>(values[i % 2 * 2 + 1] * factor), true);
    }
    return pairs;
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
    DecodedBlock quarters;
    KILN_UNROLL
    for (int q = 0; q < 4; ++q) {
      typename Carriers::Quarter quarter{block[q]};
      if constexpr (kBits == 6) {
        const std::uint32_t low_bits = block[4 + q / 2];
        quarter[1] = halves(low_bits, low_bits >> 8, q % 2 != 0);
      }
      quarters[q] = Carriers::of_quarter(quarter);
    }
    return transposed(quarters);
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
  int scale;

  KILN_DEVICE static int bits([[maybe_unused]] DataType format) {
    if constexpr (kFormat != DataType{}) return kMostBits;
    return format == DataType::kE4m3 ? 8 : (format == DataType::kE2m3 ? 6 : 4);
  }
};

// All lanes agree on the format and the order, and one branch serves all the blocks.
template <class Arch, class T, DataType kFormat, int kCount>
KILN_DEVICE Array<DecodedBlock, kCount> decode_blocks(
    const Array<LoadedBlock<kFormat>, kCount>& blocks, [[maybe_unused]] DataType format,
    bool paired) {
  Array<DecodedBlock, kCount> decoded;
  const auto decode_as = [&]<class Element>(Element) {
    using Decoder = MxBlockDecoder<Arch, T, Element::kType>;
    const auto each = [&]<bool kPaired>(std::bool_constant<kPaired>) {
      KILN_UNROLL
      for (int i = 0; i < kCount; ++i) {
        typename Decoder::Block own;
        __builtin_memcpy(&own, &blocks[i].words, sizeof(own));
        decoded[i] = Decoder::template decode<kPaired>(own, blocks[i].scale);
      }
    };
    paired ? each(std::true_type{}) : each(std::false_type{});
  };
  if constexpr (kFormat == DataType{}) {
    visit_element<E4m3, E2m3, E2m1>(format, decode_as);
  } else {
    decode_as(ElementOf<kFormat>{});
  }
  return decoded;
}

}  // namespace kiln

// MX elements times their scale, as pairs of a 16-bit type T, in registers.
//
// It takes two steps. A few shifts and masks make a pair of *carriers*: 16-bit numbers that are the
// elements exactly, but too small by a power of two, the *gain*. MxFactors then multiplies them by
// the gain and the scale.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/numeric/mx_block.hpp"
#include "kiln/tile/widen_word.hpp"

namespace kiln {

template <class Arch, class T>
concept MultipliesPairs = requires { Arch::template multiply_pairs<T>(0, 0); };

// The carriers of one format.
template <class Arch, class T, DataType kFormat>
class MxCarriers {
  static constexpr bool kAsFp16 = T::kType == DataType::kFp16 || !MultipliesPairs<Arch, T>;
  static constexpr bool kShiftsBytes =
      kAsFp16 && !requires { Arch::template widen_pairs<E4m3, false>(0); };

 public:
  static constexpr int kBits = bits_of(kFormat);
  static constexpr int kGain = kBits == 8 ? (kShiftsBytes ? 8 : 0) : (kAsFp16 ? 14 : kTinyPairGain);

  // A quarter in the paired order. FP6's second word is e2m3_pair()'s `low_bits`.
  using Quarter = Words<kBits == 4 ? 1 : 2>;

  KILN_DEVICE static Vector of_quarter(const Quarter& quarter) {
    if constexpr (kBits == 8) {
      const Words<2> low = of_bytes(quarter[0]);
      const Words<2> high = of_bytes(quarter[1]);
      return {low[0], low[1], high[0], high[1]};
    } else {
      Vector pairs;
      KILN_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        if constexpr (kBits == 4) {
          pairs[pair] = e2m1_pair(quarter[0], pair);
        } else {
          pairs[pair] = e2m3_pair(quarter[0], quarter[1], pair);
        }
        // fp16's exponent starts three bits further up.
        if constexpr (kAsFp16)
          pairs[pair] = (pairs[pair] & 0x80008000U) | (pairs[pair] << 3 & 0x0f800f80U);
      }
      return pairs;
    }
  }

 private:
  KILN_DEVICE static Words<2> of_bytes(std::uint32_t word) {
    if constexpr (kShiftsBytes) {
      const auto even = bit_cast<std::uint32_t>(as_fp16<E4m3>(word << 8));
      const auto odd = bit_cast<std::uint32_t>(as_fp16<E4m3>(word));
      return {(even & 0xffffU) | odd << 16, even >> 16 | (odd & 0xffff0000U)};
    } else {
      return widen_word<Arch, std::conditional_t<kAsFp16, Fp16, Bf16>, kFormat>(word, kFormat);
    }
  }
};

// A block's scale times its carriers' gain may lie outside T's range, so it is two factors. The
// first is the nearest normal number, and for the scales of most weights the second is one.
template <class Arch, class T, bool kInPairs = MultipliesPairs<Arch, T>>
class MxFactors {
  static constexpr int kBias = T::kType == DataType::kFp16 ? 15 : 127;
  static constexpr int kFractionBits = T::kType == DataType::kFp16 ? 10 : 7;

 public:
  // The scales that need no second factor.
  KILN_HOST_DEVICE static constexpr int least_single(int gain) {
    return max_of(E8m0::kOne - gain + 1 - kBias, 0);
  }
  KILN_HOST_DEVICE static constexpr int most_single(int gain) { return E8m0::kOne - gain + kBias; }
  // The factor of one of those, in both halves.
  KILN_DEVICE static std::uint32_t single(int scale, int gain) {
    return (scale + gain - E8m0::kOne + kBias) * (0x10001U << kFractionBits);
  }

  KILN_DEVICE MxFactors(int scale, int gain) {
    const int nearest = clamp_to(scale, least_single(gain), most_single(gain));
    const auto rest = bit_cast<float>((E8m0::kOne + scale - nearest) << 23);
    first_ = single(nearest, gain);
    second_ = scale == E8m0::kNan ? 0x7fff7fffU : Arch::template pack<T>(rest, rest);
  }

  KILN_DEVICE std::uint32_t times(std::uint32_t carriers) const {
    return Arch::template multiply_pairs<T>(Arch::template multiply_pairs<T>(carriers, first_),
                                            second_);
  }

 private:
  std::uint32_t first_;
  std::uint32_t second_;
};

// A target that cannot multiply bf16 restores the elements in fp16, and scales them as floats.
template <class Arch>
class MxFactors<Arch, Bf16, false> {
 public:
  KILN_DEVICE MxFactors(int scale, int gain)
      : gain_(MxFactors<Arch, Fp16>::single(E8m0::kOne, gain)),
        scale_(E8m0{static_cast<std::uint8_t>(scale)}.to_float()) {}

  KILN_DEVICE std::uint32_t times(std::uint32_t carriers) const {
    const auto elements =
        bit_cast<Array<Fp16, 2>>(Arch::template multiply_pairs<Fp16>(carriers, gain_));
    return Arch::high_halves(bit_cast<std::uint32_t>(Arch::to_float(elements[0]) * scale_),
                             bit_cast<std::uint32_t>(Arch::to_float(elements[1]) * scale_));
  }

 private:
  std::uint32_t gain_;
  float scale_;
};

// The four pairs of a quarter in the paired order, times the scale with these bits.
template <class Arch, class T, DataType kFormat>
KILN_DEVICE Vector decode_quarter(const typename MxCarriers<Arch, T, kFormat>::Quarter& quarter,
                                  int scale) {
  using Carriers = MxCarriers<Arch, T, kFormat>;
  const MxFactors<Arch, T> factors(scale, Carriers::kGain);
  Vector pairs = Carriers::of_quarter(quarter);
  KILN_UNROLL
  for (int pair = 0; pair < 4; ++pair) pairs[pair] = factors.times(pairs[pair]);
  return pairs;
}

}  // namespace kiln

// 8-bit elements in registers, as the 16-bit operands of GEMM's products.
#pragma once

#include <cstdint>

#include "kiln/numeric/any_float8.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/quad.hpp"
#include "kiln/tile/widen.hpp"

namespace kiln {

// Four 8-bit elements as two words of T, exactly. A kFrom of DataType{} stands for the type `from`.
template <class Arch, class T, DataType kFrom>
KILN_DEVICE Words<2> widen_word(std::uint32_t word, [[maybe_unused]] DataType from) {
  const auto pack = [](float low, float high) {
    if constexpr (T::kType == DataType::kFp16) {
      return Arch::template pack<Fp16>(low, high);
    } else if constexpr (requires { Arch::high_halves(0, 0); }) {
      return Arch::high_halves(bit_cast<std::uint32_t>(low), bit_cast<std::uint32_t>(high));
    } else {
      return pack_exact(low, high);
    }
  };
  Array<float, 4> values;
  if constexpr (kFrom == DataType{}) {
    const AnyFloat8 format(from);
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = format.to_float(word >> i * 8 & 0xffU);
  } else if constexpr (requires { Arch::template widen_pairs<Float8<kFrom>, false>(word); }) {
    const Words<2> halves = Arch::template widen_pairs<Float8<kFrom>, false>(word);
    if constexpr (T::kType == DataType::kFp16) return halves;
    values = widen_quad<Arch>(bit_cast<QuadOf<Fp16>>(halves));
  } else {
    values = widen_bytes<Arch, Float8<kFrom>>(word);
  }
  return {pack(values[0], values[1]), pack(values[2], values[3])};
}

// The same for one half of a vector.
template <class Arch, class T, DataType kFrom>
KILN_DEVICE Vector widen_half(const Vector& bytes, int half, DataType from) {
  const Words<2> low = widen_word<Arch, T, kFrom>(bytes[2 * half], from);
  const Words<2> high = widen_word<Arch, T, kFrom>(bytes[2 * half + 1], from);
  return {low[0], low[1], high[0], high[1]};
}

}  // namespace kiln

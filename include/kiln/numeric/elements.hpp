// The element type of each DataType. All have kType, bits, from_float() and to_float().
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/numeric/float16.hpp"
#include "kiln/numeric/float8.hpp"
#include "kiln/numeric/mx.hpp"

namespace kiln {

struct Fp32 {
  static constexpr DataType kType = DataType::kFp32;
  std::uint32_t bits;

  KILN_HOST_DEVICE static Fp32 from_float(float value) { return {bit_cast<std::uint32_t>(value)}; }
  KILN_HOST_DEVICE float to_float() const { return bit_cast<float>(bits); }
};

template <DataType kType>
using ElementOf = std::conditional_t<
    bytes_of(kType) == 2, std::conditional_t<kType == DataType::kFp16, Fp16, Bf16>,
    std::conditional_t<kType == DataType::kFp32, Fp32,
                       std::conditional_t<bits_of(kType) == 8, Float8<kType>, TinyFloat<kType>>>>;

// Calls visit(T{}) with whichever of the element types is `type`, and the last if none is.
template <class T, class... Others, class Visit>
KILN_HOST_DEVICE auto visit_element(DataType type, Visit visit) {
  if constexpr (sizeof...(Others) > 0) {
    if (type != T::kType) return visit_element<Others...>(type, visit);
  }
  return visit(T{});
}

}  // namespace kiln

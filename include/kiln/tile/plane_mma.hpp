// Matrix products of operands that lie in planes (widen.hpp).
#pragma once

#include "kiln/tile/mma.hpp"
#include "kiln/tile/widen.hpp"

namespace kiln {

// A result as a left operand that is as precise as T's own: exact for fp32.
template <class T, class Arch, int kRows, int kColumns>
KILN_DEVICE auto to_planes(AccumulatorTile<Arch, kRows, kColumns> source) {
  Array<OperandTile<Arch, OperandOf<T>, kRows, kColumns>, kPlanesOf<T>> planes;
  if constexpr (kPlanesOf<T> == 1) {
    planes[0].convert(source);
  } else {
    KILN_UNROLL
    for (int plane = 0; plane < kPlanesOf<T>; ++plane) {
      planes[plane].convert(source, [&](float low, float high) {
        return pack_exact(split_in_three(low)[plane], split_in_three(high)[plane]);
      });
    }
  }
  return planes;
}

// Calls multiply(sum, left, right) for the pairs of planes that matter: six of fp32's nine.
//
// NVIDIA's matrix instructions cut their sums instead of rounding them, so the errors of a long
// chain would all point one way. Hence a fresh sum, with the small terms first.
template <int kPlanes, class Sum, class Multiply>
KILN_DEVICE Sum sum_over_planes(Multiply multiply) {
  Sum sum;
  sum.clear();
  KILN_UNROLL
  for (int order = kPlanes - 1; order >= 0; --order) {
    KILN_UNROLL
    for (int left = 0; left < kPlanes; ++left) {
      if (left <= order) multiply(sum, left, order - left);
    }
  }
  return sum;
}

}  // namespace kiln

// The rule by which weights and activations get their scales, and become 8-bit values.
#pragma once

#include <cstdint>

#include "kiln/numeric/elements.hpp"

namespace kiln {

KILN_HOST_DEVICE float largest_of_8_bits(DataType type) {
  return visit_element<E4m3, E4m3Fnuz, E5m2>(type,
                                             [](auto zero) { return decltype(zero)::kLargest; });
}

// What a value adds to the search for a scale. Infinity and NaN add nothing.
KILN_HOST_DEVICE float finite_magnitude(float value) {
  const float magnitude = __builtin_fabsf(value);
  return magnitude < kInfinity ? magnitude : 0.F;
}

// It is never zero or subnormal, so it has a reciprocal.
KILN_HOST_DEVICE float scale_for(float largest_magnitude, DataType type) {
  if (largest_magnitude == 0.F) return 1.F;
  return max_of(largest_magnitude / largest_of_8_bits(type), float{kSmallestNormalFloat});
}

}  // namespace kiln

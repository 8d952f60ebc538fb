// The 16-bit formats by their definition, written apart from kiln/numeric.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/types.hpp"

namespace kiln::reference {

struct Format {
  int fraction_bits;
  int min_exponent;  // Of a normal number.
};

Format format_of(DataType type);

// The value of each of the 65,536 codes.
std::span<const float> values_of(DataType type);

// The distance between the type's neighbouring values at this magnitude.
double unit_in_last_place(DataType type, double value);

}  // namespace kiln::reference

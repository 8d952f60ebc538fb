// The floating-point formats by their definitions, written apart from kiln/numeric.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/types.hpp"

namespace kiln::reference {

struct Format {
  int fraction_bits;
  int min_exponent;  // Of a normal number.
  float largest;     // Finite value.
};

Format format_of(DataType type);

// The value of each code of a type of up to 16 bits.
std::span<const float> values_of(DataType type);

// The value of the element at this address. A code of 4 or 6 bits has a byte to itself.
float decode(DataType type, const void* element);

// Writes the nearest value, and on a tie the even code. Past its range a type of 8 bits or fewer
// saturates, and the others give infinity.
void encode(DataType type, float value, void* element);

// The distance between the type's neighbouring values at this magnitude.
double unit_in_last_place(DataType type, double value);

}  // namespace kiln::reference

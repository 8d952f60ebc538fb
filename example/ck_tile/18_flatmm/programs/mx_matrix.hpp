// The elements and the scales of an MX operand on the host.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/packed_weight.hpp"
#include "programs/matrix.hpp"

namespace kiln::example {

// These two fill the matrix, and give its scales: [rows, columns / 32].

// Elements are drawn from all finite codes. Each block draws a scale of its own, with which the
// type's largest value is below `limit`, a power of two, and at least a sixteenth of it.
std::vector<std::uint8_t> fill_mx_randomly(Matrix& matrix, float limit, Random& random);
std::vector<std::uint8_t> fill_mx_evenly(Matrix& matrix, float element, float scale);

// A's scales, shuffled. Their padding is NaN.
std::vector<std::uint8_t> in_tiles(const std::vector<std::uint8_t>& scales, int columns,
                                   MxScaleLayout layout);

}  // namespace kiln::example

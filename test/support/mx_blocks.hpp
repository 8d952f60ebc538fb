// Random blocks of wide values, and the MX codes that they must become.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "kiln/reference/mx.hpp"
#include "support/exact_array.hpp"

namespace kiln::test {

struct ExpectedBlock {
  reference::MxCodes codes{};
  std::uint8_t scale = 0;
};

// Draws a block's values into `source(0)` to `source(31)`, and rounds them.
template <class Source>
ExpectedBlock draw_rounded_block(DataType wide, Source source, DataType type, MxScaleRule rule,
                                 Random& random) {
  const float size = awkward_size(random);
  const bool awkward = random.one_in(3);
  std::array<double, kMxBlock> values{};
  double largest = 0;
  for (int i = 0; i < kMxBlock; ++i) {
    reference::encode(wide, awkward ? awkward_value(random, size) : random.normal() * size,
                      source(i));
    values[i] = reference::decode(wide, source(i));
    largest = std::max(largest, std::isnan(values[i]) ? INFINITY : std::abs(values[i]));
  }
  ExpectedBlock block{.scale = reference::mx_scale_for(type, largest, rule)};
  for (int i = 0; std::isfinite(largest) && i < kMxBlock; ++i) {
    const double scaled = values[i] / reference::mx_scale_value(block.scale);
    reference::encode(type, static_cast<float>(scaled), &block.codes[i]);
  }
  return block;
}

}  // namespace kiln::test

// What a test's input tensors hold.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/types.hpp"
#include "support/fields.hpp"
#include "support/random.hpp"

namespace kiln::test {

enum class Distribution {
  kNormal,
  kConstant,  // 1
  kPositive,  // Uniform from 0.5 to 1.
  kEdge,      // Uniform from 0.97 to 1, with either sign.
  kOutliers,  // Normal, and one value in a hundred is 20 times that.
  kRamp,      // The row's index in its sequence. As K, it moves the scores steadily.
};

inline Names<Distribution> names_of(Distribution /*tag*/) {
  using enum Distribution;
  return {{kNormal, "normal"}, {kConstant, "constant"}, {kPositive, "positive"},
          {kEdge, "edge"},     {kOutliers, "outliers"}, {kRamp, "ramp"}};
}

// A draw times the magnitude, held to the type's finite range.
struct Values {
  Distribution distribution = Distribution::kNormal;
  float magnitude = 1;

  void for_each_field(auto&& visit) {
    visit("values", distribution);
    visit("magnitude", magnitude);
  }
};

std::uint16_t encode(DataType type, float value);

void fill_row(std::span<std::uint16_t> codes, DataType type, const Values& values, int row,
              Random& random);

}  // namespace kiln::test

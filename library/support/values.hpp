// What a test's input tensors hold.
#pragma once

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
  kRamp,      // The row's index in its sequence, or in a bias the key's.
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

float draw_value(const Values& values, DataType type, int index, Random& random);

}  // namespace kiln::test

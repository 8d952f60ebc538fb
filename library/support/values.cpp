#include "support/values.hpp"

#include <algorithm>

#include "kiln/reference/format.hpp"

namespace kiln::test {
namespace {

float draw(Distribution distribution, int index, Random& random) {
  switch (distribution) {
    case Distribution::kNormal: return random.normal();
    case Distribution::kConstant: return 1;
    case Distribution::kPositive: return 1 - random.uniform() / 2;
    case Distribution::kEdge: {
      const float magnitude = 1 - random.uniform() / 32;
      return random.one_in(2) ? magnitude : -magnitude;
    }
    case Distribution::kOutliers: {
      const float value = random.normal();
      return random.one_in(100) ? 20 * value : value;
    }
    case Distribution::kRamp: break;
  }
  return static_cast<float>(index);
}

}  // namespace

float draw_value(const Values& values, DataType type, int index, Random& random) {
  const float largest = reference::format_of(type).largest;
  return std::clamp(values.magnitude * draw(values.distribution, index, random), -largest, largest);
}

}  // namespace kiln::test

#include "support/values.hpp"

#include <algorithm>

#include "kiln/numeric/float16.hpp"

namespace kiln::test {
namespace {

float draw(Distribution distribution, int row, Random& random) {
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
  return static_cast<float>(row);
}

}  // namespace

std::uint16_t encode(DataType type, float value) {
  return type == DataType::kFp16 ? Fp16::from_float(value).bits : Bf16::from_float(value).bits;
}

void fill_row(std::span<std::uint16_t> codes, DataType type, const Values& values, int row,
              Random& random) {
  const float largest = type == DataType::kFp16 ? 0x1.ffcp15F : 0x1.fep127F;
  for (std::uint16_t& code : codes) {
    const float value = values.magnitude * draw(values.distribution, row, random);
    code = encode(type, std::clamp(value, -largest, largest));
  }
}

}  // namespace kiln::test

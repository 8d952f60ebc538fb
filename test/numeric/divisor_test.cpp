#include "kiln/numeric/divisor.hpp"

#include <gtest/gtest.h>

#include <climits>
#include <vector>

namespace kiln {
namespace {

// A wrong multiplier first shows beside a multiple, and most at the largest.
TEST(Divisor, IsExactBesideTheFirstAndTheLastMultiples) {
  std::vector<int> values{(1 << 29) - 1, 1 << 29, (1 << 29) + 1, 1000003, INT_MAX};
  for (int value = 1; value <= 4100; ++value) values.push_back(value);
  for (const int value : values) {
    const int last = INT_MAX / value * value;
    for (const int dividend : {0, value - 1, value, last - 1, last, INT_MAX}) {
      ASSERT_EQ(Divisor(value).quotient(dividend), dividend / value) << dividend << " / " << value;
      ASSERT_EQ(dividend / Divisor(value), static_cast<unsigned>(dividend / value));
    }
  }
}

}  // namespace
}  // namespace kiln

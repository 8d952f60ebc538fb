// A matrix on the host, whose padding is NaN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "harness/values.hpp"
#include "kiln/types.hpp"

namespace kiln::example {

enum class Pattern { kUniform, kRamp, kOnes };

struct Interval {
  float least;
  float most;
};

std::vector<float> draw_floats(std::size_t count, Interval interval, Random& random);

struct Matrix {
  DataType dtype;
  std::int64_t rows;
  int columns;
  int stride;
  std::vector<std::uint8_t> bytes{};

  // Every element starts as NaN, if the type has one.
  static Matrix poisoned(DataType dtype, std::int64_t rows, int columns, int stride);

  // These two are for elements of whole bytes.
  void fill(Pattern pattern, Interval interval, Random& random);
  // The elements that are no longer NaN, but for the columns of these rows.
  std::size_t written_outside(std::span<const std::int64_t> written_rows) const;
};

}  // namespace kiln::example

// Where each element and scale of a packed weight lies, for the host and the device.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/packed_weight.hpp"

namespace kiln {

// Every offset and size counts elements.
struct PackedLayout {
  static constexpr int kInterleavedRows = 256;

  int stripe_rows;
  int vector_elements;  // Adjacent in a row, and in memory.
  bool interleaved;
  std::int64_t rows;  // These two include the padding.
  std::int64_t columns;

  KILN_HOST_DEVICE static constexpr PackedLayout of(WeightLayout layout, int element_bytes,
                                                    std::int64_t n, std::int64_t k) {
    const bool interleaved = layout == WeightLayout::kStripes16Interleaved;
    const int stripe_rows = layout == WeightLayout::kStripes32 ? 32 : 16;
    const int elements = element_bytes > 1 || layout == WeightLayout::kStripes16Narrow ? 8 : 16;
    const std::int64_t last_row = (interleaved ? kInterleavedRows : stripe_rows) - 1;
    const std::int64_t last_column = elements - 1;
    return {stripe_rows, elements, interleaved, (n + last_row) & ~last_row,
            (k + last_column) & ~last_column};
  }

  KILN_HOST_DEVICE static constexpr PackedLayout of(const PackedWeight& weight) {
    const DataType type = weight.format.dtype;
    const bool is_half = type == DataType::kFp16 || type == DataType::kBf16;
    return of(weight.layout, is_half ? 2 : 1, weight.n, weight.k);
  }

  KILN_HOST_DEVICE constexpr std::int64_t group_elements() const { return rows * columns; }

  // From a group's start. It is the sum of a part for the row and a part for the column.
  KILN_HOST_DEVICE constexpr std::int64_t offset(int row, int column) const {
    return row_offset(row) + column_offset(column);
  }

  KILN_HOST_DEVICE constexpr std::int64_t row_offset(int row) const {
    // Of each 256 rows, the lowest two bits of the number become the highest.
    if (interleaved) row = (row & ~(kInterleavedRows - 1)) | (row & 3) << 6 | (row >> 2 & 63);
    const int in_stripe = row & (stripe_rows - 1);
    return (row - in_stripe) * columns + std::int64_t{in_stripe} * vector_elements;
  }

  KILN_HOST_DEVICE constexpr std::int64_t column_offset(int column) const {
    const int in_vector = column & (vector_elements - 1);
    return std::int64_t{column - in_vector} * stripe_rows + in_vector;
  }
};

// A weight's scales: [groups, rows, columns].
struct ScaleLayout {
  bool blocks;
  std::int64_t rows;
  std::int64_t columns;  // 0 if it has none.

  KILN_HOST_DEVICE static constexpr ScaleLayout of(const PackedWeight& weight) {
    if (weight.format.scaling == Scaling::kPerBlock) {
      return {true, ceil_div<std::int64_t>(weight.n, kScaleBlock),
              ceil_div<std::int64_t>(weight.k, kScaleBlock)};
    }
    return {false, weight.n, weight.format.scaling == Scaling::kPerRow ? 1 : 0};
  }

  KILN_HOST_DEVICE constexpr std::int64_t group_scales() const { return rows * columns; }

  // Of the scale that covers an element.
  KILN_HOST_DEVICE constexpr std::int64_t index(int group, int row, int column) const {
    return group * group_scales() +
           (blocks ? row / kScaleBlock * columns + column / kScaleBlock : row);
  }
};

}  // namespace kiln

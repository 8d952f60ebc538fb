// Where each element and scale of a packed weight lies, for the host and the device.
#pragma once

#include <cstdint>

#include "kiln/gemm.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln {

// The bytes of so many elements, which end at a whole byte.
KILN_HOST_DEVICE constexpr std::int64_t bytes_for(std::int64_t elements, int element_bits) {
  return elements * element_bits / 8;
}

// Gates come first, and then their up values. This gives a row's place if stripes of the two take
// turns, as in WeightLayout::kStripes16GateUp. With no `gates`, rows keep their places.
KILN_HOST_DEVICE constexpr int row_among_gates(int row, int gates) {
  if (gates == 0) return row;
  const int column = row < gates ? row : row - gates;
  return (column & ~15) * 2 + (row < gates ? 0 : 16) + (column & 15);
}

KILN_HOST_DEVICE constexpr int alternating_gates(const PackedWeight& weight) {
  return weight.layout == WeightLayout::kStripes16GateUp ? weight.n / 2 : 0;
}

// Every offset and size counts elements. kStripes16Paired has kStripes16's vectors, and
// numeric/mx_block.hpp has the order within them.
struct PackedLayout {
  static constexpr int kInterleavedRows = 256;

  int stripe_rows;
  int vector_elements;  // Adjacent in a row, and in memory.
  bool interleaved;
  std::int64_t rows;  // These two include the padding.
  std::int64_t columns;
  int gates = 0;  // For row_among_gates().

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

  KILN_HOST_DEVICE static constexpr PackedLayout of_mx(const PackedWeight& weight) {
    const int elements = weight.format.dtype == DataType::kE4m3 ? kMxBlock / 2 : kMxBlock;
    return {16,       elements,
            false,    round_up<std::int64_t>(weight.n, 16),
            weight.k, alternating_gates(weight)};
  }

  KILN_HOST_DEVICE static constexpr PackedLayout of(const PackedWeight& weight) {
    if (weight.format.scaling == Scaling::kMx) return of_mx(weight);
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
    row = row_among_gates(row, gates);
    const int in_stripe = row & (stripe_rows - 1);
    return (row - in_stripe) * columns + std::int64_t{in_stripe} * vector_elements;
  }

  KILN_HOST_DEVICE constexpr std::int64_t column_offset(int column) const {
    const int in_vector = column & (vector_elements - 1);
    return std::int64_t{column - in_vector} * stripe_rows + in_vector;
  }
};

// A weight's float scales: [groups, rows, columns].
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

// Where the MX scales of a weight or of activations lie, in bytes. A scale's offset is the sum of a
// part for its row and a part for its block.
//
//   kTiles4: [row / 32][block / 4][row % 32][block % 4]
//   kTiles8: [row / 32][block / 8][block % 4][row % 16][block / 4 % 2][row / 16 % 2]
struct MxScaleOffsets {
  static constexpr int kTileRows = 32;

  MxScaleLayout layout;
  std::int64_t row_stride;    // In tiles, a row's blocks with their padding.
  std::int64_t block_stride;  // For kStrided.
  int gates = 0;              // For row_among_gates().

  KILN_HOST_DEVICE static constexpr MxScaleOffsets of_tiles(MxScaleLayout layout, int k) {
    const int last_block = layout == MxScaleLayout::kTiles8 ? 7 : 3;
    return {layout, (k / kMxBlock + last_block) & ~last_block, 0};
  }

  KILN_HOST_DEVICE static constexpr MxScaleOffsets of(const PackedWeight& weight) {
    MxScaleOffsets offsets = of_tiles(weight.mx_scale_layout, weight.k);
    offsets.gates = alternating_gates(weight);
    return offsets;
  }

  template <class Float>
  KILN_HOST_DEVICE static constexpr MxScaleOffsets of(const ActivationScales<Float>& scales,
                                                      int k) {
    if (scales.mx_layout != MxScaleLayout::kStrided) return of_tiles(scales.mx_layout, k);
    return {MxScaleLayout::kStrided, scales.row_stride, scales.block_stride};
  }

  // Of the tiles of so many rows. With a weight's n, it is the distance between its groups.
  KILN_HOST_DEVICE constexpr std::int64_t tile_bytes(std::int64_t rows) const {
    return round_up<std::int64_t>(rows, kTileRows) * row_stride;
  }

  KILN_HOST_DEVICE constexpr std::int64_t offset(std::int64_t row, int block) const {
    return row_offset(row) + block_offset(block);
  }

  KILN_HOST_DEVICE constexpr std::int64_t row_offset(std::int64_t row) const {
    if (layout == MxScaleLayout::kStrided) return row * row_stride;
    if (gates != 0) row = row_among_gates(static_cast<int>(row), gates);
    const auto in_tile = static_cast<int>(row & (kTileRows - 1));
    return (row - in_tile) * row_stride +
           (layout == MxScaleLayout::kTiles4 ? in_tile * 4 : (in_tile & 15) * 4 + (in_tile >> 4));
  }

  KILN_HOST_DEVICE constexpr std::int64_t block_offset(int block) const {
    if (layout == MxScaleLayout::kStrided) return block * block_stride;
    if (layout == MxScaleLayout::kTiles4) return (block & ~3) * kTileRows + (block & 3);
    return (block & ~7) * kTileRows + (block & 3) * 64 + (block >> 2 & 1) * 2;
  }
};

}  // namespace kiln

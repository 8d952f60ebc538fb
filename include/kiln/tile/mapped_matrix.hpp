// A matrix as Hopper's copy engine reaches it.
#pragma once

#include <cstdint>

#include "kiln/arch/tensor_map.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln {

// One map serves every matrix of a tensor that has its columns and row stride, wherever the matrix
// starts and however many rows it has. That needs a trick, as the engine gives zeros only past a
// fixed extent, and the rows after a matrix may hold anything.
//
// The map's dimensions are [high, low, row, column]. A matrix is addressed as the last rows of
// kRowExtent, and `high` and `low` spell the 64-bit offset at which the first of those would lie.
// That offset is mostly negative: the engine's addresses wrap at 2⁶⁴.
struct MappedMatrix {
  static constexpr int kRowExtent = 1 << 30;
  static constexpr int kSwizzleRows = 8;  // After so many rows of a box, its swizzle starts over.
  static constexpr int kLowShift = 4;
  static constexpr int kHighShift = 34;
  static constexpr std::uint32_t kOffsetExtent = 1U << 30;

  int first_row;
  int low;
  int high;

  // The offset is from the map's address, and may be negative. Both are multiples of 16 bytes.
  KILN_DEVICE static MappedMatrix at(std::int64_t offset_bytes, std::int64_t pitch_bytes,
                                     int rows) {
    const int first_row = kRowExtent - rows;
    const auto origin = static_cast<std::uint64_t>(offset_bytes - first_row * pitch_bytes);
    return {first_row, static_cast<int>((origin >> kLowShift) % kOffsetExtent),
            static_cast<int>(origin >> kHighShift)};
  }

  KILN_DEVICE Array<std::int32_t, arch::TensorMapSpec::kRank> coordinates(int row,
                                                                          int column) const {
    return {column, first_row + row, low, high};
  }

  // Boxes are 128 bytes wide.
  static arch::TensorMapSpec map_spec(const void* tensor, int columns, std::int64_t pitch_bytes,
                                      int box_rows) {
    return {
        .address = reinterpret_cast<std::uintptr_t>(tensor),
        .extents = {static_cast<std::uint64_t>(columns), kRowExtent, kOffsetExtent, kOffsetExtent},
        .stride_bytes = {static_cast<std::uint64_t>(pitch_bytes), 1ULL << kLowShift,
                         1ULL << kHighShift},
        .box = {64, static_cast<std::uint32_t>(box_rows), 1, 1}};
  }
};

}  // namespace kiln

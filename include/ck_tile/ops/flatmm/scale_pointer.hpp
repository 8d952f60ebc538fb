// Scales in device memory, whose type says how much of a matrix each one covers.
#pragma once

#include <type_traits>

#include "ck_tile/core.hpp"

namespace ck_tile {

// One scale for each kRows rows and kColumns columns. No columns means whole rows, and −1 rows
// that there are no scales.
template <int kRows, int kColumns = 0, class Scale = float>
struct FlatmmScalePointer {
  using ScaleType = Scale;
  static constexpr int GranularityMN = kRows;
  static constexpr int GranularityK = kColumns;

 private:
  static constexpr bool kAbsent = kRows == -1;
  static constexpr bool kHasLength = !kAbsent && kColumns == 0;
  static_assert(kRows != 0 || kColumns != 0, "a scale covers rows or columns; -1 rows is no scale");

  struct NoLength {
    CK_TILE_HOST_DEVICE constexpr NoLength(index_t /*length*/) {}
  };

 public:
  const Scale* ptr = nullptr;
  [[no_unique_address]] std::conditional_t<kHasLength, index_t, NoLength> length = 0;

  FlatmmScalePointer() = default;
  // A length of 1 also stands for one that is not known.
  CK_TILE_HOST_DEVICE constexpr FlatmmScalePointer(const Scale* scales, index_t count = 1)
      : ptr(kAbsent ? nullptr : scales), length(count) {}

  // The scales from a later row on or, if they cover columns, from a later element.
  CK_TILE_HOST_DEVICE constexpr FlatmmScalePointer operator+(index_t offset) const {
    if constexpr (kAbsent) {
      return {};
    } else if constexpr (kHasLength) {
      return {ptr + offset / kRows, length == 1 ? 1 : length - offset / kRows};
    } else {
      return {ptr + offset / (kRows == 0 ? 1 : kRows) / kColumns};
    }
  }

  // A row's scale: 1 if there are none, and 0 past the length.
  CK_TILE_HOST_DEVICE constexpr Scale operator[](index_t row) const
    requires(kColumns == 0)
  {
    if constexpr (kAbsent) {
      return 1;
    } else {
      return row / kRows < length ? ptr[row / kRows] : 0;
    }
  }
};

}  // namespace ck_tile

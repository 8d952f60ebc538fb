// A matrix in global memory, and the way from an accumulator to it.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// With a row stride below this, offsets within a tile of up to 256 rows fit 31 bits.
inline constexpr std::int64_t kMaxVectorStride = 1 << 22;

// A tile takes what it needs from the top left. What lies outside reads as zero and is not written.
template <class T>
struct GlobalTile {
  T* data;
  std::int64_t row_stride;
  int rows;
  int columns;
  // Rows start at multiples of 16 bytes, are whole vectors, and follow one another at a stride from
  // `columns` up to kMaxVectorStride. Otherwise the tile is moved an element at a time.
  bool vectors;

  KILN_DEVICE GlobalTile from_row(int row) const {
    return {data + row * row_stride, row_stride, rows - row, columns, vectors};
  }

  KILN_DEVICE Vector gather(int row, int column) const {
    Vector vector{};
    KILN_UNROLL
    for (int i = 0; i < kVectorElements; ++i) {
      if (row < rows && column + i < columns) {
        vector[i / 2] |= std::uint32_t{data[row * row_stride + column + i].bits} << (i % 2 * 16);
      }
    }
    return vector;
  }

  KILN_DEVICE void scatter(int row, int column, const Vector& vector) const {
    KILN_UNROLL
    for (int i = 0; i < kVectorElements; ++i) {
      if (row < rows && column + i < columns) {
        data[row * row_stride + column + i].bits =
            static_cast<std::uint16_t>(vector[i / 2] >> (i % 2 * 16));
      }
    }
  }
};

// Each lane of a row has one run of each of kLanesPerRow vectors. This transposes them, so that
// member i has all of vector i.
template <class Arch>
KILN_DEVICE void exchange_runs(Vector& runs) {
  using Lanes = typename Arch::Lanes;
  constexpr int kRunWords = Lanes::kRun / 2;
  static_assert(Lanes::kRun * Lanes::kLanesPerRow == kVectorElements);
  KILN_UNROLL
  for (int step = 1; step < Lanes::kLanesPerRow; step *= 2) {
    const bool upper = (Lanes::member(Arch::lane()) & step) != 0;
    KILN_UNROLL
    for (int word = 0; word < 4; ++word) {
      if ((word & (step * kRunWords)) != 0) continue;
      const std::uint32_t low = runs[word];
      const std::uint32_t high = runs[word + step * kRunWords];
      const std::uint32_t other = Arch::shuffle_xor(upper ? low : high, step * Lanes::kLaneStep);
      runs[word] = upper ? other : low;
      runs[word + step * kRunWords] = upper ? high : other;
    }
  }
}

// Rounds a wave's tile and writes it in whole vectors, without shared memory or a barrier.
template <class Arch, class T, int kRows, int kColumns>
KILN_DEVICE void store_tile(const GlobalTile<T>& destination,
                            const AccumulatorTile<Arch, kRows, kColumns>& tile) {
  using Lanes = typename Arch::Lanes;
  using Rows = RowVector<Arch, kRows>;
  constexpr int kRunWords = Lanes::kRun / 2;
  const int lane_column = Lanes::member(Arch::lane()) * kVectorElements;
  KILN_UNROLL
  for (int slot = 0; slot < Rows::kSlots; ++slot) {
    const float* strip = tile.data[slot / Lanes::kRowsPerLane];
    const int row = Rows::row(slot);
    KILN_UNROLL
    for (int first = 0; first < kColumns / kVectorElements; first += Lanes::kLanesPerRow) {
      Vector vector;
      KILN_UNROLL
      for (int word = 0; word < 4; ++word) {
        const int run =
            (first + word / kRunWords) * Lanes::kRowsPerLane + slot % Lanes::kRowsPerLane;
        const int element = run * Lanes::kRun + word % kRunWords * 2;
        vector[word] = Arch::template pack<T>(strip[element], strip[element + 1]);
      }
      exchange_runs<Arch>(vector);
      const int column = first * kVectorElements + lane_column;
      T* const address = destination.data + row * destination.row_stride + column;
      if (!destination.vectors) {
        destination.scatter(row, column, vector);
      } else if (row < destination.rows && column < destination.columns) {
        Arch::store_global(address, vector);
      }
    }
  }
}

}  // namespace kiln

// Rounds a wave's accumulator and writes it to global memory, without shared memory or a barrier.
#pragma once

#include <cstdint>

#include "kiln/numeric/output_rounding.hpp"
#include "kiln/tile/global_tile.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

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

template <class Arch, class T>
KILN_DEVICE std::uint32_t pack_output(float low, float high) {
  if constexpr (T::kType == DataType::kBf16 && kBf16Rounding != Bf16Rounding::kNearestEven) {
    return round_output<T>(low).bits | std::uint32_t{round_output<T>(high).bits} << 16;
  } else {
    return Arch::template pack<T>(low, high);
  }
}

template <class Arch, class T>
KILN_DEVICE T output_of(float value) {
  if constexpr (sizeof(T) == 2) {
    return {static_cast<std::uint16_t>(pack_output<Arch, T>(value, value))};
  } else {
    return round_output<T>(value);
  }
}

// One vector of a tile of kRows rows, unless it lies outside the destination.
template <class Arch, int kRows, class T>
KILN_DEVICE void store_vector(const GlobalTile<T>& destination, int row, int column,
                              const Vector& vector) {
  const bool in_columns = column < destination.columns;
  if constexpr (requires { Arch::store_guarded(destination.data, 0, 0, vector); }) {
    // The range check drops the rows past the end; columns past the end are sent there.
    constexpr int kElementBytes = sizeof(T);
    const auto pitch = static_cast<std::uint32_t>(destination.row_stride) * kElementBytes;
    Arch::store_guarded(destination.data, clamp_to(destination.rows, 0, kRows) * pitch,
                        in_columns ? row * pitch + column * kElementBytes : kOutOfRange, vector);
  } else if (row < destination.rows && in_columns) {
    Arch::store_global(destination.data + row * destination.row_stride + column, vector);
  }
}

// 16-bit elements leave in whole vectors.
template <class Arch, class T, int kRows, int kColumns>
  requires(sizeof(T) == 2)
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
      const int first_run = first * kVectorElements / (Lanes::kRun * Lanes::kLanesPerRow);
      Vector vector;
      KILN_UNROLL
      for (int word = 0; word < 4; ++word) {
        const int run =
            (first_run + word / kRunWords) * Lanes::kRowsPerLane + slot % Lanes::kRowsPerLane;
        const int element = run * Lanes::kRun + word % kRunWords * 2;
        vector[word] = pack_output<Arch, T>(strip[element], strip[element + 1]);
      }
      if constexpr (Lanes::kRun < kVectorElements) exchange_runs<Arch>(vector);
      const int column = first * kVectorElements + lane_column;
      if (destination.vectors) {
        store_vector<Arch, kRows>(destination, row, column, vector);
      } else {
        destination.scatter(row, column, vector);
      }
    }
  }
}

template <class Arch, int kRows, class T, int kRun>
KILN_DEVICE void store_run(const GlobalTile<T>& destination, int row, int column,
                           const Array<T, kRun>& run) {
  if (row >= destination.rows) return;
  T* const address = destination.data + row * destination.row_stride + column;
  if (!destination.vectors) {
    KILN_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (column + i < destination.columns) address[i] = run[i];
    }
  } else if constexpr (sizeof(run) >= sizeof(Vector)) {
    constexpr int kVectors = sizeof(run) / sizeof(Vector);
    KILN_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      store_vector<Arch, kRows>(destination, row, column + i * kRun / kVectors,
                                bit_cast<Array<Vector, kVectors>>(run)[i]);
    }
  } else if (column < destination.columns) {
    struct alignas(kRun * sizeof(T)) Aligned : Array<T, kRun> {};
    *reinterpret_cast<Aligned*>(address) = {run};
  }
}

// Elements of 8 and 32 bits leave in the runs that the lanes hold.
template <class Arch, class T, int kRows, int kColumns>
  requires(sizeof(T) != 2)
KILN_DEVICE void store_tile(const GlobalTile<T>& destination,
                            const AccumulatorTile<Arch, kRows, kColumns>& tile) {
  using Lanes = typename Arch::Lanes;
  using Tile = AccumulatorTile<Arch, kRows, kColumns>;
  KILN_UNROLL
  for (int strip = 0; strip < Tile::kStrips; ++strip) {
    KILN_UNROLL
    for (int first = 0; first < Tile::kElements; first += Lanes::kRun) {
      const int row = Tile::Rows::row(strip * Lanes::kRowsPerLane + Lanes::slot_of(first));
      const int column = Lanes::lane_column(Arch::lane()) + Lanes::element_column(first);
      Array<T, Lanes::kRun> run;
      KILN_UNROLL
      for (int i = 0; i < Lanes::kRun; ++i) {
        run[i] = round_output<T>(tile.data[strip][first + i], row * kColumns + column + i);
      }
      store_run<Arch, kRows>(destination, row, column, run);
    }
  }
}

}  // namespace kiln

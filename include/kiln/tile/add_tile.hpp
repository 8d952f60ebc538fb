// Adds a wave's accumulator to floats in global memory, atomically.
#pragma once

#include <cstdint>

#include "kiln/tile/global_tile.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// The tile is the transpose of the destination, which has `vectors`. Adjacent lanes hold adjacent
// rows of a tile, so each instruction then adds to adjacent floats.
template <class Arch, int kRows, int kColumns>
KILN_DEVICE void add_transposed(const GlobalTile<float>& destination,
                                AccumulatorTile<Arch, kRows, kColumns>& tile) {
  using Rows = RowVector<Arch, kRows>;
  const int lane_row = Arch::Lanes::lane_column(Arch::lane());
  const auto stride = static_cast<std::uint32_t>(Arch::unhoisted(destination.row_stride));
  tile.for_each([&](float value, int slot, int row) {
    const bool in_columns = Rows::row(slot) < destination.columns;
    const std::uint32_t own = lane_row * stride + Rows::row(slot);
    if constexpr (requires { Arch::add_guarded(destination.data, 0, 0, value); }) {
      // The range check drops the rows past the end; columns past the end are sent there.
      constexpr std::uint32_t kBytes = sizeof(float);
      Arch::add_guarded(destination.data, clamp_to(destination.rows, 0, kColumns) * stride * kBytes,
                        (in_columns ? own * kBytes : kOutOfRange) + row * stride * kBytes, value);
    } else if (in_columns && row < destination.rows - lane_row) {
      Arch::atomic_add(destination.data + (own + row * stride), value);
    }
  });
}

}  // namespace kiln

// Adds a wave's accumulator to floats in global memory, atomically.
#pragma once

#include <cstdint>

#include "kiln/tile/global_tile.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// The tile is the transpose of the destination, which has `vectors`, and it is zero past that one's
// last row. Adjacent lanes hold adjacent rows of a tile, so each instruction then adds to adjacent
// floats.
template <class Arch, int kRows, int kColumns>
KILN_DEVICE void add_transposed(const GlobalTile<float>& destination,
                                AccumulatorTile<Arch, kRows, kColumns>& tile) {
  using Rows = RowVector<Arch, kRows>;
  constexpr std::uint32_t kBytes = sizeof(float);
  const int lane_row = Arch::Lanes::lane_column(Arch::lane());
  const auto pitch = static_cast<std::uint32_t>(destination.row_stride) * kBytes;
  const auto own_offset = [&](int slot) { return lane_row * pitch + Rows::row(slot) * kBytes; };
  const auto in_columns = [&](int slot) { return Rows::row(slot) < destination.columns; };
  // Otherwise each row's offset would hold a register for the whole of a loop.
  const auto step = static_cast<std::uint32_t>(Arch::unhoisted(pitch));

  if constexpr (requires { Arch::add_guarded(destination.data, 0, 0, 0.F); }) {
    // The range check drops the rows past the end; columns past the end are sent there.
    const std::uint32_t bytes = clamp_to(destination.rows, 0, kColumns) * pitch;
    tile.for_each([&](float value, int slot, int row) {
      const std::uint32_t offset = in_columns(slot) ? own_offset(slot) : kOutOfRange;
      Arch::add_guarded(destination.data, bytes, offset + row * step, value);
    });
  } else {
    if (destination.rows <= 0) return;
    // Rows past the end add their zeros to the last one, which spares each of them a branch.
    const std::uint32_t last_row = min_of(destination.rows - 1, kColumns) * step;
    KILN_UNROLL
    for (int own_slot = 0; own_slot < Rows::kSlots; ++own_slot) {
      if (!in_columns(own_slot)) continue;
      const std::uint32_t limit = last_row + Rows::row(own_slot) * kBytes;
      tile.for_each([&](float value, int slot, int row) {
        if (slot != own_slot) return;
        Arch::atomic_add(
            &element_at(destination.data, min_of(own_offset(slot) + row * step, limit)), value);
      });
    }
  }
}

}  // namespace kiln

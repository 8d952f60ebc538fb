// A wave's results leave through shared memory and Hopper's copy engine, while the wave goes on.
//
// Beside another group's products, shuffles and stores from registers wait long for their turn at
// the path that they share with shared memory: 1,800 cycles for a tile of 64 × 128.
#pragma once

#include <cstdint>

#include "kiln/tile/mapped_matrix.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

// The wave has room for kPanels times 64 columns. A wider tile leaves in several rounds.
template <class Arch, int kPanels>
class StagedStore {
 public:
  static constexpr int kBoxRows = Arch::Lanes::kRows;
  static constexpr int kBytes = kPanels * kBoxRows * 128;

  // The map is a MappedMatrix's, of the tensor at `mapped`.
  KILN_DEVICE StagedStore(std::uint32_t room, const arch::TensorMap& map, const void* mapped)
      : room_(room), map_(map), mapped_(static_cast<const char*>(mapped)) {}

  // As store_tile(), which takes over where there is no room, and for other widths than 16 bits.
  template <class T, int kColumns>
  KILN_DEVICE void operator()(const GlobalTile<T>& destination,
                              const AccumulatorTile<Arch, kBoxRows, kColumns>& tile) const {
    if constexpr (kPanels == 0 || sizeof(T) != 2) {
      store_tile(destination, tile);
    } else {
      const SharedTile<Arch, T, kBoxRows, kRoundColumns> staged{room_};
      const auto matrix =
          MappedMatrix::at(reinterpret_cast<const char*>(destination.data) - mapped_,
                           destination.row_stride * sizeof(T), destination.rows);
      OperandTile<Arch, T, kBoxRows, kColumns> rounded;
      rounded.convert(tile, [](float low, float high) { return pack_output<Arch, T>(low, high); });
      KILN_UNROLL
      for (int first = 0; first < kColumns; first += kRoundColumns) {
        const int columns = min_of(kRoundColumns, kColumns - first);
        wait();
        KILN_UNROLL
        for (int column = 0; column < columns; column += Arch::kMmaK) {
          Arch::store_a(staged, 0, column, rounded.fragment(0, (first + column) / Arch::kMmaK));
        }
        send(staged, matrix, first, columns);
      }
    }
  }

  // Until the engine has read the room. A wave must do so before it ends.
  KILN_DEVICE static void wait() {
    Arch::wait_stored_boxes();
    Arch::sync_wave();
  }

 private:
  static constexpr int kRoundColumns = kPanels * 64;

  template <class Tile>
  KILN_DEVICE void send(const Tile& staged, const MappedMatrix& matrix, int first,
                        int columns) const {
    Arch::publish_stores();
    Arch::sync_wave();
    if (Arch::elect_lane()) {
      KILN_UNROLL
      for (int column = 0; column < columns; column += Tile::kPanelColumns) {
        Arch::store_box(map_, matrix.coordinates(0, first + column),
                        staged.base + Tile::origin_offset(0, column));
      }
      Arch::commit_boxes();
    }
  }

  std::uint32_t room_;
  const arch::TensorMap& map_;
  const char* mapped_;
};

}  // namespace kiln

// Tiles that the copy engine fills for waves that multiply, a few stages ahead of them.
#pragma once

#include <cstdint>

#include "kiln/arch/tensor_map.hpp"
#include "kiln/tile/mapped_matrix.hpp"
#include "kiln/tile/stage_ring.hpp"

namespace kiln {

template <class Arch, class Tile, int kStages>
class TileRing : public StageRing<Arch, kStages> {
  using Ring = StageRing<Arch, kStages>;

 public:
  static constexpr int kTileBytes = kStages * Tile::kBytes;
  static constexpr int kBoxRows = Tile::kRows;

  KILN_DEVICE TileRing(std::uint32_t tiles, std::uint32_t barriers, std::uint32_t position = 0)
      : Ring(barriers, position), tiles_(tiles) {}

  // Starts the next tile on its way, as soon as a stage is free.
  KILN_DEVICE void load(const arch::TensorMap& map, const MappedMatrix& matrix, int row) {
    Ring::reserve();
    const std::uint32_t base = tile().base;
    load_panels(base, map, matrix, row, Ring::publish_after(Tile::kBytes));
  }

  // The same by a whole wave, whose loops then stay in uniform registers. The tile's readers also
  // see what its lanes have stored.
  KILN_DEVICE void load_as_wave(const arch::TensorMap& map, const MappedMatrix& matrix, int row) {
    Ring::reserve();
    const std::uint32_t base = tile().base;
    Arch::sync_wave();
    const std::uint32_t barrier = Ring::publish_as_wave_after(Tile::kBytes);
    if (Arch::elect_lane()) load_panels(base, map, matrix, row, barrier);
    Arch::sync_wave();
  }

  // The same by a whole wave, for a map whose boxes have fewer rows than the tile. Each lane
  // whose row lies in the tile brings the top of a matrix of its own there.
  KILN_DEVICE void load_in_boxes(const arch::TensorMap& map, const MappedMatrix& matrix, int row) {
    Ring::reserve();
    const std::uint32_t base = tile().base + Tile::origin_offset(row, 0);
    const std::uint32_t barrier = Ring::publish_as_wave_after(Tile::kBytes);
    Arch::sync_wave();
    if (row >= 0 && row < Tile::kRows) load_panels(base, map, matrix, 0, barrier);
    Arch::sync_wave();
  }

  // Brings a tile as far as L2.
  KILN_DEVICE static void prefetch(const arch::TensorMap& map, const MappedMatrix& matrix,
                                   int row) {
    KILN_UNROLL
    for (int column = 0; column < Tile::kColumns; column += Tile::kPanelColumns) {
      Arch::prefetch_box(map, matrix.coordinates(row, column));
    }
  }

  KILN_DEVICE Tile wait() const {
    Ring::wait();
    return tile();
  }

  KILN_DEVICE Tile tile() const { return {tiles_ + Ring::stage() * Tile::kBytes}; }

 private:
  KILN_DEVICE static void load_panels(std::uint32_t base, const arch::TensorMap& map,
                                      const MappedMatrix& matrix, int row, std::uint32_t barrier) {
    KILN_UNROLL
    for (int column = 0; column < Tile::kColumns; column += Tile::kPanelColumns) {
      Arch::load_box(base + Tile::origin_offset(0, column), map, matrix.coordinates(row, column),
                     barrier);
    }
  }

  std::uint32_t tiles_;
};

}  // namespace kiln

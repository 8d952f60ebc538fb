// Tiles that the copy engine fills for waves that multiply, a few stages ahead of them.
#pragma once

#include <cstdint>

#include "kiln/arch/tensor_map.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/tile/stage_ring.hpp"

namespace kiln {

// A tensor of sequences as the copy engine sees it: [batch, head, end, row, column].
//
// The engine gives zeros past a dimension's extent, but sequences differ in length, and the rows
// after one may hold anything. So `end` and `row` share one stride: `end` moves to the sequence's
// end, and `row` counts so that its fixed extent falls just there.
struct SequenceMap {
  arch::TensorMap map;
  int row_extent;  // No sequence is longer.
  int first_end;   // No sequence ends before this row; it is `end` 0.
};

// A row of one sequence of a SequenceMap.
struct SequenceRow {
  int batch;
  int head;
  int start;
  int length;
  int row;
};

template <class Arch, class Tile, int kStages>
class TileRing : public StageRing<Arch, kStages> {
  using Ring = StageRing<Arch, kStages>;

 public:
  static constexpr int kTileBytes = kStages * Tile::kBytes;
  static constexpr int kBoxRows = Tile::kRows;

  KILN_DEVICE TileRing(std::uint32_t tiles, std::uint32_t barriers, std::uint32_t position = 0)
      : Ring(barriers, position), tiles_(tiles) {}

  // Starts the next tile on its way, as soon as a stage is free.
  KILN_DEVICE void load(const SequenceMap& source, const SequenceRow& from) {
    Ring::reserve();
    const std::uint32_t base = tile().base;
    const std::uint32_t barrier = Ring::publish_after(Tile::kBytes);
    KILN_UNROLL
    for (int column = 0; column < Tile::kColumns; column += Tile::kPanelColumns) {
      Arch::load_box(base + Tile::origin_offset(0, column), source.map,
                     coordinates(source, from, column), barrier);
    }
  }

  // Brings a tile as far as L2.
  KILN_DEVICE static void prefetch(const SequenceMap& source, const SequenceRow& from) {
    KILN_UNROLL
    for (int column = 0; column < Tile::kColumns; column += Tile::kPanelColumns) {
      Arch::prefetch_box(source.map, coordinates(source, from, column));
    }
  }

  KILN_DEVICE Tile wait() const {
    Ring::wait();
    return tile();
  }

  KILN_DEVICE Tile tile() const { return {tiles_ + Ring::stage() * Tile::kBytes}; }

 private:
  KILN_DEVICE static typename Arch::Coordinates coordinates(const SequenceMap& source,
                                                            const SequenceRow& at, int column) {
    return {column, source.row_extent - at.length + at.row, at.start + at.length - source.first_end,
            at.head, at.batch};
  }

  std::uint32_t tiles_;
};

}  // namespace kiln

// Tiles that the copy engine fills for waves that multiply, a few stages ahead of them.
#pragma once

#include <cstdint>

#include "kiln/arch/tensor_map.hpp"
#include "kiln/numeric/basics.hpp"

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

// Each stage has a `full` barrier, which its bytes complete, and an `empty` one, on which the
// reading waves of every block of the cluster arrive. The producer and each reader keep their own
// copy of the ring, and with it their own position.
template <class Arch, class Tile, int kStages, int kCluster = 1>
class TileRing {
 public:
  static constexpr int kTileBytes = kStages * Tile::kBytes;
  static constexpr int kBarrierBytes = 2 * kStages * Arch::kBarrierBytes;
  // The blocks of a cluster each fetch a share of the rows, for all of them.
  static constexpr int kBoxRows = Tile::kRows / kCluster;

  KILN_DEVICE TileRing(std::uint32_t tiles, std::uint32_t barriers, std::uint32_t position = 0)
      : tiles_(tiles), barriers_(barriers), position_(position) {}

  // By one thread, before anyone uses the ring.
  KILN_DEVICE void init(int reading_waves) const {
    KILN_UNROLL
    for (int stage = 0; stage < kStages; ++stage) {
      Arch::init_barrier(full(stage), 1);
      Arch::init_barrier(empty(stage), reading_waves * kCluster);
    }
  }

  KILN_DEVICE std::uint32_t stage() const { return position_ % kStages; }

  // The producer's side, for one thread: reserve(), then fill() or skip().

  KILN_DEVICE void reserve() const { Arch::wait_phase(empty(stage()), parity() ^ 1); }

  KILN_DEVICE void fill(const SequenceMap& source, SequenceRow from) {
    const int share = kCluster == 1 ? 0 : Arch::block_index() % kCluster * kBoxRows;
    from.row += share;
    Arch::arrive_and_expect(full(stage()), Tile::kBytes);
    KILN_UNROLL
    for (int column = 0; column < Tile::kColumns; column += Tile::kPanelColumns) {
      Arch::template load_box<kCluster>(tile().base + Tile::origin_offset(share, column),
                                        source.map, coordinates(source, from, column),
                                        full(stage()));
    }
    ++position_;
  }

  // Hands the stage over as it is.
  KILN_DEVICE void skip() {
    Arch::arrive(full(stage()));
    ++position_;
  }

  // Brings a tile as far as L2.
  KILN_DEVICE static void prefetch(const SequenceMap& source, const SequenceRow& from) {
    KILN_UNROLL
    for (int column = 0; column < Tile::kColumns; column += Tile::kPanelColumns) {
      Arch::prefetch_box(source.map, coordinates(source, from, column));
    }
  }

  // A block must outlive the arrivals of the others on its barriers.
  KILN_DEVICE void drain() {
    if constexpr (kCluster > 1) {
      for (int stage = 0; stage < kStages; ++stage, ++position_) reserve();
    }
  }

  // A reader's side, for a whole wave: wait(), then release().

  KILN_DEVICE Tile wait() const {
    Arch::wait_phase(full(stage()), parity());
    return tile();
  }

  KILN_DEVICE Tile tile() const { return {tiles_ + stage() * Tile::kBytes}; }

  KILN_DEVICE void release() {
    if constexpr (kCluster == 1) {
      if (Arch::lane() == 0) Arch::arrive(empty(stage()));
    } else {
      if (Arch::lane() < kCluster) Arch::arrive_in_block(empty(stage()), Arch::lane());
    }
    ++position_;
  }

 private:
  KILN_DEVICE static typename Arch::Coordinates coordinates(const SequenceMap& source,
                                                            const SequenceRow& at, int column) {
    return {column, source.row_extent - at.length + at.row, at.start + at.length - source.first_end,
            at.head, at.batch};
  }

  KILN_DEVICE int parity() const { return static_cast<int>(position_ / kStages % 2); }
  KILN_DEVICE std::uint32_t full(std::uint32_t stage) const {
    return barriers_ + stage * Arch::kBarrierBytes;
  }
  KILN_DEVICE std::uint32_t empty(std::uint32_t stage) const { return full(kStages + stage); }

  std::uint32_t tiles_;
  std::uint32_t barriers_;
  std::uint32_t position_;
};

}  // namespace kiln

// A copy from global to shared memory that passes through no register, by all of a block's waves.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/guarded_load.hpp"

namespace kiln {

// A wave's instruction fills adjacent vectors in lane order. So a SharedTile's swizzle, which is
// its own inverse, is applied to the columns that the lanes fetch.
template <class Arch, class Tile, int kWaves, class Source>
class DirectCopy {
 public:
  static constexpr int kWaveBytes = Arch::kWaveSize * sizeof(Vector);
  // Of each wave: what Arch::wait_direct_copies() counts.
  static constexpr int kInstructions = Tile::kBytes / (kWaves * kWaveBytes);
  static_assert(Tile::kBytes % (kWaves * kWaveBytes) == 0, "each wave must copy an equal share");

  // The matrix is of whole vectors. It is plain, or always paged.
  KILN_DEVICE DirectCopy(const Source& matrix, int wave) : matrix_(matrix), wave_(wave) {
    if constexpr (!PagedSource<Source>) {
      KILN_UNROLL
      for (int pass = 0; pass < kInstructions; ++pass) {
        offsets_[pass] = guarded_offset(matrix, row_of(pass), column_of(pass));
      }
    }
  }

  // As TileCopy::announce(), for the tile that start() will copy. Its loads count among the copies
  // in flight.
  KILN_DEVICE void announce([[maybe_unused]] int index) {
    if constexpr (PagedSource<Source>) {
      entries_ = paged_tile(index).template table_entries<kRowPasses>(
          [](int pass) { return row_of(pass); });
    }
  }

  // Copies the index-th tile down the matrix. A negative index gives zeros, and reads nothing.
  KILN_DEVICE void start(const Tile& tile, int index) const {
    // Otherwise the wait for the entries, which also ends the copies before them, would move up.
    if constexpr (PagedSource<Source>) Arch::keep_strict_order();
    KILN_UNROLL
    for (int pass = 0; pass < kInstructions; ++pass) {
      const std::uint32_t address = tile.base + (pass * kWaves + wave_) * kWaveBytes;
      if constexpr (PagedSource<Source>) {
        const auto line = paged_tile(index).row_at(row_of(pass), entries_[pass % kRowPasses]);
        Arch::copy_direct(address, line.data + column_of(pass),
                          line.rows > 0 && column_of(pass) < line.columns);
      } else {
        const Source source = matrix_.from_row(index * Tile::kRows);
        Arch::copy_direct(address, source.data, index < 0 ? 0 : guarded_bytes(source, Tile::kRows),
                          offsets_[pass]);
      }
    }
  }

 private:
  static constexpr int kPassBytes = kWaves * kWaveBytes;
  static constexpr int kRowPasses =
      Tile::kPanelBytes / kPassBytes;  // Later ones repeat their rows.
  static_assert(Tile::kPanelBytes % kPassBytes == 0, "the waves must copy a panel in equal shares");

  KILN_DEVICE static int row_of(int pass) {
    const unsigned byte = pass % kRowPasses * kPassBytes + Arch::thread_index() * sizeof(Vector);
    return byte / Tile::kPitchBytes;
  }
  KILN_DEVICE static int column_of(int pass) {
    const unsigned in_row = Arch::thread_index() % (Tile::kPitchBytes / sizeof(Vector));
    const int vector = in_row ^ Arch::template swizzle<Tile::kPitchBytes>(row_of(pass));
    return pass / kRowPasses * Tile::kPanelColumns + vector * kVectorElements;
  }

  KILN_DEVICE Source paged_tile(int index) const {
    Source source = matrix_.from_row(max_of(index, 0) * Tile::kRows);
    if (index < 0) source.rows = 0;
    return source;
  }

  Source matrix_;
  int wave_;
  std::uint32_t offsets_[kInstructions];  // For a plain matrix.
  Array<int, kRowPasses> entries_;        // For a paged one.
};

}  // namespace kiln

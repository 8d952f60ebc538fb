// A copy from global to shared memory that passes through no register, by all of a block's waves.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/guarded_load.hpp"

namespace kiln {

// A wave's instruction fills adjacent vectors in lane order. So a SharedTile's swizzle, which is
// its own inverse, is applied to the columns that the lanes fetch.
template <class Arch, class Tile, int kWaves>
class DirectCopy {
 public:
  static constexpr int kWaveBytes = Arch::kWaveSize * sizeof(Vector);
  // Of each wave: what Arch::wait_direct_copies() counts.
  static constexpr int kInstructions = Tile::kBytes / (kWaves * kWaveBytes);
  static_assert(Tile::kBytes % (kWaves * kWaveBytes) == 0, "each wave must copy an equal share");

  // The matrix is of whole vectors.
  KILN_DEVICE DirectCopy(const GlobalTile<const typename Tile::Element>& matrix, int wave)
      : matrix_(matrix), wave_(wave) {
    KILN_UNROLL
    for (int pass = 0; pass < kInstructions; ++pass) {
      const unsigned byte =
          (pass * kWaves * Arch::kWaveSize + Arch::thread_index()) * sizeof(Vector);
      const int row = byte % Tile::kPanelBytes / Tile::kPitchBytes;
      const int vector = (byte % Tile::kPitchBytes / sizeof(Vector)) ^
                         Arch::template swizzle<Tile::kPitchBytes>(row);
      offsets_[pass] = guarded_offset(
          matrix, row, byte / Tile::kPanelBytes * Tile::kPanelColumns + vector * kVectorElements);
    }
  }

  // Copies the index-th tile down the matrix. A negative index gives zeros, and reads nothing.
  KILN_DEVICE void start(const Tile& tile, int index) const {
    const auto source = matrix_.from_row(index * Tile::kRows);
    const std::uint32_t bytes = index < 0 ? 0 : guarded_bytes(source, Tile::kRows);
    KILN_UNROLL
    for (int pass = 0; pass < kInstructions; ++pass) {
      Arch::copy_direct(tile.base + (pass * kWaves + wave_) * kWaveBytes, source.data, bytes,
                        offsets_[pass]);
    }
  }

 private:
  GlobalTile<const typename Tile::Element> matrix_;
  int wave_;
  std::uint32_t offsets_[kInstructions];
};

}  // namespace kiln

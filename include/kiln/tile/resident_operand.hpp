// Left operands that a block reads from global memory once, and multiplies many times.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/tile/register_tile.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/tile_copy.hpp"

namespace kiln {

// All threads fill the tile, and each wave takes its `view` of it. The tile's place is then free.
template <class Arch, int kThreads, class Source, class Tile, class Held, class View>
KILN_DEVICE void pass_through(const Source& source, const Tile& tile, Held& held,
                              const View& view) {
  TileCopy<Arch, Tile, kThreads> copy(tile);
  copy.start(source);
  copy.finish();
  Arch::sync_block();
  held.load(view);
  Arch::sync_block();
}

// A wave's rows of a SharedTile. If kHeld they stay in registers, and the tile only passes through
// shared memory.
template <class Arch, class Tile, int kWaveRows, bool kHeld>
class ResidentOperand {
 public:
  static constexpr int kKeptBytes = kHeld ? 0 : Tile::kBytes;
  static constexpr int kPassingBytes = kHeld ? Tile::kBytes : 0;

  // A barrier must lie between this and the first use.
  template <int kThreads, class Source>
  KILN_DEVICE void fill(const Source& source, std::uint32_t home, std::uint32_t passage,
                        int wave_row) {
    const Shared shared{{kHeld ? passage : home}, wave_row};
    if constexpr (kHeld) {
      pass_through<Arch, kThreads>(source, shared.tile, rows_, shared);
    } else {
      TileCopy<Arch, Tile, kThreads> copy(shared.tile);
      copy.start(source);
      copy.finish();
      rows_ = shared;
    }
  }

  KILN_DEVICE const auto& rows() const { return rows_; }

 private:
  using Shared = SharedOperand<Arch, Tile>;
  std::conditional_t<kHeld, OperandTile<Arch, typename Tile::Element, kWaveRows, Tile::kColumns>,
                     Shared>
      rows_;
};

}  // namespace kiln

// The last round of a call's tiles, cut along their keys so that it leaves no block idle.
#pragma once

#include "kiln/kernel/attention/work.hpp"

namespace kiln {

// A Work that may have only a piece of its tile's keys.
struct PieceOfWork : Work {
  static constexpr int kWhole = -1;

  int slot = kWhole;  // Where a piece leaves its state.
};

// The tiles lie end to end, and each of the first `workers` blocks takes an equal stretch. That is
// a piece of one tile, or of two. Lengths are in units of which a tile has `workers`.
struct LastRound {
  // A tile stays whole unless it has so many blocks of keys more than pieces.
  static constexpr int kLeastSpareBlocks = 4;

  unsigned first_item = 0;  // Of the schedule; it begins a round.
  unsigned tiles = 0;       // 0 if nothing is cut.
  unsigned workers = 0;     // More than tiles, and few enough that a product with blocks fits.

  KILN_HOST_DEVICE unsigned first_tile(unsigned worker) const { return worker * tiles / workers; }
  KILN_HOST_DEVICE unsigned last_tile(unsigned worker) const {
    return ((worker + 1) * tiles - 1) / workers;
  }
  KILN_HOST_DEVICE unsigned first_worker(unsigned tile) const { return tile * workers / tiles; }
  KILN_HOST_DEVICE unsigned pieces(unsigned tile) const {
    return ((tile + 1) * workers - 1) / tiles + 1 - first_worker(tile);
  }

  // Each piece has its own.
  KILN_HOST_DEVICE static unsigned slot(unsigned tile, unsigned worker) { return tile + worker; }

  KILN_DEVICE bool cuts(unsigned tile, const Work& whole) const {
    return spare_blocks(tile, whole) >= kLeastSpareBlocks;
  }

  // Keeps the worker's piece of a tile, which has at least one block. The first piece also has the
  // sink tokens. False if the tile stays whole, and is another's.
  KILN_DEVICE bool keep_piece(unsigned tile, unsigned worker, PieceOfWork& work) const {
    const unsigned piece = worker - first_worker(tile);
    if (!cuts(tile, work)) return piece == 0;
    const unsigned spare = spare_blocks(tile, work);
    const auto blocks_before = [&](unsigned next) {
      const unsigned units =
          clamp_to((worker + next) * tiles, tile * workers, (tile + 1) * workers);
      return static_cast<int>(piece + next + (units - tile * workers) * spare / workers);
    };
    work.last_block = work.window_block + blocks_before(1) - 1;
    work.window_block += blocks_before(0);
    if (piece > 0) work.sink_blocks = 0;
    work.slot = static_cast<int>(slot(tile, worker));
    return true;
  }

 private:
  KILN_DEVICE int spare_blocks(unsigned tile, const Work& whole) const {
    return whole.last_block - whole.window_block + 1 - static_cast<int>(pieces(tile));
  }
};

}  // namespace kiln

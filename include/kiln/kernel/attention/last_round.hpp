// The last round of a call's tiles, cut along their keys so that it leaves no block idle.
#pragma once

#include "kiln/kernel/attention/work.hpp"

namespace kiln {

// The tiles lie end to end, and each of the first `workers` blocks takes an equal stretch. That is
// a piece of one tile, or of two. Lengths are in units of which a tile has `workers`.
struct LastRound {
  static constexpr int kLeastBlocks = 2;  // Of keys in a tile, for each of its pieces.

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

  // Each piece leaves its state in a slot of its own. Its Work's part counts the slots from 1.
  KILN_HOST_DEVICE static unsigned slot(unsigned tile, unsigned worker) { return tile + worker; }
  KILN_DEVICE static bool is_piece(const Work& work) { return work.part > 0; }
  KILN_DEVICE static unsigned slot(const Work& piece) { return piece.part - 1; }

  // A tile may have fewer keys than the host expected, and then uses only its first workers. With
  // one, it stays whole.
  KILN_DEVICE unsigned used_pieces(unsigned tile, const Work& whole) const {
    return clamp_to<int>(blocks_of(whole) / kLeastBlocks, 1, static_cast<int>(pieces(tile)));
  }

  // Keeps the worker's piece of a tile, which has at least one block. The first piece also has the
  // sink tokens. False if the worker has none.
  KILN_DEVICE bool keep_piece(unsigned tile, unsigned worker, Work& work) const {
    const unsigned piece = worker - first_worker(tile);
    const unsigned used = used_pieces(tile, work);
    if (piece >= used) return false;
    if (used == 1) return true;
    work.part = static_cast<int>(slot(tile, worker)) + 1;
    const unsigned blocks = blocks_of(work);
    const auto blocks_before = [&](unsigned next) {
      if (used < pieces(tile)) return (piece + next) * blocks / used;
      const unsigned start = tile * workers;
      const unsigned units = clamp_to((worker + next) * tiles, start, start + workers) - start;
      return piece + next + units * (blocks - used) / workers;
    };
    work.last_block = work.window_block + static_cast<int>(blocks_before(1)) - 1;
    work.window_block += static_cast<int>(blocks_before(0));
    if (piece > 0) work.sink_blocks = 0;
    return true;
  }

 private:
  KILN_DEVICE static int blocks_of(const Work& work) {
    return work.last_block - work.window_block + 1;
  }
};

}  // namespace kiln

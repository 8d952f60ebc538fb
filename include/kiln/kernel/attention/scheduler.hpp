// The order in which tiles are taken, and how a persistent block finds its next one.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/work.hpp"

namespace kiln {

// Heads go in sections whose K and V fit in L2 together. In a section the last rows go first,
// because under a causal mask they see the most keys; the short tiles then fill the gaps.
struct TileOrder {
  unsigned row_blocks;  // Of the longest sequence.
  unsigned heads_per_section;

  struct Place {
    unsigned head;
    unsigned row_block;
  };

  // Among `heads` heads of `blocks` row blocks each.
  KILN_DEVICE Place place(unsigned tile, unsigned heads, unsigned blocks) const {
    // Counted from the end, so that the last section is a whole one with enough short tiles.
    const unsigned from_end = heads * blocks - 1 - tile;
    const unsigned later_heads = from_end / (heads_per_section * blocks) * heads_per_section;
    const unsigned width = min_of(heads_per_section, heads - later_heads);
    const unsigned in_section = from_end - later_heads * blocks;
    return {heads - 1 - later_heads - in_section % width, in_section / width};
  }

  // Every sequence gets as many tiles as the longest.
  KILN_DEVICE TileIndex padded(const ForwardParams& params, unsigned tile) const {
    const unsigned heads = params.num_heads_q;
    const Place at = place(tile, params.batch * heads, row_blocks);
    return {static_cast<int>(at.head / heads), static_cast<int>(at.head % heads),
            static_cast<int>(at.row_block)};
  }
};

// Packed sequences with at most one spare row block each, however their lengths differ: sequence b
// starts at row block starts[b] / kRows + b. That needs no prefix sum, only a search.
template <int kRows>
class PackedTiles {
 public:
  KILN_DEVICE explicit PackedTiles(const ForwardParams& params) : params_(params) {}

  KILN_DEVICE unsigned count() const { return first_tile(params_.batch); }

  KILN_DEVICE TileIndex index(const TileOrder& order, unsigned tile) const {
    int sequence = 0;
    for (int end = params_.batch; end - sequence > 1;) {
      const int middle = sequence + (end - sequence) / 2;
      (first_tile(middle) <= tile ? sequence : end) = middle;
    }
    const auto at = order.place(tile - first_tile(sequence), params_.num_heads_q,
                                first_block(sequence + 1) - first_block(sequence));
    return {sequence, static_cast<int>(at.head), static_cast<int>(at.row_block)};
  }

 private:
  KILN_DEVICE unsigned first_block(int sequence) const {
    const unsigned row = params_.queries.starts[sequence] - params_.queries.starts[0];
    return row / kRows + sequence;
  }
  KILN_DEVICE unsigned first_tile(int sequence) const {
    return first_block(sequence) * params_.num_heads_q;
  }

  const ForwardParams& params_;
};

// For one thread of each block. A worker is a cluster. With a counter, workers take tiles as they
// come free. Without one, tiles are dealt out back and forth, which evens out falling lengths.
template <class Traits>
class PersistentScheduler {
 public:
  using Arch = typename Traits::Arch;

  KILN_DEVICE PersistentScheduler(const ForwardParams& params, const TileOrder& order)
      : params_(params), order_(order) {}

  KILN_DEVICE bool next(Work& work) {
    const bool packed = enabled<Traits::kGroupMode>(params_.queries.starts != nullptr);
    const PackedTiles<Traits::kBlockM * Traits::kCluster> tiles(params_);
    const unsigned count =
        packed ? tiles.count() : params_.batch * params_.num_heads_q * order_.row_blocks;
    for (unsigned tile = take(); tile < count; tile = take()) {
      const TileIndex index = packed ? tiles.index(order_, tile) : order_.padded(params_, tile);
      if (locate_work<Traits>(params_, index, work)) {
        work.first_row += Arch::block_index() % Traits::kCluster * Traits::kBlockM;
        return true;
      }
    }
    return false;
  }

 private:
  KILN_DEVICE unsigned take() {
    const unsigned workers = Arch::block_count() / Traits::kCluster;
    const unsigned worker = Arch::block_index() / Traits::kCluster;
    const unsigned round = round_++;
    if (round > 0 && params_.tile_counter != nullptr) {
      return workers + Arch::atomic_increment(params_.tile_counter);
    }
    return round * workers + (round % 2 == 0 ? worker : workers - 1 - worker);
  }

  const ForwardParams& params_;
  const TileOrder& order_;
  unsigned round_ = 0;
};

}  // namespace kiln

// How a persistent block finds its next tile.
#pragma once

#include "kiln/kernel/attention/head_bundle.hpp"
#include "kiln/kernel/attention/last_round.hpp"
#include "kiln/kernel/attention/tile_order.hpp"
#include "kiln/kernel/attention/work.hpp"

namespace kiln {

struct Schedule {
  TileOrder order;  // Of the whole batch, as if every sequence were the longest.
  bool in_pairs;
  // Even a block's first item comes from the counter. Then every earlier item has a running block,
  // and so an item may wait for one.
  bool counts_first_round;
};

// What is cut into tiles.
struct TiledRows {
  const Sequences& sequences;
  int batch;
  int heads;               // Or bundles of them.
  int parts;               // Tiles for each block of rows.
  std::uint32_t* counter;  // Optional.
  HeadBundle bundle{};
  LastRound last_round{};  // Only with no counter and no pairs.
};

// For one thread of each block. With a counter, blocks take items as they come free. Without one,
// items are dealt out back and forth, which evens out falling lengths.
//
// Sequences of unequal length each have their own order, one after another. A block's items only
// ever rise, so it walks along the sequences once, and needs no table of where their tiles begin.
template <class Traits, int kTileRows>
class PersistentScheduler {
 public:
  using Arch = typename Traits::Arch;

  KILN_DEVICE PersistentScheduler(const TiledRows& rows, const Schedule& schedule)
      : rows_(rows), schedule_(schedule) {
    enter_sequence();
  }

  // Offers locate(first_sequence, place) one place after another, until it takes one.
  template <class Locate>
  KILN_DEVICE bool next(Locate locate) {
    while (in_pair_ || take()) {
      const bool paired = item_ - first_item_ < order_.pairs();
      const TileOrder::Place place = paired ? order_.in_pair(item_ - first_item_, in_pair_)
                                            : order_.single(item_ - first_item_);
      in_pair_ = paired && !in_pair_;
      if (locate(sequence_, place)) return true;
    }
    return false;
  }

  // Of the place on offer. False if the block has no piece of it.
  KILN_DEVICE bool keep_piece(Work& work) const {
    const LastRound& last = rows_.last_round;
    return last.tiles == 0 || item_ < last.first_item ||
           last.keep_piece(item_ - last.first_item, Arch::block_index(), work);
  }

  // In place of next(), offers the place of one item that is no pair.
  template <class Locate>
  KILN_DEVICE bool find(unsigned item, Locate locate) {
    item_ = item;
    return reach_item() && locate(sequence_, order_.single(item_ - first_item_));
  }

 private:
  KILN_DEVICE bool take() {
    const unsigned blocks = Arch::block_count();
    const unsigned block = Arch::block_index();
    if (rows_.counter != nullptr && (round_ > 0 || schedule_.counts_first_round)) {
      item_ = (schedule_.counts_first_round ? 0 : blocks) + Arch::atomic_increment(rows_.counter);
    } else if (const LastRound& last = rows_.last_round;
               last.tiles > 0 && round_ * blocks >= last.first_item) {
      const unsigned tile = last.first_tile(block) + (round_ * blocks - last.first_item) / blocks;
      if (block >= last.workers || tile > last.last_tile(block)) return false;
      item_ = last.first_item + tile;
    } else {
      item_ = round_ * blocks + (round_ % 2 == 0 ? block : blocks - 1 - block);
    }
    ++round_;
    return reach_item();
  }

  // False if the batch ends before it.
  KILN_DEVICE bool reach_item() {
    while (item_ - first_item_ >= order_.items()) {
      if (is_last_order()) return false;
      first_item_ += order_.items();
      ++sequence_;
      enter_sequence();
    }
    return true;
  }

  KILN_DEVICE bool is_last_order() const {
    return !is_ragged(rows_.sequences) || sequence_ == rows_.batch - 1;
  }

  KILN_DEVICE void enter_sequence() {
    order_ = schedule_.order;
    if (is_ragged(rows_.sequences)) {
      const int rows = RowRange::of<Traits::kGroupMode>(rows_.sequences, sequence_).length;
      order_.heads = rows_.heads;
      order_.row_blocks = rows_.bundle.tiles(rows, kTileRows) * rows_.parts;
      if (!is_last_order()) order_.final_heads = 0;
    }
    if (!schedule_.in_pairs || order_.row_blocks == 0) return;
    // Two rounds of single tiles at the very end even out the last round of pairs.
    const unsigned singles = is_last_order() ? 2 * Arch::block_count() : 0;
    order_.heads_per_section = min_of(ceil_div(singles, order_.row_blocks), order_.heads);
    order_.paired_heads = order_.heads - order_.heads_per_section;
  }

  TiledRows rows_;
  const Schedule& schedule_;
  TileOrder order_{};
  int sequence_ = 0;         // Where order_ begins.
  unsigned first_item_ = 0;  // Likewise.
  unsigned item_ = 0;
  unsigned round_ = 0;
  bool in_pair_ = false;  // item_'s second tile is next.
};

}  // namespace kiln

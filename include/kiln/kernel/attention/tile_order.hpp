// The order in which the tiles of some equally long heads are taken.
#pragma once

#include "kiln/numeric/basics.hpp"

namespace kiln {

// Heads go in sections whose K and V fit in L2 together. In a section the last rows go first,
// because under a causal mask they see the most keys; the short tiles then fill the gaps.
//
// Blocks that are dealt their tiles beforehand cannot fill gaps. For them the first heads may go in
// pairs of a long and a short tile, which all take about as long as the longest tile. An item is
// such a pair, or a single tile.
struct TileOrder {
  unsigned heads;  // They may run on from one batch entry into the next.
  unsigned row_blocks;
  unsigned heads_per_section;
  unsigned paired_heads;
  unsigned final_heads = 0;  // If there are any, they make a last section of another size.

  struct Place {
    unsigned head;
    unsigned row_block;
  };

  KILN_DEVICE unsigned pairs() const { return paired_heads * pairs_per_head(); }
  KILN_DEVICE unsigned items() const { return pairs() + (heads - paired_heads) * row_blocks; }

  // Of an odd number of row blocks, the last is paired with one past the end.
  KILN_DEVICE Place in_pair(unsigned item, bool second) const {
    const unsigned rank = item % pairs_per_head();
    return {item / pairs_per_head(),
            second ? min_of(rank - row_blocks % 2, row_blocks) : row_blocks - 1 - rank};
  }

  KILN_DEVICE Place single(unsigned item) const {
    // Counted from the end, so that the last section is a whole one with enough short tiles.
    const unsigned from_end = items() - 1 - item;
    const unsigned behind = from_end / row_blocks;
    const bool is_final = behind < final_heads;
    const unsigned later_heads = is_final ? 0 : behind - (behind - final_heads) % heads_per_section;
    const unsigned width = min_of(is_final ? final_heads : heads_per_section, heads - later_heads);
    const unsigned in_section = from_end - later_heads * row_blocks;
    return {heads - 1 - later_heads - in_section % width, in_section / width};
  }

 private:
  KILN_DEVICE unsigned pairs_per_head() const { return (row_blocks + 1) / 2; }
};

// Where each chiplet of a GPU has an L2 of its own, block i runs on chiplet i % chiplets. Heads are
// dealt to the chiplets in runs that share their K and V, so only one L2 has to hold those. The
// heads that are left over go to all chiplets alike.
struct ChipletOrder {
  unsigned chiplets;
  unsigned heads_per_run;
  TileOrder dealt;  // Of one chiplet's heads.
  TileOrder left_over;

  KILN_DEVICE TileOrder::Place place(unsigned block) const {
    const unsigned dealt_blocks = chiplets * dealt.items();
    if (block >= dealt_blocks) {
      const auto [head, row_block] = left_over.single(block - dealt_blocks);
      return {chiplets * dealt.heads + head, row_block};
    }
    const auto [head, row_block] = dealt.single(block / chiplets);
    const unsigned run = head / heads_per_run * chiplets + block % chiplets;
    return {run * heads_per_run + head % heads_per_run, row_block};
  }
};

}  // namespace kiln

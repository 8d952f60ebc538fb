// One tile of work: some query rows of one head of one sequence, and the keys that they can see.
#pragma once

#include "kiln/kernel/attention/params.hpp"
#include "kiln/kernel/attention/sequence.hpp"
#include "kiln/kernel/attention/tile_order.hpp"
#include "kiln/kernel/attention/variant.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln {

// The rows from first_row on, and the blocks of keys that they visit.
struct Work : SequenceHead {
  int first_row;  // Only HeadBundle makes it negative.
  // Key blocks are visited from the last down to the window's first, so the masked ones come first.
  // Those of the sink tokens follow.
  int last_block;
  int window_block;
  int sink_blocks;
  int part;  // Of the keys, if the call is split. Otherwise 0, but in a piece (last_round.hpp).

  // Negative after the final one.
  KILN_DEVICE int block_after(int block) const {
    return (block == window_block ? sink_blocks : block) - 1;
  }

  // The same, past the blocks that the variant classes as empty. The final block is never skipped,
  // so block_after() still tells whether a block is the final one.
  template <class Traits>
  KILN_DEVICE int visible_block_after(const ForwardParams& params, int block) const {
    if constexpr (Traits::Hooks::kClassifies) {
      if (block > window_block) {
        const BoundVariant<Traits> variant(params, *this);
        return variant.template skip_empty<-1>(first_row, block - 1, window_block);
      }
    }
    return block_after(block);
  }

  // Keeps this part's share of the window's blocks. The first part also has the sink tokens. One
  // that is left with nothing sees no key.
  KILN_DEVICE void keep_part(int parts) {
    const int blocks = last_block - window_block + 1;
    const int share = ceil_div(max_of(blocks, 1), parts);
    window_block += part * share;
    last_block = min_of(last_block, window_block + share - 1);
    if (part == 0) return;
    sink_blocks = 0;
    if (last_block < window_block) keys.length = last_block = window_block = 0;
  }

  // Blocks of a tile that some of its rows have no use for, in the order of the visit.
  struct Margins {
    int before;
    int after;
  };

  // Keeps the blocks that so many rows can see, from `row` on, but at least one.
  template <class Traits>
  KILN_DEVICE Margins narrow(const ForwardParams& params, int row, int rows) {
    constexpr unsigned kBlockN = Traits::kBlockN;
    const int end = row < queries.length ? end_key(params, row + rows - 1) : 0;
    const int last = static_cast<int>(max_of(end - 1, 0) / kBlockN);
    const int before = max_of(last_block - max_of(last, window_block), 0);
    last_block -= before;
    if (params.sink_tokens > 0) return {before, 0};
    const int first = static_cast<int>(max_of(first_key(params, row), 0) / kBlockN);
    const int after = max_of(min_of(first, last_block) - window_block, 0);
    window_block += after;
    return {before, after};
  }

  // Drops the variant's empty blocks from both ends of the window, but leaves one.
  template <class Traits>
  KILN_DEVICE void trim_window(const ForwardParams& params) {
    if (last_block <= window_block) return;
    const BoundVariant<Traits> variant(params, *this);
    last_block = variant.template skip_empty<-1>(first_row, last_block, window_block);
    window_block = variant.template skip_empty<1>(first_row, window_block, last_block);
  }
};

// Completes a work that has its head, its first row and its part. False if the sequence ends before
// that row, or is skipped.
template <class Traits>
KILN_DEVICE bool find_keys(const ForwardParams& params, int sequence, int end_row, Work& work) {
  constexpr unsigned kBlockN = Traits::kBlockN;
  const unsigned parts = Traits::kSplit == Feature::kOff ? 1 : parts_of(params);
  work.queries = RowRange::of<Traits::kGroupMode>(params.queries, sequence);
  if (work.first_row >= work.queries.length) return false;
  if (Traits::kSkip != Feature::kOff && work.queries.length <= params.skip_up_to) return false;
  work.sequence = sequence;
  work.keys = RowRange::of_keys<Traits::kGroupMode, Traits::kPaged>(params, sequence);
  work.batch = enabled<Traits::kGroupMode>(params.queries.starts != nullptr) ? 0 : sequence;

  const int last_row = min_of(end_row, work.queries.length) - 1;
  const unsigned first_key = max_of(work.first_key(params, work.first_row), 0);
  const unsigned end_key = clamp_to(work.end_key(params, last_row), 0, work.keys.length);
  const unsigned sinks = Traits::kMask == Feature::kOff ? 0 : params.sink_tokens;
  const unsigned end_block = ceil_div(end_key, kBlockN);
  const bool has_window = first_key < end_key;
  const unsigned window_block = has_window ? first_key / kBlockN : end_block;
  work.window_block = static_cast<int>(window_block);
  work.sink_blocks = static_cast<int>(min_of(ceil_div(sinks, kBlockN), window_block));
  // Rows that see no key still owe their zeros. They visit one block, which the mask hides, and so
  // need no path of their own.
  work.last_block = max_of(has_window ? static_cast<int>(end_block) : work.sink_blocks, 1) - 1;
  if constexpr (Traits::Hooks::kClassifies) work.trim_window<Traits>(params);
  if (parts > 1) work.keep_part(static_cast<int>(parts));
  return true;
}

// The same from a place, whose head counts from the first head of `first_sequence`, and whose row
// block counts each part of a split.
template <class Traits>
KILN_DEVICE bool locate_work(const ForwardParams& params, int first_sequence,
                             TileOrder::Place place, Work& work) {
  const unsigned parts = Traits::kSplit == Feature::kOff ? 1 : parts_of(params);
  work.head = static_cast<int>(place.head % params.num_heads_q);
  work.first_row = static_cast<int>(place.row_block / parts) * Traits::kBlockM;
  work.part = static_cast<int>(place.row_block % parts);
  return find_keys<Traits>(params,
                           first_sequence + static_cast<int>(place.head / params.num_heads_q),
                           work.first_row + Traits::kBlockM, work);
}

}  // namespace kiln

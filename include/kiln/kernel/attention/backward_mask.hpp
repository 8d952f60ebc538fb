// Backward's mask, on tiles of either side. It zeroes probabilities, and so works with any scale.
#pragma once

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// For one wave's kRows rows. A block that they all see whole costs a few comparisons. Queries past
// the end are not its concern: their shift is infinite.
template <class Traits, Side kSide, int kRows, int kColumns>
class BackwardMask {
 public:
  using Arch = typename Traits::Arch;
  using Tile = AccumulatorTile<Arch, kRows, kColumns>;

  KILN_DEVICE static void apply(const ForwardParams& params, const SequenceHead& head, Tile& p,
                                int first_row, int first_column) {
    const int query = kOfKeys ? first_column : first_row;
    const int key = kOfKeys ? first_row : first_column;
    // All from the tile's first key. Each later query's window lies one key further on.
    const int keys = head.keys.length - key;
    const int end = kWindowed ? head.end_key(params, query) - key : kMaxLength;
    const int start = head.first_key(params, query) - key;
    const int sinks = params.sink_tokens - key;
    const int lane = Arch::Lanes::lane_column(Arch::lane());

    if (min_of(keys, end) < kKeys) {
      keep_if(p, [&](int row, int column) {
        if (!kWindowed) return kOfKeys ? row < keys : column < keys - lane;
        return kOfKeys ? column > (row < keys ? row - end - lane : kColumns)
                       : column < min_of(end + row, keys) - lane;
      });
    }
    if (kWindowed && start + kQueries > 1) {
      keep_if(p, [&](int row, int column) {
        return kOfKeys ? column <= (row < sinks ? kColumns : row - start - lane)
                       : column < sinks - lane || column >= start + row - lane;
      });
    }
  }

 private:
  static constexpr bool kWindowed = Traits::kMask != Feature::kOff;
  static constexpr bool kOfKeys = kSide == Side::kKeys;
  static constexpr int kKeys = kOfKeys ? kRows : kColumns;
  static constexpr int kQueries = kOfKeys ? kColumns : kRows;

  template <class Visible>
  KILN_DEVICE static void keep_if(Tile& p, Visible visible) {
    p.for_each([&](float& probability, int slot, int column) {
      // On AMD each comparison that runs ahead holds scalar registers.
      if (column % 16 == 0) Arch::keep_strict_order();
      probability = visible(Tile::Rows::row(slot), column) ? probability : 0.F;
    });
  }
};

}  // namespace kiln

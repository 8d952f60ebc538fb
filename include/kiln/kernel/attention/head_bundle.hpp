// Tiles whose rows belong to several query heads.
#pragma once

#include <numeric>

#include "kiln/kernel/attention/work.hpp"
#include "kiln/numeric/divisor.hpp"

namespace kiln {

// Whether a strip passes over the blocks of its tile that it cannot see. With wider blocks they are
// too rare to pay for the looking, and a variant classes blocks for whole tiles.
template <class Traits>
inline constexpr bool kHasGaps = Traits::kBlockN < Traits::kBlockM && !Traits::Hooks::kClassifies;

// The heads of a bundle read the same K and V. Their queries are cut into strips, which go through
// all the heads before they step to the next queries, and a tile takes successive strips. So it
// spans fewer queries than it has rows: less of it lies past a sequence's end or behind a mask.
struct HeadBundle {
  static constexpr int kStripRows = 64;

  Divisor heads;
  // Whether the tile that lacks strips is the first, and not the last. It then starts before the
  // first query.
  bool short_tile_leads = false;

  struct Strip {
    int head;
    int first_row;
  };

  KILN_HOST_DEVICE int strips(int queries) const {
    return ceil_div(queries, kStripRows) * heads.value();
  }
  KILN_HOST_DEVICE int tiles(int queries, int tile_rows) const {
    return ceil_div(strips(queries), tile_rows / kStripRows);
  }

  // The queries that a tile spans, on average.
  double mean_span(int tile_rows) const {
    const int together = kStripRows * std::gcd(tile_rows / kStripRows, heads.value());
    return kStripRows + static_cast<double>(tile_rows - together) / heads.value();
  }

  // The strip that lies so many after another.
  KILN_DEVICE Strip after(Strip strip, int count) const {
    const int steps = heads.quotient(strip.head + count) - heads.quotient(strip.head);
    return {strip.head + count - steps * heads.value(), strip.first_row + steps * kStripRows};
  }

  // A strip before the first query is moved past the last, where rows are neither read nor written.
  KILN_DEVICE Strip strip_of(const Work& work, int index) const {
    const auto [head, row] = after({work.head, work.first_row}, index);
    return {head, row < 0 ? work.queries.length : row};
  }

  // As locate_work(), for a place that counts bundles. The work is that of the first strip, but
  // has the keys of all.
  template <class Traits>
  KILN_DEVICE bool locate(const ForwardParams& params, int first_sequence, TileOrder::Place place,
                          Work& work) const {
    constexpr int kStrips = Traits::kBlockM / kStripRows;
    const unsigned parts = Traits::kSplit == Feature::kOff ? 1 : parts_of(params);
    const unsigned head = place.head * heads.value();
    const int sequence = first_sequence + static_cast<int>(head / params.num_heads_q);
    Strip first{static_cast<int>(head % params.num_heads_q), 0};
    int count = static_cast<int>(place.row_block / parts) * kStrips;
    if (kHasGaps<Traits> && short_tile_leads) {
      const int all = strips(RowRange::of<Traits::kGroupMode>(params.queries, sequence).length);
      first.first_row = -Traits::kBlockM;  // after() only goes forwards.
      count += heads.value() * kStrips - (round_up(all, kStrips) - all);
    }
    first = after(first, count);
    work.head = first.head;
    work.first_row = max_of(first.first_row, 0);
    work.part = static_cast<int>(place.row_block % parts);
    const int end_row = after(first, kStrips - 1).first_row + kStripRows;
    if (!find_keys<Traits>(params, sequence, end_row, work)) return false;
    work.first_row = first.first_row;
    return true;
  }
};

}  // namespace kiln

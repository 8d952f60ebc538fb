// Tiles whose rows belong to several query heads.
#pragma once

#include <numeric>

#include "kiln/kernel/attention/work.hpp"
#include "kiln/numeric/divisor.hpp"

namespace kiln {

// The heads of a bundle read the same K and V. Their queries are cut into strips, which go through
// all the heads before they step to the next queries, and a tile takes successive strips. So it
// spans fewer queries than it has rows: less of it lies past a sequence's end or behind a mask.
struct HeadBundle {
  static constexpr int kStripRows = 64;

  Divisor heads;

  struct Strip {
    int head;
    int first_row;
  };

  KILN_HOST_DEVICE int tiles(int queries, int tile_rows) const {
    return ceil_div(ceil_div(queries, kStripRows) * heads.value(), tile_rows / kStripRows);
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

  // As locate_work(), for a place that counts bundles. The work is that of the first strip, but
  // has the keys of all.
  template <class Traits>
  KILN_DEVICE bool locate(const ForwardParams& params, int first_sequence, TileOrder::Place place,
                          Work& work) const {
    constexpr int kStrips = Traits::kBlockM / kStripRows;
    const unsigned parts = Traits::kSplit == Feature::kOff ? 1 : parts_of(params);
    const unsigned head = place.head * heads.value();
    const Strip first = after({static_cast<int>(head % params.num_heads_q), 0},
                              static_cast<int>(place.row_block / parts) * kStrips);
    work.head = first.head;
    work.first_row = first.first_row;
    work.part = static_cast<int>(place.row_block % parts);
    return find_keys<Traits>(params, first_sequence + static_cast<int>(head / params.num_heads_q),
                             after(first, kStrips - 1).first_row + kStripRows, work);
  }
};

}  // namespace kiln

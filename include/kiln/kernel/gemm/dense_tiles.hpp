// The tiles of a dense call in GEMM's warp-specialised pipeline, in the order of GemmScheduler.
//
// Nothing can be loaded before a block knows its first tile, and GemmScheduler takes a microsecond
// to find that. Here the host has done all that is the same for every tile.
#pragma once

#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/numeric/divisor.hpp"

namespace kiln {

class DenseTiles {
 public:
  // There are none.
  DenseTiles() = default;

  // The call has rows and columns. Their tiles' heights are multiples of `row_step`.
  DenseTiles(const GemmParams& call, int block_m, int block_n, int row_step, const GemmOrder& order)
      : rows_(call.m), columns_(block_n), stack_(stacked_tiles(call)), span_(order.span) {
    const auto row_tiles = static_cast<int>(most_row_tiles(call, block_m));
    const int down = row_tiles / stack_;
    const int across = column_tiles(call, block_n * span_);
    cut_ = EvenCut::of(rows_, row_tiles, row_step);
    count_ = down * across;
    band_ = Divisor(min_of(order.band, down));
    band_indices_ = Divisor(band_.value() * across);
    whole_bands_ = down / band_.value();
    last_band_ = Divisor(max_of(down % band_.value(), 1));
  }

  // As GemmScheduler's.
  KILN_HOST_DEVICE unsigned count() const { return count_; }

  KILN_HOST_DEVICE GemmTile at(int index, int member) const {
    const int band = band_indices_.quotient(index);
    const int in_band = index - band * band_indices_.value();
    const Divisor height = band < whole_bands_ ? band_ : last_band_;
    const int across = height.quotient(in_band);
    const int down = band * band_.value() + in_band - across * height.value();
    const int row = down * stack_ + (stack_ > 1 ? member : 0);
    const int column = across * span_ + (span_ > 1 ? member : 0);
    return {cut_.tile({0, rows_, 0}, row), column * columns_, 0};
  }

 private:
  int count_ = 0;
  int rows_ = 0;
  int columns_ = 0;  // Of a tile.
  int stack_ = 1;    // At most one of these two is 2.
  int span_ = 1;
  EvenCut cut_{};
  int whole_bands_ = 0;
  Divisor band_indices_;
  Divisor band_;  // Its height in stacks, like the next.
  Divisor last_band_;
};

}  // namespace kiln

// Which tile of C, and which part of its sums, each index stands for. A block takes one index, or
// every so many of them if it is persistent.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/params.hpp"
#include "kiln/kernel/gemm/row_tiles.hpp"

namespace kiln {

// A gated tile has half as many columns of C as rows of W: its gates, and then their up values.
KILN_HOST_DEVICE int tile_columns(const GemmParams& call, int block_n) {
  return call.is_gated() ? block_n / 2 : block_n;
}

KILN_HOST_DEVICE int column_tiles(const GemmParams& call, int block_n) {
  return tiles_over(call.c_columns(), tile_columns(call, block_n));
}

// Tiles that run together should share their rows of A and of W in L2.
struct GemmOrder {
  // Adjacent tiles that go to one chiplet, which is about as many as it has compute units.
  static constexpr unsigned kChipletRun = 32;

  int band = 8;      // Tiles go down this many rows of tiles, and then across.
  int chiplets = 1;  // Block i runs on chiplet i modulo this.
  int parts = 1;     // Of each sum that get an index of their own.
  int span = 1;      // Tiles side by side that one index stands for.
};

// What the host can say of GemmScheduler::count(). It must be below 2³¹.
KILN_HOST_DEVICE std::int64_t most_gemm_tiles(const GemmParams& call, int block_m, int block_n,
                                              const GemmOrder& order) {
  return most_row_tiles(call, block_m) / stacked_tiles(call) *
         column_tiles(call, block_n * order.span) * order.parts;
}

struct GemmTile {
  RowTile rows;
  int first_column;  // Of C.
  int part;

  // Which of W's rows is the tile's. Past the end the last one stands in.
  template <int kBlockN>
  KILN_DEVICE int channel(const GemmParams& call, unsigned row) const {
    const bool is_up = call.is_gated() && row >= kBlockN / 2;
    const unsigned column = first_column + row - (is_up ? kBlockN / 2 : 0);
    return static_cast<int>(min_of<unsigned>(column, call.c_columns() - 1)) +
           (is_up ? call.c_columns() : 0);
  }
};

// The steps along K of one part of a sum. It may have none.
struct StepRange {
  int first;
  int end;

  // Parts are cut at multiples of kScaleBlock columns. Their number may be a Divisor.
  template <int kBlockK>
  KILN_HOST_DEVICE static StepRange of(int k, int part, auto parts) {
    constexpr int kUnit = max_of(kBlockK, int{kScaleBlock});
    static_assert(kUnit % kBlockK == 0 && kUnit % kScaleBlock == 0);
    const unsigned units = tiles_over(k, kUnit);
    const auto start_of = [&](unsigned index) {
      return static_cast<int>(index * units / parts) * (kUnit / kBlockK);
    };
    return {start_of(part), min_of(start_of(part + 1), tiles_over(k, kBlockK))};
  }
};

// All lanes of a wave use it together, with the same arguments. It reads the call's indices.
template <class Arch, int kBlockM, int kBlockN, int kRowStep = kBlockM>
class GemmScheduler {
 public:
  KILN_DEVICE GemmScheduler(const GemmParams& call, const GemmOrder& order)
      : call_(call), order_(order), rows_(call) {}

  KILN_DEVICE unsigned count() const {
    return stacks() * column_tiles(call_, kBlockN * order_.span) * order_.parts;
  }

  // The index is below count(). A tile with no rows is to be passed over.
  KILN_DEVICE GemmTile operator[](unsigned index) const { return at(index, 0); }

  // One of the tiles that an index stands for. The last of a span may lie past C's columns.
  KILN_DEVICE GemmTile at(unsigned index, int member) const {
    const unsigned across = column_tiles(call_, kBlockN * order_.span);
    const unsigned down = stacks();
    const unsigned place = by_chiplet(index);
    const unsigned part = place / (down * across);
    const unsigned in_part = place - part * down * across;
    const unsigned band_start = in_part / across / order_.band * order_.band;
    const unsigned height = min_of<unsigned>(order_.band, down - band_start);
    const unsigned in_band = in_part - band_start * across;
    const int stack = rows_.stack();
    const int row = static_cast<int>(band_start + in_band % height) * stack + member % stack;
    const int column = static_cast<int>(in_band / height) * order_.span + member / stack;
    return {rows_[row], column * tile_columns(call_, kBlockN), static_cast<int>(part)};
  }

 private:
  KILN_DEVICE unsigned stacks() const {
    return static_cast<unsigned>(rows_.count()) / rows_.stack();
  }

  // The last round's runs are shorter, and what then remains keeps its order.
  KILN_DEVICE unsigned by_chiplet(unsigned index) const {
    const unsigned chiplets = order_.chiplets;
    if (chiplets == 1) return index;
    const unsigned in_round = index % (chiplets * GemmOrder::kChipletRun);
    const unsigned round_start = index - in_round;
    const unsigned run = min_of((count() - round_start) / chiplets, +GemmOrder::kChipletRun);
    const unsigned turn = in_round / chiplets;
    return turn < run ? round_start + in_round % chiplets * run + turn : index;
  }

  const GemmParams& call_;
  const GemmOrder& order_;
  RowTiles<Arch, kBlockM, kRowStep> rows_;
};

}  // namespace kiln

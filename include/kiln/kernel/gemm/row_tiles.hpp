// Cuts a call's rows into tiles, each of one group or expert. Tiles are numbered without gaps
// where that needs no kernel beforehand, and no index, whatever it holds, leads outside the rows.
//
// Groups with ends or counts start a tile afresh. Row indices, and sorted routes that have no ends,
// come in units of rows that have one group. A long unit is cut into tiles. Short ones are gathered
// into windows as high as a tile, and each run of one group in a window is a tile.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/params.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/tile/lanes.hpp"

namespace kiln {

struct RowTile {
  std::int64_t first = 0;  // Of A and C, or of the sorted routes.
  int count = 0;
  int group = 0;
};

// ceil_div() that cannot overflow.
KILN_HOST_DEVICE constexpr int tiles_over(int size, int tile) {
  return static_cast<int>(ceil_div<unsigned>(size, tile));
}

// Tiles that are as even as steps of so many rows allow.
struct EvenCut {
  int step;
  int least;   // Steps in a tile.
  int higher;  // So many tiles have one more, and come first.

  KILN_HOST_DEVICE static EvenCut of(int rows, unsigned tiles, int step) {
    const int steps = tiles_over(rows, step);
    const auto least = static_cast<int>(steps / tiles);
    return {step, least, steps - least * static_cast<int>(tiles)};
  }

  KILN_HOST_DEVICE int height(int index) const { return (least + (index < higher ? 1 : 0)) * step; }

  KILN_HOST_DEVICE RowTile tile(const RowTile& rows, int index) const {
    const int skipped = (index * least + min_of(index, higher)) * step;
    return {rows.first + skipped, clamp_to(rows.count - skipped, 0, height(index)), rows.group};
  }
};

struct RowUnits {
  int rows;        // Of a unit; 0 if the call has none.
  int per_window;  // Units.
  int tiles;       // That a window may have.

  KILN_HOST_DEVICE static RowUnits of(const GemmParams& call, int block_m) {
    if (call.groups.grouping != (call.is_routed() ? Grouping::kNone : Grouping::kRowIndices)) {
      return {};
    }
    const int rows = call.is_routed() ? call.routed.sorted.block : int{kGroupAlignment};
    const int per_window = max_of(block_m / rows, 1);
    return {rows, per_window, max_of(per_window, tiles_over(rows, block_m))};
  }

  KILN_HOST_DEVICE int windows(int call_rows) const {
    return tiles_over(call_rows, rows * per_window);
  }
};

// Tiles that share their weights lie above each other, in one group. The lower may have no rows.
KILN_HOST_DEVICE int stacked_tiles(const GemmParams& call) {
  return call.sharing == Sharing::kWeights ? 2 : 1;
}

// What the host can say of RowTiles::count(), or of the rows of DenseTiles.
KILN_HOST_DEVICE std::int64_t most_row_tiles(const GemmParams& call, int block_m) {
  const RowUnits units = RowUnits::of(call, block_m);
  if (units.rows > 0) return std::int64_t{units.windows(call.m)} * units.tiles;
  if (call.row_tiles > 0) return call.row_tiles;
  const std::int64_t groups = call.weight.groups;
  const int stack = stacked_tiles(call);
  const int height = stack * block_m;
  if (call.groups.grouping == Grouping::kEnds) {
    const std::int64_t rows =
        call.is_routed() ? std::int64_t{call.routed.tokens} * call.routed.top_k : call.m;
    return (call.m + min_of(groups, rows) * (height - 1)) / height * stack;
  }
  return (call.groups.grouping == Grouping::kMasked ? groups : 1) * tiles_over(call.m, height) *
         stack;
}

// All lanes of a wave use it together, with the same arguments. If a lower tile takes less time, in
// steps of kStep rows, the tiles of a group are made as even as those steps allow.
template <class Arch, int kBlockM, int kStep = kBlockM>
class RowTiles {
 public:
  KILN_DEVICE explicit RowTiles(const GemmParams& call) : call_(call) {
    const RowUnits units = RowUnits::of(call, kBlockM);
    if (units.rows > 0) {
      count_ = units.windows(used_rows()) * units.tiles;
    } else if (call.groups.grouping == Grouping::kNone) {
      count_ = tiles_of(call.m);
    } else {
      count_groups();
    }
    count_ = Arch::uniform(count_);
  }

  KILN_DEVICE int count() const { return count_; }
  KILN_DEVICE int stack() const { return kStep < kBlockM ? stacked_tiles(call_) : 1; }

  // The index is below count(). The tile may have no rows.
  KILN_DEVICE RowTile operator[](int index) const {
    const RowUnits units = RowUnits::of(call_, kBlockM);
    if (units.rows > 0) return uniform(in_units(units, index));
    if (call_.groups.grouping != Grouping::kNone) return uniform(in_groups(index));
    return part_of({0, call_.m, 0}, index, count_);
  }

 private:
  KILN_DEVICE int tiles_of(int rows) const { return round_up(tiles_over(rows, kBlockM), stack()); }

  KILN_DEVICE static RowTile part_of(const RowTile& rows, unsigned index, unsigned tiles) {
    const EvenCut cut =
        kStep < kBlockM ? EvenCut::of(rows.count, tiles, kStep) : EvenCut{kBlockM, 1, 0};
    return cut.tile(rows, static_cast<int>(index));
  }

  KILN_DEVICE static RowTile uniform(const RowTile& tile) {
    return {uniform_wide<Arch>(tile.first), Arch::uniform(tile.count), Arch::uniform(tile.group)};
  }

  KILN_DEVICE int used_rows() const {
    return call_.is_routed() ? clamp_to(*call_.routed.sorted.used_rows, 0, call_.m) : call_.m;
  }

  KILN_DEVICE int group_of_unit(int unit) const {
    return call_.is_routed() ? call_.routed.sorted.experts[unit]
                             : call_.groups.indices[unit * kGroupAlignment];
  }

  KILN_DEVICE RowTile in_units(const RowUnits& units, int index) const {
    const int used = used_rows();
    RowTile tile;
    if (units.per_window == 1) {
      const int unit = index / units.tiles;
      const int first = unit * units.rows;
      tile = part_of({first, min_of(units.rows, used - first), group_of_unit(unit)},
                     index % units.tiles, units.tiles);
    } else {
      // Most windows are one run. So all first runs come first, and the gaps last.
      const int windows = count_ / units.tiles;
      const int first_unit = index % windows * units.per_window;
      const int end_unit = min_of(first_unit + units.per_window, tiles_over(used, units.rows));
      int runs_to_go = index / windows;
      int previous = group_of_unit(first_unit);
      KILN_NO_UNROLL
      for (int unit = first_unit; unit < end_unit; ++unit) {
        const int group = group_of_unit(unit);
        if (group != previous) --runs_to_go;
        previous = group;
        if (runs_to_go != 0) continue;
        const int first = unit * units.rows;
        if (tile.count == 0) tile = {first, 0, group};
        tile.count += min_of(units.rows, used - first);
      }
    }
    return tile.group >= 0 && tile.group < call_.weight.groups ? tile : RowTile{};
  }

  KILN_DEVICE RowTile rows_of(int group) const {
    const std::int32_t* const indices = call_.groups.indices;
    const int index = clamp_to(indices[group], 0, call_.m);
    if (call_.groups.grouping == Grouping::kMasked)
      return {std::int64_t{group} * call_.m, index, group};
    const int first = group == 0 ? 0 : clamp_to(indices[group - 1], 0, index);
    return {first, index - first, group};
  }

  // Each lane looks after a run of groups.
  KILN_DEVICE int first_group_of(int lane) const {
    const unsigned run = tiles_over(call_.weight.groups, Arch::kWaveSize);
    return static_cast<int>(min_of<unsigned>(lane * run, call_.weight.groups));
  }

  KILN_DEVICE void count_groups() {
    std::uint32_t total = 0;
    for (int group = first_group_of(Arch::lane()); group < first_group_of(Arch::lane() + 1);
         ++group) {
      total += tiles_of(rows_of(group).count);
    }
    tiles_through_ = total;
    KILN_NO_UNROLL
    for (int step = 1; step < Arch::kWaveSize; step *= 2) {
      const std::uint32_t other = Arch::shuffle_xor(total, step);
      if ((Arch::lane() & step) != 0) tiles_through_ += other;
      total += other;
    }
    // Ends that fall back make groups overlap, and so too many tiles.
    count_ = static_cast<int>(min_of<std::int64_t>(total, most_row_tiles(call_, kBlockM)));
  }

  KILN_DEVICE RowTile in_groups(std::uint32_t index) const {
    const int lane = first_lane(Arch::ballot(tiles_through_ > index));
    std::uint32_t first_tile = Arch::shuffle_xor(tiles_through_, Arch::lane() ^ lane);
    KILN_NO_UNROLL
    for (int group = first_group_of(lane + 1) - 1; group >= first_group_of(lane); --group) {
      const RowTile rows = rows_of(group);
      const std::uint32_t tiles = tiles_of(rows.count);
      first_tile -= tiles;
      if (index - first_tile < tiles) return part_of(rows, index - first_tile, tiles);
    }
    return {};
  }

  const GemmParams& call_;
  int count_ = 0;
  std::uint32_t tiles_through_ = 0;  // Of this lane's groups and all before them.
};

}  // namespace kiln

// Whether Hopper's v3 cuts a call's last round of tiles, and among how many blocks.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kiln/host/piece_workspace.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/last_round.hpp"

namespace kiln::host {

struct LastRoundPlan {
  LastRound round{};
  double share = 1;  // Of a whole tile's time, what the round takes.
};

constexpr bool cuts_tiles(const ForwardConfig& config) {
  return is_warp_specialized(config) && config.split == Feature::kOff;
}

// A last round's time, in microseconds. The constants are from races on an H200.
class LastRoundCost {
 public:
  LastRoundCost(const ForwardConfig& config, int tiles, int keys)
      : tiles_(tiles),
        tile_(2e-6 * config.block_m * keys * (config.head_dim_qk + config.head_dim_v) *
              kUnitsOfSpeed / config.speed),
        read_(kReadPerColumn * config.head_dim_v),
        traffic_(kPerFloat * config.block_m * config.head_dim_v) {}

  double tile() const { return tile_; }

  // Idle SMs leave the others a faster clock.
  double whole(int units) const { return tile_ * (0.88 + 0.12 * tiles_ / units); }

  double cut(int workers) const {
    const bool straddles = workers % tiles_ != 0;
    const int pieces = ceil_div(workers, tiles_) + (straddles ? 1 : 0);
    const int slots = workers + (straddles ? tiles_ : 0);
    return tile_ * tiles_ / workers + kJoin + (straddles ? kSecondPiece : 0) + pieces * read_ +
           slots * traffic_;
  }

  // Of a tile. One more would cost as much as it saves.
  int best_pieces(int most) const {
    const double best = std::round(std::sqrt(tile_ / (read_ + tiles_ * traffic_)));
    return static_cast<int>(std::min<double>(best, most));
  }

 private:
  static constexpr double kUnitsOfSpeed = 132;  // A tile's speed is in TFLOP/s on so many SMs.
  static constexpr double kJoin = 3;
  static constexpr double kSecondPiece = 3.5;
  static constexpr double kReadPerColumn = 0.4 / 128;  // A wave reads its pieces one by one.
  static constexpr double kPerFloat = 1.8e-6;          // To L2 and back.

  int tiles_;
  double tile_;
  double read_;
  double traffic_;
};

inline LastRoundPlan plan_last_round(const ForwardParams& params, const ForwardConfig& config,
                                     std::int64_t all_tiles, const Device& device) {
  if (!cuts_tiles(config) || !PieceWorkspace::is_given(params)) return {};
  // Tiles of unlike lengths fill each other's gaps, so they are cut only if there is one round.
  const int units = device.compute_units;
  const auto tiles = static_cast<int>(all_tiles % units);
  if (tiles == 0 || (all_tiles > units && !has_like_tiles(params))) return {};

  const auto keys = static_cast<int>(rows_in_use(params, params.likely_keys, config.block_m));
  const int most_pieces =
      std::min(keys / config.block_n / LastRound::kLeastBlocks, PieceWorkspace::kMaxPieces);
  const int most_workers = std::min({units, PieceWorkspace::kMaxWorkers, tiles * most_pieces});
  const LastRoundCost cost(config, tiles, keys);
  const int aligned = tiles * cost.best_pieces(most_workers / tiles);

  LastRoundPlan best;
  double least = cost.whole(units);
  for (const int workers : {aligned, most_workers}) {
    if (workers <= tiles || cost.cut(workers) >= least) continue;
    least = cost.cut(workers);
    best = {.round = {.first_item = static_cast<unsigned>(all_tiles - tiles),
                      .tiles = static_cast<unsigned>(tiles),
                      .workers = static_cast<unsigned>(workers)},
            .share = least / cost.tile()};
  }
  return best;
}

}  // namespace kiln::host

// The ways in which an instance of sm_90a's own pipeline could cut up a call, and the fastest.
#pragma once

#include <algorithm>
#include <cmath>

#include "kiln/host/gemm_specialized_plan.hpp"

namespace kiln::host {

// It keeps references to its arguments. What it reads of them must be in plan_question().
class SpecializedPlanner {
 public:
  SpecializedPlanner(const GemmConfig& config, const GemmCall& call)
      : config_(config),
        call_(call),
        params_(call.params),
        rows_(likely_rows(call.params)),
        step_(width_step(config)),
        steps_(tiles_over(call.params.m, step_)) {}

  GemmPlan best() {
    const bool may_split = call_.split_k == 0 && call_.schedule != GemmSchedule::kPersistent;
    for (const Sharing sharing : {Sharing::kNothing, Sharing::kTokens, Sharing::kWeights}) {
      if (!can_share(config_, params_, sharing)) continue;
      if (sharing == Sharing::kTokens && has_weights_to_share()) continue;
      try_heights(std::max(call_.split_k, 1), sharing);
      if (!may_split) continue;
      for (const int parts : {2, 3, 4, 5, 6, 8}) {
        const GemmPlan plan = plan_of(parts, sharing);
        if (blocks(plan) > room(plan) * config_.blocks_per_cu) break;
        if (can_split(config_, params_, parts)) try_heights(parts, sharing);
      }
    }
    return best_;
  }

 private:
  // Groups of several tiles read their weights again and again, which costs more than their tokens.
  bool has_weights_to_share() const {
    return !params_.is_dense() && rows_.per_group > config_.block_m &&
           can_share(config_, params_, Sharing::kWeights);
  }

  // With the highest tiles.
  GemmPlan plan_of(int parts, Sharing sharing) const {
    const int least = round_up(tiles_over(params_.m, config_.block_m), stack_of(sharing));
    return {.split_k = parts,
            .persistent = parts == 1 && call_.schedule != GemmSchedule::kTilePerBlock,
            .sharing = sharing,
            .row_tiles = params_.is_dense() ? least : 0};
  }

  // More and lower tiles may fill the last round of compute units, or else one more round.
  void try_heights(int parts, Sharing sharing) {
    GemmPlan plan = plan_of(parts, sharing);
    if (cluster_of(plan) > kMostClusterBlocks) return;
    try_plan(plan);
    if (!params_.is_dense() || step_ == config_.block_m) return;
    const int stack = stack_of(sharing);
    const double per_round = room(plan) / (blocks(plan) / plan.row_tiles);
    const double rounds = std::ceil(blocks(plan) / room(plan));
    const auto try_up_to = [&](double most) {
      auto tiles = static_cast<int>(std::min<double>(most, steps_)) / stack * stack;
      // In a single round only the highest tile counts.
      if (tiles > 0 && tiles <= per_round) {
        tiles = round_up(ceil_div(steps_, ceil_div(steps_, tiles)), stack);
      }
      if (tiles <= plan.row_tiles) return;
      plan.row_tiles = tiles;
      try_plan(plan);
    };
    try_up_to(std::min<double>(plan.row_tiles + stack, rounds * per_round));
    try_up_to(rounds * per_round);
    if (parts == 1) try_up_to((rounds + 1) * per_round);
  }

  void try_plan(GemmPlan plan) {
    plan.nanoseconds = nanoseconds(plan);
    if (best_.nanoseconds == 0 || plan.nanoseconds < best_.nanoseconds) best_ = plan;
  }

  static int stack_of(Sharing sharing) { return sharing == Sharing::kWeights ? 2 : 1; }
  static int cluster_of(const GemmPlan& plan) {
    return plan.split_k * (plan.sharing == Sharing::kNothing ? 1 : 2);
  }

  // A cluster lies within one group of some sixteen units, and large ones leave remainders.
  double room(const GemmPlan& plan) const {
    const int cluster = cluster_of(plan);
    const int eighths = cluster <= 2 ? 8 : (cluster <= 4 ? 7 : 6);
    return std::max(call_.device.compute_units * eighths / 8, 1);
  }

  // Of one group. Those of a grouped call differ as if each row had drawn its group by lot.
  double row_tiles(const GemmPlan& plan) const {
    if (params_.is_dense()) return plan.row_tiles;
    const int stack = stack_of(plan.sharing);
    const double height = stack * std::min(config_.block_m, rows_.per_tile);
    const double spread = 1.2 * std::sqrt(rows_.per_group);
    double stacks = 0;
    for (const double side : {-1, 0, 1}) {
      stacks += std::ceil(std::max(rows_.per_group + side * spread, 1.) / height);
    }
    return stack * stacks / 3;
  }

  int columns(const GemmPlan& plan) const {
    const int span = plan.sharing == Sharing::kTokens ? 2 : 1;
    return round_up(column_tiles(params_, config_.block_n), span);
  }

  double blocks(const GemmPlan& plan) const {
    return rows_.groups * row_tiles(plan) * plan.split_k * columns(plan);
  }

  // Tokens are cheap to load if many blocks ask for the same ones at once, as in all but the
  // narrowest weights. Grouped calls were not raced with such weights.
  double token_loads(const GemmPlan& plan) const {
    return 0.16 + (params_.is_dense() ? 0.84 * std::min(4. / columns(plan), 1.) : 0);
  }

  // Memory is slower if several blocks ask for a token, which shows where A is most of the bytes.
  double token_reads(const GemmPlan& plan) const {
    const int askers = columns(plan) / (plan.sharing == Sharing::kTokens ? 2 : 1);
    return params_.is_dense() ? 1 + 0.3 * std::min(askers - 1, 3) : 1;
  }

  // Of the products of the busiest unit.
  double width(const GemmPlan& plan, double tokens, double rounds) const {
    if (!params_.is_dense()) return std::clamp<double>(tokens + step_ / 2., step_, config_.block_m);
    const double highest = ceil_div(steps_, plan.row_tiles);
    return step_ * (rounds == 1 ? highest : (highest + 1. * steps_ / plan.row_tiles) / 2);
  }

  // Roughly how often a tile's results would fill the shared memory that the ring leaves them. Each
  // helping waits for the one before. That shows with a short K, which only dense races had.
  double helpings(double sums) const {
    constexpr int kSharedBytes = 227 << 10;
    const int spare = kSharedBytes / config_.blocks_per_cu - ring_bytes(config_);
    return params_.is_dense() ? 2 * sums / spare : 0;
  }

  // Sharers wait for each other, most of all in a short call. In a long one, loading the tokens
  // once leaves power for a higher clock.
  static double drag(const GemmPlan& plan, double rounds) {
    if (plan.sharing == Sharing::kTokens) return 0.98 + 0.1 / rounds;
    return plan.sharing == Sharing::kWeights ? 1.01 + 0.014 / rounds : 1;
  }

  // The constants and the instances' speeds are fitted to choose well among the likely plans of
  // some 2,000 dense and grouped calls, on an H100 and an H200. The memory's are the H100's.
  double nanoseconds(const GemmPlan& plan) const {
    constexpr double kFlops = 8830;         // Of a unit in a nanosecond, like the next three.
    constexpr double kLoadedBytes = 68;     // From L2, while all units load.
    constexpr double kMemoryBytes = 23.4;   // Its share of the bandwidth.
    constexpr double kGatheredBytes = 220;  // What they cost the products.
    constexpr double kRereading = 0.14;     // Memory is slower if several blocks ask for a weight.
    constexpr double kFetchingWidth = 19;   // Fetching a slab takes as long as such a product,
    constexpr double kDecodingWidth = 135;  // and decoding it as long as this one.
    constexpr double kLoneDecoding = 1.58;  // Without the other block that should fill its gaps.
    constexpr double kIdleGain = 0.164;     // Idle units leave the others a higher clock.
    constexpr double kRefillNs = 956;       // Until a stage that was released is full again.
    constexpr double kStartNs = 1690;
    constexpr double kTileNs = 342;
    constexpr double kStoredSumNs = 0.067;
    constexpr double kHelpingNs = 100;
    constexpr double kMeetingNs = 1006;
    constexpr double kSentSumNs = 0.258;

    const PackedWeight& weight = params_.weight;
    const double units = call_.device.compute_units;
    const double all_blocks = blocks(plan);
    const double rounds = std::ceil(all_blocks / room(plan));
    const double together = std::min<double>(rounds, config_.blocks_per_cu);
    const double a_bytes = bytes_of(config_.a_dtype);
    const double w_bytes = bits_of(config_.w_dtype) / 8.;
    const double tokens = rows_.per_group / row_tiles(plan);
    const double wide = width(plan, tokens, rounds);
    const auto sharers = [&](Sharing what) { return plan.sharing == what ? 2 : 1; };

    // Of one column of a tile's A and W.
    const double alone = together < config_.blocks_per_cu ? kLoneDecoding : 1;
    const double work =
        config_.mx ? std::hypot(wide, kDecodingWidth) * alone : wide + kFetchingWidth;
    const double busy = std::min(all_blocks / units, 1.);
    const double multiplying = work * config_.block_n * a_bytes / (kFlops * config_.speed / 100) *
                                   (1 - kIdleGain * (1 - busy)) +
                               (params_.gathers_rows() ? tokens * a_bytes / kGatheredBytes : 0);
    const double loading = (token_loads(plan) * tokens * a_bytes / sharers(Sharing::kTokens) +
                            config_.block_n * w_bytes / sharers(Sharing::kWeights)) /
                           kLoadedBytes * busy;
    const double waiting = kRefillNs / ((config_.stages - 1) * together * config_.block_k);
    const double column = slowest(multiplying, loading, waiting) * drag(plan, rounds);

    const int parts = plan.split_k;
    const int unit = part_unit(config_);
    const double depth = ceil_div(tiles_over(weight.k, unit), parts) * unit;
    const double sums = wide * config_.block_n / parts;  // That a block stores.
    const double ending = kTileNs + kStoredSumNs * sums + kHelpingNs * helpings(sums);
    const double busiest = rounds * (depth * column + ending / together);
    const double rereads = std::min(row_tiles(plan) / stack_of(plan.sharing) - 1, 1.);
    const double bytes =
        rows_.groups * (w_bytes * weight.n * weight.k * (1 + kRereading * rereads) +
                        rows_.per_group * (a_bytes * weight.k * token_reads(plan) + 2. * weight.n));
    return kStartNs + slowest(busiest, bytes / (kMemoryBytes * units)) +
           (parts > 1 ? kMeetingNs + kSentSumNs * sums * (parts - 1) : 0);
  }

  const GemmConfig& config_;
  const GemmCall& call_;
  const GemmParams& params_;
  LikelyRows rows_;
  int step_;   // Of a tile's height.
  int steps_;  // In a dense call's rows.
  GemmPlan best_;
};

}  // namespace kiln::host

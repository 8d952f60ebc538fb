// How an instance would run a call, and about how long that would take: what the pipelines' own
// plans are made of.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/gemm_instances.hpp"
#include "kiln/host/checks.hpp"
#include "kiln/host/device.hpp"
#include "kiln/kernel/gemm/params.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln::host {

// A valid call, bound to its device. Its params lack what a plan decides.
struct GemmCall {
  GemmParams params{};
  std::int32_t split_k = 0;  // As in GemmArgs, like the next two.
  GemmSchedule schedule = GemmSchedule::kAuto;
  Workspace workspace{};

  std::span<const GemmInstance> instances{};
  Device device{};
  Family family{};
  Pipeline pipeline{};
};

struct GemmPlan {
  std::int32_t split_k = 1;
  std::size_t workspace_bytes = 0;  // If not 0, the parts meet there.
  bool persistent = false;
  Sharing sharing = Sharing::kNothing;
  std::int32_t row_tiles = 0;
  double nanoseconds = 0;
  bool outranks_portable = true;  // If it is v3's. Otherwise only its time counts.
};

inline bool has_block_scales(const GemmParams& params) {
  return params.a_scales.scaling == Scaling::kPerBlock ||
         params.weight.format.scaling == Scaling::kPerBlock;
}

// Whether the matrix is rows of whole, aligned 16-byte vectors, in rising order.
template <class Data>
bool has_vector_rows(const MatrixView<Data>& matrix, std::int64_t columns) {
  const auto is_whole = [&](std::int64_t elements) {
    return elements % 128 * bits_of(matrix.dtype) % 128 == 0;
  };
  return is_aligned(matrix.data, 16) && matrix.row_stride >= 0 && is_whole(matrix.row_stride) &&
         is_whole(columns);
}

inline constexpr const char* kNeedsVectorRows =
    "it needs A in rows of whole, aligned 16-byte vectors, in rising order";

// The rows of A and C, as far as the host can tell how the device will find them grouped.
struct LikelyRows {
  double groups;  // That have any.
  double per_group;
  int per_tile;  // The most that are sure to share a group.
};

inline LikelyRows likely_rows(const GemmParams& params) {
  const auto spread = [&](double rows, int per_tile) {
    const double all = params.weight.groups;
    const double busy = std::max(all * (1 - std::pow(1 - 1 / all, rows)), 1.0);
    return LikelyRows{busy, rows / busy, per_tile};
  };
  const double m = params.m;
  if (const RoutedRows& routed = params.routed; params.is_routed()) {
    return spread(static_cast<double>(routed.tokens) * routed.top_k,
                  params.groups.grouping == Grouping::kEnds ? INT32_MAX : routed.sorted.block);
  }
  switch (params.groups.grouping) {
    case Grouping::kEnds: return spread(m, INT32_MAX);
    case Grouping::kRowIndices: return spread(m, kGroupAlignment);
    case Grouping::kMasked: return spread(m * params.weight.groups / 2, INT32_MAX);
    case Grouping::kNone: break;
  }
  return {1, m, INT32_MAX};
}

inline double likely_tiles(const GemmConfig& config, const GemmParams& params) {
  const auto [groups, rows, per_tile] = likely_rows(params);
  const double whole = rows / std::min(config.block_m, per_tile);
  // Uneven groups each end in a tile that is half full.
  const double row_tiles = groups == 1 ? std::ceil(whole) : groups * std::max(whole + 0.5, 1.0);
  return std::ceil(row_tiles) * ceil_div(params.weight.n, config.block_n);
}

// The largest, and more where others come close.
template <class... Times>
double slowest(Times... times) {
  return std::sqrt(std::sqrt(((times * times * times * times) + ...)));
}

// What one compute unit does in a nanosecond.
struct UnitRates {
  double flops;         // Of 16-bit products, at a speed of 100.
  double loaded_bytes;  // From L2 or beyond, if the others leave it the bandwidth.
  double memory_bytes;  // Its share of that bandwidth.
  double tile_ns;       // To fill a tile's pipeline, and to store its sums.
  double sum_ns;        // To start the kernel that adds up the parts.
};

// The slower of the busiest compute unit and the memory, and then the sum of the parts.
inline double estimated_ns(const GemmConfig& config, const GemmCall& call, const GemmPlan& plan,
                           double tiles, const UnitRates& rates) {
  const PackedWeight& weight = call.params.weight;
  const int units = call.device.compute_units;
  const int parts = plan.workspace_bytes > 0 ? plan.split_k : 1;
  const double a_bytes = bits_of(call.params.a.dtype) / 8.;
  const double w_bytes = bits_of(weight.format.dtype) / 8.;
  const double steps = ceil_div(ceil_div(weight.k, config.block_k), parts);
  const double depth = steps * config.block_k;

  const double flops = rates.flops * config.speed / 100 * 2 / bytes_of(config.a_dtype);
  const double multiplying = 2 * depth * config.block_m * config.block_n / flops;
  const double loading =
      depth * (config.block_m * a_bytes + config.block_n * w_bytes) / rates.loaded_bytes;
  const double turns = std::ceil(tiles * parts / units);
  const double busiest = turns * std::max(multiplying, loading) +
                         std::ceil(turns / config.blocks_per_cu) * rates.tile_ns;

  const double bandwidth = rates.memory_bytes * units;
  const double streaming =
      likely_rows(call.params).groups * weight.n * weight.k * w_bytes / bandwidth;
  const double written_and_read = 2 * static_cast<double>(plan.workspace_bytes);
  const double summing = parts > 1 ? rates.sum_ns + written_and_read / bandwidth : 0;
  return std::max(busiest, streaming + rates.tile_ns) + summing;
}

// Where so many parts would meet.
inline std::size_t partials_bytes(const GemmParams& params, int split_k) {
  return split_k <= 1 ? 0 : sizeof(float) * split_k * params.c_rows() * params.weight.n;
}

// The caller's split, which choose() refuses if it lacks room, or else the fastest that the
// workspace has room for. `time_of` takes a plan.
template <class TimeOf>
GemmPlan with_best_split(const GemmConfig& config, const GemmCall& call, bool persistent,
                         const TimeOf& time_of) {
  const auto planned = [&](int split_k) {
    GemmPlan plan{split_k, partials_bytes(call.params, split_k), persistent};
    plan.nanoseconds = time_of(plan);
    return plan;
  };
  GemmPlan best = planned(std::max(call.split_k, 1));
  // Once every unit has a tile, parts could only even out the last round, in a huge workspace.
  const bool fills_device = likely_tiles(config, call.params) >= call.device.compute_units;
  // Only the device knows how many tiles groups and routes have.
  if (call.split_k != 0 || fills_device || !call.params.is_dense()) return best;
  const int steps = ceil_div(call.params.weight.k, config.block_k);
  for (const int split_k : {2, 3, 4, 6, 8, 12, 16, 24, 32, kMaxSplitK}) {
    const GemmPlan plan = planned(split_k);
    if (split_k > steps || plan.workspace_bytes > call.workspace.bytes) break;
    if (plan.nanoseconds < best.nanoseconds) best = plan;
  }
  return best;
}

}  // namespace kiln::host

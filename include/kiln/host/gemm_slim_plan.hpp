// Which calls the slim GEMM takes, how it divides them, and about how long they take.
#pragma once

#include <bit>

#include "kiln/host/gemm_specialized_plan.hpp"
#include "kiln/kernel/gemm/slim_stages.hpp"

namespace kiln::host {

// Why an instance of the call's types and features cannot serve it, or null.
inline const char* slim_refusal(const GemmConfig& config, const GemmCall& call) {
  const GemmParams& params = call.params;
  if (!params.is_dense()) return "it needs a call without groups";
  if (params.m > config.block_m) return "it needs fewer rows";
  if (const char* reason = layout_refusal(params.weight)) return reason;
  if (!has_vector_rows(params.a, params.weight.k)) return kNeedsVectorRows;
  // So that a distance within a wave's stripes fits 32 bits.
  if (params.weight.k >= 1 << 22) return "its sizes and strides are too large";
  if (call.split_k != 0 || call.schedule != GemmSchedule::kAuto) {
    return "it needs split_k and the schedule left to Kiln";
  }
  return nullptr;
}

// A block for each compute unit, as far as its waves can hold the stripes. Teams each read all of
// A, so there are no more than it takes.
inline SlimGemmShares slim_shares(const GemmConfig& config, int n, const Device& device) {
  const int stripes = tiles_over(n, kStripeRows);
  const int wave_stripes = config.block_n / kStripeRows;
  const int most = wave_stripes << std::countr_zero<unsigned>(config.waves);
  const int rounds = ceil_div(stripes, most * device.compute_units);
  const int block_stripes = ceil_div(stripes, rounds * device.compute_units);
  const unsigned teams = ceil_div(block_stripes, wave_stripes);
  return {block_stripes, static_cast<int>(std::bit_width(teams - 1))};
}

// The constants are fitted together with SpecializedPlanner's.
inline GemmPlan slim_plan(const GemmConfig& config, const GemmCall& call) {
  constexpr double kStripeColumnNs = 0.2;  // Of a unit, at a speed of 100.
  constexpr double kTokenStripes = 0.334;  // A wave's tokens cost as much as so many stripes.
  constexpr double kLoadedBytes = 89;      // Of a unit in a nanosecond.
  constexpr double kMemoryBytes = 24;      // Its share of an H100's bandwidth.
  constexpr double kRoundNs = 438;
  constexpr double kStartNs = 1543;

  const PackedWeight& weight = call.params.weight;
  const int units = call.device.compute_units;
  const auto [block_stripes, team_bits] = slim_shares(config, weight.n, call.device);
  const int teams = 1 << team_bits;
  const double rounds = tiles_over(weight.n, kStripeRows * block_stripes * units);
  const double turns = tiles_over(weight.k, config.block_k * config.waves / teams);
  const double channel_bytes = weight.k * (bits_of(config.w_dtype) / 8.);
  const double token_bytes = 1. * call.params.m * weight.k * bytes_of(config.a_dtype);

  const double multiplying = turns * config.block_k * config.waves * kStripeColumnNs *
                             (ceil_div(block_stripes, teams) + kTokenStripes) * 100 / config.speed;
  const double loading =
      (block_stripes * kStripeRows * channel_bytes + teams * token_bytes) / kLoadedBytes;
  const double streaming = weight.n * channel_bytes / (kMemoryBytes * units);
  const double time =
      kStartNs + rounds * kRoundNs + slowest(rounds * multiplying, rounds * loading, streaming);
  // An explanation also ranks it for calls that it refuses.
  const int passes = tiles_over(call.params.m, config.block_m);
  // With so few channels, v2 may do better by splitting K over the idle units.
  const bool is_narrow = tiles_over(weight.n, kStripeRows) <= units / 8;
  return {.nanoseconds = passes * time, .outranks_portable = passes == 1 && !is_narrow};
}

}  // namespace kiln::host

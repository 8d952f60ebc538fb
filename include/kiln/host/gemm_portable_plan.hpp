// Which calls the portable pipeline's specialised instances take, and how its instances run them.
#pragma once

#include "kiln/host/gemm_plan.hpp"

namespace kiln::host {

// It takes every layout of an MX weight. Rows of MX activations are whole blocks.
inline const char* portable_mx_refusal(const GemmParams& params) {
  const MatrixView<const void>& a = params.a;
  if (a.dtype == DataType::kE2m3) {
    const bool fits = is_aligned(a.data, 8) && a.row_stride % kMxBlock == 0;
    return fits ? nullptr : "it needs A's rows aligned to 8 bytes";
  }
  return has_vector_rows(a, params.weight.k) ? nullptr : kNeedsVectorRows;
}

// Why a specialised instance of the call's types and features cannot serve it, or null.
inline const char* portable_refusal(const GemmConfig& config, const GemmCall& call) {
  const GemmParams& params = call.params;
  if (config.mx) return portable_mx_refusal(params);
  if (params.weight.layout != WeightLayout::kStripes16) return "it needs stripes of 16 rows";
  if (!has_vector_rows(params.a, params.weight.k)) return kNeedsVectorRows;
  if (params.is_gated() && params.c_columns() % 16 != 0) return "it needs gates in whole stripes";
  if (is_fnuz(config.a_dtype) && config.family == Family::kGfx9 &&
      call.device.target != Target::kGfx942) {
    return "it needs gfx942's 8-bit matrix instructions";
  }
  return nullptr;
}

inline GemmPlan portable_plan(const GemmConfig& config, const GemmCall& call) {
  // Round figures for a data-centre card. Only their ratios decide anything.
  constexpr UnitRates kRates{
      .flops = 3000, .loaded_bytes = 40, .memory_bytes = 20, .tile_ns = 1500, .sum_ns = 2500};
  const double tiles = likely_tiles(config, call.params);
  return with_best_split(
      config, call, call.schedule == GemmSchedule::kPersistent,
      [&](const GemmPlan& plan) { return estimated_ns(config, call, plan, tiles, kRates); });
}

}  // namespace kiln::host

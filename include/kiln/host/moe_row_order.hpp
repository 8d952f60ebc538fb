// When a layer keeps its rows in the order of the sorted routes. On sm_90a the copy engine can then
// load them, and unlike a gather that takes no time from the running products.
#pragma once

#include <cstdint>

#include "kiln/host/gemm_plan.hpp"
#include "kiln/host/gemm_scaled_plan.hpp"

namespace kiln::host {

struct SortedMatrices {
  bool x = false;  // A copy of it.
  bool hidden = false;
};

inline bool takes_sorted_rows(const GemmConfig& config) {
  return config.pipeline == Pipeline::kV3 && !is_scaled(config);
}

// What the arguments alone tell of one of the layer's products: that such an instance may serve it,
// and that arithmetic sets its pace. With fewer rows the gather hides behind the weights' loads.
inline bool may_gain_by_sorted_rows(const FusedMoeArgs& args, DataType a, const PackedWeight& w) {
  constexpr std::int64_t kLeastRows = 128;  // Of an expert whose elements are as wide as A's.
  const bool may_be_served = w.format.scaling == Scaling::kMx
                                 ? bits_of(a) == 16 && w.layout == WeightLayout::kStripes16Paired
                                 : a == w.format.dtype && w.layout == WeightLayout::kStripes16;
  const std::int64_t routes = std::int64_t{args.routes.tokens} * args.routes.top_k;
  return may_be_served && args.pipeline != Pipeline::kV2 &&
         routes * bits_of(a) >= kLeastRows * w.groups * bits_of(w.format.dtype);
}

// Of x to its sorted rows, on an H100.
inline double copy_ns(const FusedMoeArgs& args) {
  constexpr double kBytesPerNs = 3000;
  constexpr double kStartNs = 2000;
  const double rows = args.routes.tokens * (1. + args.routes.top_k);
  return kStartNs + rows * args.gate_up.k * bytes_of(args.x.dtype) / kBytesPerNs;
}

}  // namespace kiln::host

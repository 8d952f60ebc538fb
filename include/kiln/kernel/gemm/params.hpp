// What a GEMM kernel is told. Dense, grouped and routed products differ only in the rows that a
// tile takes, and in what becomes of its sums.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"
#include "kiln/moe.hpp"

namespace kiln {

// The rows of a mixture of experts. Any other call has no stage.
struct RoutedRows {
  SortedRoutes<const std::int32_t, const float> sorted{};
  std::int32_t tokens = 0;
  std::int32_t top_k = 0;
  MoeStage stage{};
  Activation activation{};
  // kDown stores weight · y in the route's own row of C, for a later kernel to add up. If this is
  // not negative, it adds that slot's routes to their tokens' rows, and passes over the others.
  std::int32_t only_slot = -1;
  // Whether the matrix has a row for each sorted row, in their order. A's scales keep their own
  // order, and padding is never written and may hold anything. Only for sm_90a's own pipeline.
  bool a_is_sorted = false;
  bool c_is_sorted = false;
};

// What the two blocks of a pair have in common on sm_90a. Each loads half of it for both.
enum class Sharing : std::uint8_t { kNothing, kTokens, kWeights };

struct GemmParams {
  std::int32_t m = 0;  // The sorted routes' capacity, if there are any.
  MatrixView<const void> a{};
  ActivationScales<const float> a_scales{};
  PackedWeight weight{};
  MatrixView<void> c{};
  GemmBias bias{};
  Groups groups{};  // Routed rows may have ends, which then stand in for their blocks' experts.
  RoutedRows routed{};

  std::int32_t split_k = 1;
  // [split_k, rows of C, n]: where the parts meet. Null if they meet in a cluster, or are one.
  float* partials = nullptr;
  bool persistent = false;
  Sharing sharing = Sharing::kNothing;
  std::int32_t row_tiles = 0;  // Of a dense call on sm_90a's own pipeline. 0 is as few as will do.
  std::int64_t first_block = 0;

  KILN_HOST_DEVICE bool is_mx() const { return weight.format.scaling == Scaling::kMx; }
  KILN_HOST_DEVICE bool is_routed() const { return routed.stage != MoeStage{}; }
  KILN_HOST_DEVICE bool is_dense() const {
    return !is_routed() && groups.grouping == Grouping::kNone;
  }
  KILN_HOST_DEVICE bool gathers_rows() const { return is_routed() && !routed.a_is_sorted; }
  KILN_HOST_DEVICE bool is_gated() const { return routed.stage == MoeStage::kGateUp; }
  KILN_HOST_DEVICE bool is_activated() const {
    return is_gated() || routed.stage == MoeStage::kGateOnly;
  }
  // Whether the finished sums have more to do than an activation or a route's weight.
  KILN_HOST_DEVICE bool has_scales_or_bias() const {
    return a_scales.scaling == Scaling::kPerRow || weight.format.scaling == Scaling::kPerRow ||
           bias.data != nullptr;
  }
  KILN_HOST_DEVICE int c_columns() const { return is_gated() ? weight.n / 2 : weight.n; }
  // Of a call that is not routed.
  KILN_HOST_DEVICE std::int64_t c_rows() const {
    return std::int64_t{m} * (groups.grouping == Grouping::kMasked ? weight.groups : 1);
  }
};

}  // namespace kiln

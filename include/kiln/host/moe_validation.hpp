// Checks a sort of routes, and a product on sorted routes. Every refusal starts with the name of
// the field at fault.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string>

#include "kiln/host/gemm_validation.hpp"
#include "kiln/host/index_array.hpp"
#include "kiln/host/moe_workspace.hpp"

namespace kiln::host {

inline constexpr std::int32_t kMaxExperts = 1 << 30;

template <class Routed>
Status check_route_count(const Routed& routed) {
  KILN_RETURN_IF_ERROR(check_at_least("tokens", routed.tokens, 0));
  KILN_RETURN_IF_ERROR(check_at_least("top_k", routed.top_k, 1));
  KILN_RETURN_IF_ERROR(check_limit("top_k", routed.top_k, kMaxTopK));
  return check_limit("tokens", routed.tokens, std::min(kMaxTokens, kMaxGemmRows / routed.top_k));
}

inline Status check_activation(const Activation& activation) {
  if (activation.kind < ActivationKind::kNone || activation.kind > ActivationKind::kSwiglu) {
    return invalid_argument("activation.kind", std::to_string(static_cast<int>(activation.kind)) +
                                                   " is not an activation");
  }
  if (activation.kind != ActivationKind::kSwiglu) return {};
  if (!std::isfinite(activation.alpha))
    return invalid_argument("activation.alpha", "must be finite");
  if (activation.limit >= 0) return {};
  return invalid_argument("activation.limit", "must not be negative or NaN");
}

inline int expert_bytes(const Routes& routes) { return routes.wide_experts ? 8 : 4; }

inline std::array<NamedPointer, 2> pointers_of(const Routes& routes, bool weighted) {
  const bool any = routes.tokens > 0;
  return {{{"routes.experts", routes.experts, expert_bytes(routes), any},
           {"routes.weights.data", weighted ? routes.weights.data : nullptr,
            bytes_of(routes.weights.dtype), any && weighted}}};
}

// Their count is valid.
inline Status check_routes(const Routes& routes, bool weighted) {
  KILN_RETURN_IF_ERROR(check_stride("routes.experts_stride", routes.experts_stride, routes.tokens));
  if (weighted) {
    KILN_RETURN_IF_ERROR(check_wide_type("routes.weights.dtype", routes.weights.dtype));
    KILN_RETURN_IF_ERROR(
        check_stride("routes.weights.row_stride", routes.weights.row_stride, routes.tokens));
  }
  return check_pointers(pointers_of(routes, weighted));
}

inline Status check_keeps_routes(const Region& output, const Routes& routes, bool weighted) {
  const std::int64_t bytes = expert_bytes(routes);
  return check_apart(output, {{"routes.experts", routes.experts, routes.top_k * bytes,
                               routes.tokens, routes.experts_stride * bytes},
                              weighted ? matrix_region("routes.weights.data", routes.weights,
                                                       routes.tokens, routes.top_k)
                                       : Region{}});
}

template <class Sorted>
Status check_sorted_sizes(const Sorted& sorted) {
  if (sorted.block < kSortBlockUnit || sorted.block % kSortBlockUnit != 0) {
    return invalid_argument("sorted.block", "must be a positive multiple of 16, but is " +
                                                std::to_string(sorted.block));
  }
  KILN_RETURN_IF_ERROR(check_limit("sorted.block", sorted.block, kMaxGemmRows));
  KILN_RETURN_IF_ERROR(check_at_least("sorted.capacity", sorted.capacity, 0));
  return check_limit("sorted.capacity", sorted.capacity, kMaxGemmRows);
}

template <class Int, class Float>
std::array<NamedPointer, 4> pointers_of(const SortedRoutes<Int, Float>& sorted) {
  return {{{"sorted.rows", sorted.rows, 4, sorted.capacity > 0},
           {"sorted.experts", sorted.experts, 4, sorted.capacity > 0},
           {"sorted.used_rows", sorted.used_rows, 4, true},
           {"sorted.weights", sorted.weights, 4, false}}};
}

template <class Sorted>
std::array<Region, 4> regions_of(const Sorted& sorted) {
  const std::int64_t rows = sorted.capacity;
  return {{{"sorted.rows", sorted.rows, 4 * rows},
           {"sorted.experts", sorted.experts, 4 * ceil_div<std::int64_t>(rows, sorted.block)},
           {"sorted.used_rows", sorted.used_rows, 4},
           {"sorted.weights", sorted.weights, 4 * rows}}};
}

inline std::array<NamedPointer, 7> pointers_of(const MoeSortArgs& args) {
  return joined<6, 1>(
      joined(pointers_of(args.routes, args.sorted.weights != nullptr), pointers_of(args.sorted)),
      {{{"workspace.data", args.workspace.data, 4, false}}});
}

// All that moe_sort_workspace_bytes() needs to be right.
inline Status validate_shape(const MoeSortArgs& args) {
  KILN_RETURN_IF_ERROR(within("routes", check_route_count(args.routes)));
  KILN_RETURN_IF_ERROR(check_at_least("num_experts", args.num_experts, 1));
  return check_limit("num_experts", args.num_experts, kMaxExperts);
}

inline Status validate(const MoeSortArgs& args) {
  const bool weighted = args.sorted.weights != nullptr;
  KILN_RETURN_IF_ERROR(validate_shape(args));
  KILN_RETURN_IF_ERROR(check_routes(args.routes, weighted));
  KILN_RETURN_IF_ERROR(check_sorted_sizes(args.sorted));
  KILN_RETURN_IF_ERROR(check_at_least(
      "sorted.capacity", args.sorted.capacity,
      sorted_capacity(count_routes(args.routes), args.num_experts, args.sorted.block)));
  KILN_RETURN_IF_ERROR(
      check_room(args.workspace, sort_bytes(args.routes, args.num_experts), false));
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));

  const auto [rows, experts, used_rows, weights] = regions_of(args.sorted);
  const std::array outputs{workspace_region(args.workspace), rows, experts, used_rows, weights};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    KILN_RETURN_IF_ERROR(check_keeps_routes(outputs[i], args.routes, weighted));
    for (std::size_t j = i + 1; j < outputs.size(); ++j) {
      KILN_RETURN_IF_ERROR(check_apart(outputs[i], {outputs[j]}));
    }
  }
  return {};
}

inline GemmOperands operands_of(const MoeGemmArgs& args) {
  const bool down = args.stage == MoeStage::kDown;
  return {.a = args.a,
          .a_scales = args.a_scales,
          .weight = args.weight,
          .c = args.c,
          .bias = args.bias,
          .workspace = args.workspace,
          .a_rows = down ? count_routes(args) : args.tokens,
          .c_rows = down ? args.tokens : count_routes(args),
          .c_columns = args.stage == MoeStage::kGateUp ? args.weight.n / 2 : args.weight.n,
          .scales_16_bit_rows = true};
}

inline bool has_no_output(const MoeGemmArgs& args) {
  return args.tokens == 0 || args.weight.n == 0;
}

inline std::array<NamedPointer, 11> pointers_of(const MoeGemmArgs& args) {
  return joined(pointers_of(operands_of(args)), pointers_of(args.sorted));
}

inline std::size_t down_bytes(const MoeGemmArgs& args) {
  if (args.stage != MoeStage::kDown || has_no_output(args)) return 0;
  return DownLayout(nullptr, count_routes(args), args.c.dtype, args.weight.n).bytes;
}

// All that moe_gemm_workspace_bytes() needs to be right.
inline Status validate_shape(const MoeGemmArgs& args) {
  if (args.stage < MoeStage::kGateOnly || args.stage > MoeStage::kDown) {
    return invalid_argument("stage", "must be gate only, gate and up, or down");
  }
  KILN_RETURN_IF_ERROR(check_route_count(args));
  KILN_RETURN_IF_ERROR(check_types_and_shape(operands_of(args)));
  if (args.stage == MoeStage::kGateUp && args.weight.n % 2 != 0) {
    return invalid_argument("weight.n", "must be even to hold gates and up values, but is " +
                                            std::to_string(args.weight.n));
  }
  return check_limit("tokens", args.tokens, kMaxSpan / std::max(args.weight.n, 1) / args.top_k);
}

inline Status validate(const MoeGemmArgs& args) {
  KILN_RETURN_IF_ERROR(validate_shape(args));
  KILN_RETURN_IF_ERROR(check_sorted_sizes(args.sorted));
  KILN_RETURN_IF_ERROR(check_pipeline(args.pipeline));
  if (args.stage != MoeStage::kDown) KILN_RETURN_IF_ERROR(check_activation(args.activation));
  const GemmOperands operands = operands_of(args);
  KILN_RETURN_IF_ERROR(check_operands(operands));
  KILN_RETURN_IF_ERROR(check_room(args.workspace, down_bytes(args), false));
  if (has_no_output(args)) return {};
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args.sorted)));
  const auto [rows, experts, used_rows, weights] = regions_of(args.sorted);
  return check_not_overwritten(operands, {rows, experts, used_rows, weights});
}

// What KILN_CHECK=1 checks. A block whose expert is negative is passed over on purpose.
inline Status check_sorted_routes(const MoeGemmArgs& args) {
  const auto& sorted = args.sorted;
  IndexArray used;
  KILN_RETURN_IF_ERROR(used.read("sorted.used_rows", sorted.used_rows, 1));
  KILN_RETURN_IF_ERROR(used.check(0, 0, sorted.capacity));
  IndexArray experts;
  IndexArray rows;
  KILN_RETURN_IF_ERROR(experts.read("sorted.experts", sorted.experts,
                                    ceil_div<std::int64_t>(used[0], sorted.block)));
  KILN_RETURN_IF_ERROR(rows.read("sorted.rows", sorted.rows, used[0]));
  for (int row = 0; row < used[0]; ++row) {
    const int block = row / sorted.block;
    if (experts[block] < 0) continue;
    KILN_RETURN_IF_ERROR(experts.check(block, 0, args.weight.groups - 1));
    const SortedRow route = SortedRow::of(static_cast<std::int32_t>(rows[row]));
    if (route.token < args.tokens && route.slot >= args.top_k) {
      return invalid_argument("sorted.rows[" + std::to_string(row) + "]",
                              "has the slot " + std::to_string(route.slot) + ", but top_k is " +
                                  std::to_string(args.top_k));
    }
  }
  return {};
}

}  // namespace kiln::host

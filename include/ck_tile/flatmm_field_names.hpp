// Upstream's names for the fields of the native GEMM calls.
#pragma once

#include <string_view>
#include <type_traits>
#include <utility>

#include "ck_tile/flatmm_calls.hpp"

namespace kiln::upstream {

// Any other word stays as it is.
template <class Call>
std::string_view flatmm_field(std::string_view native) {
  constexpr bool kGrouped =
      std::is_same_v<Call, GroupedProduct> || std::is_same_v<Call, ProductList>;
  static constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"m", "M"},
      {"split_k", "k_batch"},
      {"schedule", "persistent"},
      {"a.dtype", "data_type"},
      {"a.data", "a_ptr"},
      {"a.row_stride", "stride_A"},
      {"a_scales.scaling", "scale_m"},
      {"a_scales.data", "scale_m"},
      {"a_scales.mx_data", "scale_m"},
      {"weight.n", "N"},
      {"weight.k", "K"},
      {"weight.groups", kGrouped ? "group_count" : "NumExperts"},
      {"weight.data", kGrouped ? "b_shuffle_ptr" : "b_ptr"},
      {"weight.format.scaling", "scale_n"},
      {"weight.scales", "scale_n"},
      {"weight.mx_scales", "scale_n"},
      {"c.data", "c_ptr"},
      {"c.row_stride", "stride_C"},
      {"bias.data", "exp_bias"},
      {"groups.indices", "M_indices"},
      {"tokens", "NumTokens"},
      {"top_k", "TopK"},
      {"sorted.block", "block_m"},
      {"sorted.capacity", "M"},
      {"sorted.rows", "p_sorted_token_ids"},
      {"sorted.experts", "p_sorted_expert_ids"},
      {"sorted.used_rows", "p_max_token_id"},
      {"sorted.weights", "p_sorted_expert_weights"},
  };
  for (const auto& [from, to] : kNames) {
    if (from == native) return to;
  }
  return native;
}

}  // namespace kiln::upstream

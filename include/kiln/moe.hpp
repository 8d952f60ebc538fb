// Mixture-of-experts layers on packed weights. Link tile_flatmm_instances to use them.
//
// Each token has top_k slots, and each slot a route: an expert and a weight. Slot s of token t is
// row t · top_k + s of whatever has a row for each route.
//
//   out[t] = Σₛ weight[t, s] · down[e] · activation(gate_up[e] · x[t]),   e = expert[t, s]
//
// Every run gives the same bits, and every call can be captured in a graph.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/gemm.hpp"

namespace kiln {

inline constexpr std::int32_t kMaxTokens = (1 << 24) - 1;
inline constexpr std::int32_t kMaxTopK = 255;

// The routes in the order of their experts, and then of their tokens, as AITER's moe_sorting gives
// them. Padding fills each expert's last block; it has the token `tokens` and the weight 0.
template <class Int, class Float>
struct SortedRoutes {
  std::int32_t block = 0;     // The rows of a block: a multiple of 16.
  std::int32_t capacity = 0;  // The rows that the arrays have room for.
  Int* rows = nullptr;        // [capacity]: the token in bits 0–23, and the slot in bits 24–31.
  Int* experts = nullptr;     // [⌈capacity / block⌉]: each block's expert.
  Int* used_rows = nullptr;   // [1]: the rows in use, padding included.
  Float* weights = nullptr;   // [capacity]. Optional.
};

// [tokens, top_k]. A route whose expert is negative, or past the last one, adds nothing.
struct Routes {
  std::int32_t tokens = 0;
  std::int32_t top_k = 0;
  const void* experts = nullptr;  // 32-bit integers, or 64-bit ones with `wide_experts`.
  bool wide_experts = false;
  std::int64_t experts_stride = 0;
  MatrixView<const void> weights{};  // fp16, bf16 or fp32.
};

struct MoeSortArgs {
  Routes routes{};
  std::int32_t num_experts = 0;
  SortedRoutes<std::int32_t, float> sorted{};  // Its capacity is at least sorted_capacity().
  Workspace workspace{};  // Optional. Many routes are sorted much faster with it.
};

// The capacity that is enough for any routes.
constexpr std::int64_t sorted_capacity(std::int64_t routes, std::int64_t num_experts,
                                       std::int64_t block) {
  const std::int64_t busy_experts = routes < num_experts ? routes : num_experts;
  return (routes + busy_experts * (block - 1)) / block * block;
}

std::size_t moe_sort_workspace_bytes(const MoeSortArgs& args);
Status moe_sort(const MoeSortArgs& args, Stream stream = nullptr);

// Of a gate g and an up value u, with σ the logistic function. The values are part of the C ABI.
enum class ActivationKind {
  kNone = 0,      // g · u
  kSilu = 1,      // g · σ(g) · u
  kGelu = 2,      // g · Φ(g) · u, with Φ the normal distribution
  kGeluTanh = 3,  // The same by tanh's approximation.
  kSwiglu = 4,    // g′ · σ(alpha · g′) · (u′ + 1), with g′ = min(g, limit), u′ = u within ±limit
};

struct Activation {
  ActivationKind kind = ActivationKind::kSilu;
  float alpha = 1.702F;
  float limit = 7;
};

// With y = A·Wᵀ + bias. The values are part of the C ABI.
enum class MoeStage {
  kGateOnly = 1,  // From tokens to routes: activation(y, 1), in n columns.
  kGateUp = 2,    // From tokens to routes: activation(y[j], y[j + n/2]), in n/2 columns.
  kDown = 3,      // From routes to tokens: the sum of weight · y, in the order of the slots.
};

// One of a layer's two products. Rows of C that belong to no sorted route are left untouched,
// except that kDown writes every token.
struct MoeGemmArgs {
  MoeStage stage{};
  std::int32_t tokens = 0;
  std::int32_t top_k = 0;
  SortedRoutes<const std::int32_t, const float> sorted{};
  MatrixView<const void> a{};
  ActivationScales<const float> a_scales{};
  PackedWeight weight{};  // A group for each expert.
  MatrixView<void> c{};
  GemmBias bias{};
  Activation activation{};  // For the first two stages.
  Workspace workspace{};    // kDown is much faster with it.
  Pipeline pipeline = Pipeline::kAuto;
};

std::size_t moe_gemm_workspace_bytes(const MoeGemmArgs& args);
Status moe_gemm(const MoeGemmArgs& args, Stream stream = nullptr);

// A whole layer: the sort and both products.
struct FusedMoeArgs {
  Routes routes{};
  MatrixView<const void> x{};  // [tokens, gate_up.k]
  ActivationScales<const float> x_scales{};
  // Its n is twice down's k, with the gates first; or the same, for a layer with gates only.
  PackedWeight gate_up{};
  PackedWeight down{};
  GemmBias gate_up_bias{};
  GemmBias down_bias{};
  Activation activation{};
  MatrixView<void> out{};  // [tokens, down.n]. It may be x's own memory.
  Workspace workspace{};   // Required.
  Pipeline pipeline = Pipeline::kAuto;
  // If x and down are both MX, the activations between the products are rounded to MX too.
  MxScaleRule scale_rule = MxScaleRule::kOcp;
};

std::size_t fused_moe_workspace_bytes(const FusedMoeArgs& args);
Status fused_moe(const FusedMoeArgs& args, Stream stream = nullptr);

}  // namespace kiln

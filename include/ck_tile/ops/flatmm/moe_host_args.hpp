// One of the two products of a mixture of experts, on routes that are already sorted.
#pragma once

#include "ck_tile/core.hpp"
#include "ck_tile/ops/flatmm/host_args.hpp"

namespace ck_tile {

enum class MoeFlatmmKind {
  kFFN_gemm1_gate_only,
  kFFN_gemm1_gate_up,
  kFFN_gemm2,
  kFFN_gemm1_split_k,
};

// M is the length of the sorted list, and B is [NumExperts, N, K].
template <class ScaleM = FlatmmScalePointer<-1>, class ScaleN = FlatmmScalePointer<-1>,
          class ExpertBias = FlatmmScalePointer<-1>>
struct MoeFlatmmHostArgs : ScaleFlatmmHostArgs<ScaleM, ScaleN> {
  index_t NumTokens = 0;
  index_t NumExperts = 0;
  index_t TopK = 0;
  const index_t* p_sorted_token_ids = nullptr;    // [M]: the token, and from bit 24 on the slot.
  const index_t* p_sorted_expert_ids = nullptr;   // One for each block of the sorted list.
  const index_t* p_max_token_id = nullptr;        // [0]: the rows in use, padding included.
  const void* p_sorted_expert_weights = nullptr;  // [M] floats, which only gemm2 reads.
  index_t n_padded_zeros = 0;                     // So many of B's last rows are zeros,
  index_t k_padded_zeros = 0;                     // and so many of its last columns.
  ExpertBias exp_bias{};                          // [NumExperts, N]

  MoeFlatmmHostArgs() = default;

  MoeFlatmmHostArgs(const index_t* sorted_rows, const void* sorted_weights,
                    const index_t* sorted_experts, const index_t* used_rows, const void* a,
                    const void* b, void* c, index_t tokens, index_t experts, index_t top_k,
                    index_t parts, index_t m, index_t n, index_t k, index_t a_stride,
                    index_t b_stride, index_t c_stride, ScaleM a_scales = {}, ScaleN b_scales = {},
                    ExpertBias bias = {})
      : MoeFlatmmHostArgs(sorted_rows, sorted_weights, sorted_experts, used_rows, a, b, c, tokens,
                          experts, top_k, parts, m, n, k, a_stride, b_stride, c_stride, 0, 0,
                          a_scales, b_scales, bias) {}

  MoeFlatmmHostArgs(const index_t* sorted_rows, const void* sorted_weights,
                    const index_t* sorted_experts, const index_t* used_rows, const void* a,
                    const void* b, void* c, index_t tokens, index_t experts, index_t top_k,
                    index_t parts, index_t m, index_t n, index_t k, index_t a_stride,
                    index_t b_stride, index_t c_stride, index_t zero_rows, index_t zero_columns = 0,
                    ScaleM a_scales = {}, ScaleN b_scales = {}, ExpertBias bias = {})
      : ScaleFlatmmHostArgs<ScaleM, ScaleN>(a, b, {}, c, parts, m, n, k, a_stride, b_stride, {},
                                            c_stride, a_scales, b_scales),
        NumTokens(tokens),
        NumExperts(experts),
        TopK(top_k),
        p_sorted_token_ids(sorted_rows),
        p_sorted_expert_ids(sorted_experts),
        p_max_token_id(used_rows),
        p_sorted_expert_weights(sorted_weights),
        n_padded_zeros(zero_rows),
        k_padded_zeros(zero_columns),
        exp_bias(bias) {}
};

}  // namespace ck_tile

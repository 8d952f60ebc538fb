// Upstream's FLATMM arguments with their template parameters turned into values, so that one
// precompiled function serves each kind of call. The fields keep upstream's names.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "ck_tile/host/stream_config.hpp"
#include "ck_tile/ops/flatmm.hpp"
#include "kiln/gemm.hpp"

namespace kiln::upstream {

using ck_tile::index_t;

// A FlatmmScalePointer.
struct ScalePointer {
  int rows = -1;
  int columns = 0;
  bool holds_floats = true;
  const void* ptr = nullptr;
  index_t length = 1;  // Also if it is not known.
};

// An array of them.
struct ScalePointers {
  const void* array = nullptr;
  std::size_t element_bytes = 0;  // 0 if there are no scales.
  ScalePointer (*read)(const void* element) = nullptr;
};

struct Product {
  const void* a_ptr;
  const void* b_ptr;
  void* c_ptr;
  index_t M, N, K, stride_A, stride_C, k_batch;
  ScalePointer scale_m, scale_n;
};

struct GroupedProduct {
  Product product;
  Grouping grouping;
  const index_t* M_indices;
  index_t group_count;
};

struct ProductList {
  index_t group_count, k_batch;
  const void* const* a_ptr;
  const void* const* b_shuffle_ptr;
  void* const* c_ptr;
  const index_t *M, *N, *K, *stride_A, *stride_C;
  ScalePointers scale_m, scale_n;
};

struct RoutedProduct {
  Product product;
  index_t NumTokens, NumExperts, TopK, n_padded_zeros, k_padded_zeros;
  const index_t *p_sorted_token_ids, *p_sorted_expert_ids, *p_max_token_id;
  const void* p_sorted_expert_weights;
  ScalePointer exp_bias;
};

template <int kRows, int kColumns, class Scale>
ScalePointer scale_pointer_of(const ck_tile::FlatmmScalePointer<kRows, kColumns, Scale>& scales) {
  ScalePointer result{kRows, kColumns, std::is_same_v<Scale, float>, scales.ptr};
  if constexpr (std::is_same_v<decltype(scales.length), index_t>) result.length = scales.length;
  return result;
}

template <class Pointer>
ScalePointers scale_pointers_of(const Pointer* array) {
  const auto read = [](const void* element) {
    Pointer scales;
    std::memcpy(&scales, element, sizeof(scales));
    return scale_pointer_of(scales);
  };
  return Pointer::GranularityMN == -1 ? ScalePointers{}
                                      : ScalePointers{array, sizeof(Pointer), read};
}

template <class Args>
Product product_of(const Args& args, const void* b) {
  return {args.a_ptr,
          b,
          args.e_ptr,
          args.M,
          args.N,
          args.K,
          args.stride_A,
          args.stride_C,
          args.k_batch,
          scale_pointer_of(args.scale_m),
          scale_pointer_of(args.scale_n)};
}

template <class ScaleM, class ScaleN>
Product call_of(const ck_tile::ScaleFlatmmHostArgs<ScaleM, ScaleN>& args) {
  return product_of(args, args.b_ptr);
}

template <class ScaleM, class ScaleN>
GroupedProduct call_of(const ck_tile::ContiguousGroupedFlatmmHostArgs<ScaleM, ScaleN>& args) {
  return {product_of(args, args.b_shuffle_ptr), Grouping::kRowIndices, args.M_indices,
          args.group_count};
}

template <class ScaleM, class ScaleN>
GroupedProduct call_of(const ck_tile::MaskedGroupedFlatmmHostArgs<ScaleM, ScaleN>& args) {
  return {product_of(args, args.b_shuffle_ptr), Grouping::kMasked, args.M_indices,
          args.group_count};
}

template <class ScaleM, class ScaleN>
ProductList call_of(const ck_tile::GroupedFlatmmHostArgs<ScaleM, ScaleN>& args) {
  return {args.group_count,
          args.k_batch,
          args.a_ptr,
          args.b_shuffle_ptr,
          args.e_ptr,
          args.M,
          args.N,
          args.K,
          args.stride_A,
          args.stride_C,
          scale_pointers_of(args.scale_m),
          scale_pointers_of(args.scale_n)};
}

template <class ScaleM, class ScaleN, class ExpertBias>
RoutedProduct call_of(const ck_tile::MoeFlatmmHostArgs<ScaleM, ScaleN, ExpertBias>& args) {
  return {product_of(args, args.b_ptr),
          args.NumTokens,
          args.NumExperts,
          args.TopK,
          args.n_padded_zeros,
          args.k_padded_zeros,
          args.p_sorted_token_ids,
          args.p_sorted_expert_ids,
          args.p_max_token_id,
          args.p_sorted_expert_weights,
          scale_pointer_of(args.exp_bias)};
}

// flatmm_entry_points.hpp defines these two for each call and its traits.
template <class Traits, class Call>
float run_flatmm(const Traits& traits, const Call& call, const ck_tile::stream_config& config,
                 Workspace workspace);

template <class Traits, class Call>
std::size_t workspace_bytes_of(const Traits& traits, const Call& call, Stream stream);

}  // namespace kiln::upstream

// Checks an append to a cache. Every refusal starts with the name of the field at fault.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>

#include "kiln/host/cache_params.hpp"
#include "kiln/host/checks.hpp"
#include "kiln/kv_cache.hpp"

namespace kiln::host {

inline DataType kv_dtype(const AppendArgs& args) { return args.kv_dtype.value_or(args.dtype); }

inline bool rotates_queries(const AppendArgs& args) {
  return args.rotary.dim > 0 && args.query_length > 0;
}

inline bool has_no_rows(const AppendArgs& args) {
  return args.batch == 0 || (args.new_length == 0 && !rotates_queries(args));
}

// In a latent cache V is the start of K's rows, and so is written with them.
inline bool appends_values(const AppendArgs& args) {
  return args.new_length > 0 && args.v.data != args.k.data;
}

inline Status check_sizes(const AppendArgs& args) {
  const int least_query_heads = rotates_queries(args) ? 1 : 0;
  for (const auto& [name, size, least, limit] :
       {std::tuple("batch", args.batch, 0, kMaxLength),
        {"num_heads_q", args.num_heads_q, least_query_heads, kMaxLength},
        {"num_heads_kv", args.num_heads_kv, 1, kMaxLength},
        {"head_dim_qk", args.head_dim_qk, 1, kMaxLatentHeadDim},
        {"head_dim_v", args.head_dim_v, 1, kMaxHeadDim},
        {"query_length", args.query_length, 0, kMaxLength},
        {"new_length", args.new_length, 0, kMaxLength},
        {"capacity", args.capacity, 0, kMaxLength}}) {
    KILN_RETURN_IF_ERROR(check_at_least(name, size, least));
    KILN_RETURN_IF_ERROR(check_limit(name, size, limit));
  }
  return {};
}

inline Status check_types(const AppendArgs& args) {
  KILN_RETURN_IF_ERROR(check_data_type("dtype", args.dtype));
  KILN_RETURN_IF_ERROR(check_kv_dtype(args.dtype, kv_dtype(args)));
  for (const auto& [name, descale] :
       {std::pair("k_descale", args.k_descale), {"v_descale", args.v_descale}}) {
    if (descale.data != nullptr && kv_dtype(args) == args.dtype) {
      return invalid_argument(name, "needs 16-bit rows and an 8-bit kv_dtype");
    }
  }
  if (args.v_layout != Layout::kRowMajor && args.v_layout != Layout::kColumnMajor) {
    return invalid_argument("v_layout", "must be row-major or column-major");
  }
  return {};
}

inline Status check_rotary(const AppendArgs& args) {
  const Rotary& rotary = args.rotary;
  if (rotary.dim < 0 || rotary.dim % 2 != 0 || rotary.dim > args.head_dim_qk) {
    return invalid_argument("rotary.dim", "must be even and from 0 to head_dim_qk, but is " +
                                              std::to_string(rotary.dim));
  }
  if (rotary.dim == 0) {
    if (rotary.cos != nullptr || rotary.sin != nullptr) {
      return invalid_argument("rotary.dim", "is 0, but there are tables of angles");
    }
    if (args.rotated_q.data == nullptr || args.rotated_q.data == args.q.data) return {};
    return invalid_argument("rotated_q.data", "is written only with a rotary.dim above 0");
  }
  if (bytes_of(args.dtype) == 1) {
    return invalid_argument("rotary.dim", "must be 0 for rows that are already of 8 bits");
  }
  if (rotary.pairs != Rotary::Pairs::kInterleaved && rotary.pairs != Rotary::Pairs::kHalves) {
    return invalid_argument("rotary.pairs", "must be interleaved or halves");
  }
  return check_at_least("rotary.positions", rotary.positions, 1);
}

inline auto pointers_of(const AppendArgs& args) {
  const int bytes = bytes_of(args.dtype);
  const int cached_bytes = bytes_of(kv_dtype(args));
  const bool appends = args.new_length > 0;
  return joined(std::to_array<NamedPointer>(
                    {{"lengths", args.lengths, 4, true},
                     {"q.data", args.q.data, bytes, rotates_queries(args)},
                     {"rotated_q.data", args.rotated_q.data, bytes, rotates_queries(args)},
                     {"k_new.data", args.k_new.data, bytes, appends},
                     {"k.data", args.k.data, cached_bytes, appends},
                     {"v.data", args.v.data, cached_bytes, appends},
                     {"v_new.data", args.v_new.data, bytes, appends_values(args)},
                     {"rotary.cos", args.rotary.cos, bytes, args.rotary.dim > 0},
                     {"rotary.sin", args.rotary.sin, bytes, args.rotary.dim > 0},
                     {"k_descale.data", args.k_descale.data, 4, false},
                     {"v_descale.data", args.v_descale.data, 4, false},
                     {"overflows", args.overflows, 4, false}}),
                pointers_of(args.cache));
}

inline Status check_rotated_queries(const AppendArgs& args) {
  const std::array<Axis, 3> axes{
      {{"rotated_q.row_stride", args.rotated_q.row_stride, args.query_length},
       {"rotated_q.head_stride", args.rotated_q.head_stride, args.num_heads_q},
       {"rotated_q.batch_stride", args.rotated_q.batch_stride, args.batch}}};
  const std::array q_strides{args.q.row_stride, args.q.head_stride, args.q.batch_stride};
  for (std::size_t i = 0; i < axes.size() && args.rotated_q.data == args.q.data; ++i) {
    if (axes[i].size > 1 && axes[i].stride != q_strides[i]) {
      return invalid_argument(axes[i].name, "differs from Q's, which it overwrites");
    }
  }
  return check_no_overlap(axes, args.head_dim_qk);
}

// A size that is not known is taken as the least that it can be.
inline Status check_cached(const AppendArgs& args, const TensorView<void>& tensor,
                           std::array<const char*, 3> names, int columns, Layout layout) {
  const KvCache& cache = args.cache;
  const bool paged = cache.block_table != nullptr;
  int rows = args.capacity == kUnknownLength ? args.new_length : args.capacity;
  int entries = cache.entries;
  if (paged) rows = cache.page_size;
  if (entries == kUnknownLength) entries = paged || cache.slots != nullptr ? 1 : args.batch;
  if (layout == Layout::kColumnMajor) std::swap(rows, columns);
  return check_no_overlap<3>({{{names[0], tensor.row_stride, rows},
                               {names[1], tensor.head_stride, args.num_heads_kv},
                               {names[2], tensor.batch_stride, entries}}},
                             columns);
}

inline Status check_outputs(const AppendArgs& args) {
  if (rotates_queries(args)) KILN_RETURN_IF_ERROR(check_rotated_queries(args));
  if (args.new_length == 0) return {};
  KILN_RETURN_IF_ERROR(check_cached(args, args.k,
                                    {"k.row_stride", "k.head_stride", "k.batch_stride"},
                                    args.head_dim_qk, Layout::kRowMajor));
  if (appends_values(args)) {
    return check_cached(args, args.v, {"v.row_stride", "v.head_stride", "v.batch_stride"},
                        args.head_dim_v, args.v_layout);
  }
  if (args.v_new.data == nullptr || args.v_new.data == args.k_new.data) return {};
  return invalid_argument("v_new.data", "has no place of its own, as V is the start of K's rows");
}

inline Status validate(const AppendArgs& args) {
  KILN_RETURN_IF_ERROR(check_sizes(args));
  KILN_RETURN_IF_ERROR(check_types(args));
  KILN_RETURN_IF_ERROR(check_rotary(args));
  KILN_RETURN_IF_ERROR(check_cache(args.cache, args.batch));
  // One KvCache may serve this call and the attention that follows.
  if (args.cache.appended != 0 && args.cache.appended != args.new_length) {
    return invalid_argument("cache.appended", "must be 0 or new_length");
  }
  if (has_no_rows(args)) return {};
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));
  return check_outputs(args);
}

}  // namespace kiln::host

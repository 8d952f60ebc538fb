// The native form of the small structs that several of kiln.h's argument structs hold.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/attention.hpp"
#include "kiln/kiln.h"

namespace kiln::c_api {

template <class Tensor>
auto to_view(const Tensor& tensor) {
  return TensorView{tensor.data, tensor.batch_stride, tensor.head_stride, tensor.row_stride};
}

// For an output whose element type the native API knows.
template <class T>
TensorView<T> to_typed_view(const kiln_output& tensor) {
  return {static_cast<T*>(tensor.data), tensor.batch_stride, tensor.head_stride, tensor.row_stride};
}

inline LseView to_lse(const kiln_lse& lse) { return {lse.data, lse.batch_stride, lse.head_stride}; }

inline std::optional<DataType> to_optional_dtype(std::int32_t dtype) {
  if (dtype == 0) return std::nullopt;
  return static_cast<DataType>(dtype);
}

inline Sequences to_sequences(const kiln_sequences& sequences) {
  return {sequences.max_length, sequences.starts, sequences.lengths, sequences.cumulative_lengths};
}

inline Descale to_descale(const kiln_descale& descale) {
  return {descale.data, descale.batch_stride, descale.head_stride};
}

inline KvCache to_cache(const kiln_kv_cache& cache) {
  const bool paged = cache.block_table != nullptr;
  return {.block_table = cache.block_table,
          .table_stride = cache.table_stride,
          .table_width = paged ? cache.table_width : kUnknownLength,
          .page_size = cache.page_size,
          .slots = cache.slots,
          .entries = paged || cache.slots != nullptr ? cache.entries : kUnknownLength,
          .first_keys = cache.first_keys,
          .lengths_from_row_zero = cache.lengths_from_row_zero != 0,
          .appended = cache.appended};
}

}  // namespace kiln::c_api

// Q, K and V of one tile of work, in global memory.
#pragma once

#include "kiln/kernel/attention/work.hpp"

namespace kiln {

template <class Traits>
class Inputs {
 public:
  using Element = const typename Traits::Element;
  using Matrix = GlobalTile<Element>;

  KILN_DEVICE Inputs(const ForwardParams& params, const Work& work) {
    const bool vector_qk = !Traits::kGeneral || params.vector_qk;
    queries_ = work.slice<Element>(params.q, work.head, work.queries, params.head_dim_qk, vector_qk)
                   .from_row(work.first_row);
    const auto matrix = [&](const TensorView<const void>& tensor, int columns, bool vectors) {
      return Matrix{static_cast<Element*>(tensor.data) + work.key_offset(params, tensor),
                    tensor.row_stride, work.keys.length, columns, vectors};
    };
    keys_ = matrix(params.k, params.head_dim_qk, vector_qk);
    values_ = matrix(params.v, params.head_dim_v, !Traits::kGeneral || params.vector_inputs);
    if constexpr (Traits::kGeneral) values_.column_stride = params.v_column_stride;
  }

  KILN_DEVICE const Matrix& queries() const { return queries_; }
  KILN_DEVICE Matrix keys(int block) const { return keys_.from_row(block * Traits::kBlockN); }
  KILN_DEVICE Matrix values(int block) const { return values_.from_row(block * Traits::kBlockN); }

 private:
  Matrix queries_;
  Matrix keys_;
  Matrix values_;
};

}  // namespace kiln

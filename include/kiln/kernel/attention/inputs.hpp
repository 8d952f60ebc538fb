// Q, K and V of one tile of work, in global memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/paged_tile.hpp"
#include "kiln/kernel/attention/work.hpp"

namespace kiln {

template <class Traits>
class Inputs {
 public:
  using Element = const typename Traits::Element;
  using KvElement = const typename Traits::KvElement;
  using Matrix = GlobalTile<Element>;
  using KvMatrix = std::conditional_t<Traits::kPaged == Feature::kOff, GlobalTile<KvElement>,
                                      PagedTile<KvElement, Traits::kPaged == Feature::kOn>>;

  KILN_DEVICE Inputs(const ForwardParams& params, const Work& work) {
    const bool vector_qk = !Traits::kGeneral || params.vector_qk;
    queries_ = work.slice<Element>(params.q, work.head, work.queries, params.head_dim_qk, vector_qk)
                   .from_row(work.first_row);
    keys_ = kv_matrix(params, work, params.k, params.head_dim_qk, vector_qk);
    values_ = kv_matrix(params, work, params.v, params.head_dim_v,
                        !Traits::kGeneral || params.vector_inputs);
    if constexpr (Traits::kGeneral) values_.column_stride = params.v_column_stride;
  }

  KILN_DEVICE const Matrix& queries() const { return queries_; }
  KILN_DEVICE KvMatrix keys(int block) const { return keys_.from_row(block * Traits::kBlockN); }
  KILN_DEVICE KvMatrix values(int block) const { return values_.from_row(block * Traits::kBlockN); }

 private:
  KILN_DEVICE static KvMatrix kv_matrix(const ForwardParams& params, const Work& work,
                                        const TensorView<const void>& tensor, int columns,
                                        bool vectors) {
    CachePlace origin{};
    if (!enabled<Traits::kPaged>(params.cache.paged())) {
      origin = {Traits::Arch::uniform(params.cache.slot(work.batch)), work.keys.start};
    }
    const std::int64_t offset = origin.offset(tensor, work.head / params.heads_per_kv);
    const GlobalTile<KvElement> plain{static_cast<KvElement*>(tensor.data) + offset,
                                      tensor.row_stride, work.keys.length, columns, vectors};
    if constexpr (Traits::kPaged == Feature::kOff) {
      return plain;
    } else {
      return {plain, &params.cache, tensor.batch_stride, work.sequence, work.keys.start};
    }
  }

  Matrix queries_;
  KvMatrix keys_;
  KvMatrix values_;
};

}  // namespace kiln

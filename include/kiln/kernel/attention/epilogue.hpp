// Writes a wave's finished rows: the LSE as soon as the last scores are in, and O after the last
// product.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln {

template <class Traits>
class Epilogue {
 public:
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Softmax = OnlineSoftmax<Arch, Traits::kWaveRows>;
  using Rows = typename Softmax::Rows;
  using Output = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kHeadDimV>;

  KILN_DEVICE Epilogue(const ForwardParams& params, const Work& work, int first_row,
                       const Softmax& softmax)
      : destination_(work.slice<Element>(params.o, work.head, work.queries, params.head_dim_v,
                                         !Traits::kGeneral || params.vector_output)
                         .from_row(first_row)) {
    const auto totals = softmax.finish();
    reciprocal_ = totals.reciprocal;
    if (enabled<Traits::kLse>(params.lse.data != nullptr)) {
      store_lse(params.lse.data + work.batch * params.lse.batch_stride +
                    work.head * params.lse.head_stride + work.queries.start + first_row,
                totals.lse);
    }
  }

  KILN_DEVICE void store(Output& o) const {
    o.scale_rows(reciprocal_);
    store_tile(destination_, o);
  }

 private:
  KILN_DEVICE void store_lse(float* rows, const Rows& lse) const {
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const int row = Rows::row(slot);
      if (Arch::Lanes::member(Arch::lane()) == 0 && row < destination_.rows) rows[row] = lse[slot];
    }
  }

  GlobalTile<Element> destination_;
  Rows reciprocal_;
};

}  // namespace kiln

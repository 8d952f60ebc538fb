// The epilogue of rows that P·V has summed: V has further columns, of ones. That spares the softmax
// an addition for each score. The sums are those of the rounded probabilities, which suits O but is
// too coarse for an LSE.
#pragma once

#include "kiln/kernel/attention/epilogue.hpp"

namespace kiln {

template <class Traits>
class SummingEpilogue {
 public:
  using Arch = typename Traits::Arch;
  using Rows = typename Epilogue<Traits>::Rows;

  // The sums still lack `sink_weights`.
  KILN_DEVICE SummingEpilogue(const ForwardParams& params, const Work& work, int first_row,
                              const Rows& sink_weights, float gain)
      : rows_(params, work, first_row, {.reciprocal = Rows::filled(1.F), .lse = {}}, gain),
        sink_weights_(sink_weights) {}

  // Each lane of a row holds two of the further columns, so none needs another's.
  template <int kColumns, class Write>
    requires(kColumns > Traits::kHeadDimV)
  KILN_DEVICE void store(AccumulatorTile<Arch, Traits::kWaveRows, kColumns>& o,
                         const Write& write) const {
    Rows reciprocals;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const float sum = o.at(slot, Traits::kHeadDimV);
      reciprocals[slot] = sum == 0.F ? 0.F : Arch::reciprocal(sum + sink_weights_[slot]);
    }
    auto values = o.template first_columns<Traits::kHeadDimV>();
    rows_.times(reciprocals).store(values, write);
  }

 private:
  static_assert(Traits::kLse == Feature::kOff && Traits::kSplit == Feature::kOff);
  static_assert(Traits::kDropout == Feature::kOff, "P·V does not see what is dropped");

  Epilogue<Traits> rows_;
  Rows sink_weights_;
};

}  // namespace kiln

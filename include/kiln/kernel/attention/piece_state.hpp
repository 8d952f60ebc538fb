// What a piece of a cut tile leaves in the workspace: each wave's softmax and O, just as its
// registers hold them.
#pragma once

#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln {

template <class Arch, int kWaves, int kColumns>
class PieceState {
 public:
  using Output = AccumulatorTile<Arch, Arch::Lanes::kRows, kColumns>;
  using Softmax = OnlineSoftmax<Arch, Arch::Lanes::kRows>;

  // A lane has a quad for its softmax, and then those of its share of O.
  static constexpr int kWaveQuads = (1 + Output::kElements / kQuadElements) * Arch::kWaveSize;
  static constexpr int kSlotBytes = kWaves * kWaveQuads * sizeof(Quad);

  KILN_DEVICE PieceState(QuadOf<float>* slots, unsigned slot, int wave)
      : own_(slots + (slot * kWaves + wave) * kWaveQuads + Arch::lane()) {}

  KILN_DEVICE void store(const typename Softmax::State& softmax, const Output& o) const {
    // A real copy. Or ptxas keeps the softmax in four aligned registers throughout, and spills.
    auto copy = bit_cast<QuadOf<float>>(softmax);
    for (float& value : copy.data) value = Arch::multiply(value, 1.F);
    *own_ = copy;
    KILN_UNROLL
    for (int first = 0; first < Output::kElements; first += kQuadElements) {
      const float* const values = &o.data[0][first];
      quad_of(first) = {{values[0], values[1], values[2], values[3]}};
    }
  }

  KILN_DEVICE auto softmax() const { return bit_cast<typename Softmax::State>(*own_); }

  KILN_DEVICE void add_to(Output& o, const typename Softmax::Joined& factors) const {
    o.scale_rows(factors.own);
    KILN_UNROLL
    for (int first = 0; first < Output::kElements; first += kQuadElements) {
      const QuadOf<float> quad = quad_of(first);
      KILN_UNROLL
      for (int i = 0; i < kQuadElements; ++i) {
        float& sum = o.data[0][first + i];
        sum = Arch::fma(quad[i], factors.other[Arch::Lanes::slot_of(first + i)], sum);
      }
    }
  }

 private:
  KILN_DEVICE QuadOf<float>& quad_of(int element) const {
    return own_[(1 + element / kQuadElements) * Arch::kWaveSize];
  }

  QuadOf<float>* own_;
};

}  // namespace kiln

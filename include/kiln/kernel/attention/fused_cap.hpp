// The tanh soft cap as a part of the softmax, in the gaps between its exponentials. It serves the
// blocks whose scores move no peak, and finds out afterwards whether this was one.
#pragma once

#include "kiln/numeric/scaled_tanh.hpp"
#include "kiln/tile/functions.hpp"

namespace kiln {

// Outside its range the polynomial is wrong, but it goes on rising and falling. So under low peaks
// a score above the range fails the try, and under high peaks one below it counts for nothing.
template <class Arch, class Tile, class Softmax>
class FusedCap {
 public:
  // Whenever a peak may have moved.
  KILN_DEVICE void plan(const ScaledTanh& tanh, const Softmax& softmax) {
    constexpr float kEnd = ScaledTanh::kLargestSmall;
    const bool low = softmax.template refuses<Tile>(kEnd, tanh.gain) & tanh.is_ordinary();
    const bool high = softmax.is_negligible(-kEnd, tanh.gain);
    way_ = Arch::any(!high) ? Way::kPolynomialOverFloor : Way::kPolynomial;
    if (Arch::any(!low)) way_ = Way::kInstruction;
  }

  // Softmax::try_update() for a block of Q·Kᵀ.
  template <class Keep>
  KILN_DEVICE bool try_update(const ScaledTanh& tanh, const Tile& s, Softmax& softmax,
                              Keep keep) const {
    const auto by_polynomial = [&](float x, float addend, float zero) {
      return tanh.add_polynomial<Arch>(x, addend, zero);
    };
    const auto by_instruction = [&](float x, float addend, float /*zero*/) {
      return Arch::fma(rough_tanh_of<Arch>(x * tanh.factor), tanh.gain, addend);
    };
    if (way_ == Way::kPolynomial || (way_ == Way::kPolynomialOverFloor && is_over_floor(tanh, s))) {
      return softmax.try_update(s, tanh.gain, by_polynomial, keep);
    }
    return softmax.try_update(s, tanh.gain, by_instruction, keep);
  }

 private:
  enum class Way { kPolynomial, kPolynomialOverFloor, kInstruction };

  KILN_DEVICE static bool is_over_floor(const ScaledTanh& tanh, const Tile& s) {
    const auto floor = s.row_floors();
    bool under = false;
    KILN_UNROLL
    for (int slot = 0; slot < Tile::Rows::kSlots; ++slot) under |= !tanh.is_small(-floor[slot]);
    return !Arch::any(under);
  }

  Way way_ = Way::kInstruction;  // The same in all lanes.
};

}  // namespace kiln

// The tanh soft cap as a part of the softmax, in the gaps between its exponentials. It serves the
// blocks whose scores move no peak.
#pragma once

#include "kiln/numeric/scaled_tanh.hpp"
#include "kiln/tile/functions.hpp"

namespace kiln {

enum class FusedCap { kNone, kPolynomial, kTanh };

// The quickest form that a block of Q·Kᵀ allows. All lanes get the same answer.
template <class Arch, class Tile, class Softmax>
KILN_DEVICE FusedCap choose_fused_cap(const ScaledTanh& tanh, const Tile& s,
                                      const Softmax& softmax) {
  auto ceiling = s.row_ceilings();
  bool large = false;
  KILN_UNROLL
  for (int slot = 0; slot < Tile::Rows::kSlots; ++slot) {
    large |= !tanh.is_small(ceiling[slot]);
    ceiling[slot] = rough_tanh_of<Arch>(ceiling[slot] * tanh.factor);
  }
  const bool outgrown = softmax.is_outgrown(ceiling, tanh.gain) | !tanh.is_ordinary();
  // Below its range the polynomial is wrong, but goes on falling. That will do if nothing is left.
  const bool floor_counts = !softmax.is_negligible(-ScaledTanh::kLargestSmall, tanh.gain);
  if (!Arch::any(outgrown | large | floor_counts)) return FusedCap::kPolynomial;
  if (Arch::any(outgrown)) return FusedCap::kNone;
  if (Arch::any(large)) return FusedCap::kTanh;

  const auto floor = s.row_floors();
  KILN_UNROLL
  for (int slot = 0; slot < Tile::Rows::kSlots; ++slot) large |= !tanh.is_small(-floor[slot]);
  return Arch::any(large) ? FusedCap::kTanh : FusedCap::kPolynomial;
}

template <FusedCap kWay, class Arch, class Tile, class Softmax>
KILN_DEVICE auto update_with_cap(const ScaledTanh& tanh, Tile& s, Softmax& softmax) {
  return softmax.update_below_peaks(s, tanh.gain, [&](float x, float addend) {
    if constexpr (kWay == FusedCap::kPolynomial) return tanh.add_polynomial<Arch>(x, addend);
    return Arch::fma(rough_tanh_of<Arch>(x * tanh.factor), tanh.gain, addend);
  });
}

}  // namespace kiln

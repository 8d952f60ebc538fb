// Softmax over rows that arrive a block of keys at a time.
#pragma once

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// A score s becomes 2^(s · scale_log2 − shift). Any shift near the row's largest exponent will do,
// as the final division cancels it. So the shift moves only when a score outgrows it by kHeadroom,
// and nearly every block is spared the exchange between lanes and the rescaling of the output.
template <class Arch, int kRows>
class OnlineSoftmax {
 public:
  using Rows = RowVector<Arch, kRows>;

  // What the output gathered so far must be multiplied by.
  struct Rescale {
    bool needed;
    Rows factors;

    template <class Tile>
    KILN_DEVICE void apply(Tile& o) const {
      if (needed) o.scale_rows(factors);
    }
  };

  struct Totals {
    Rows reciprocal;  // 0 for a row that saw no key.
    Rows lse;
  };

  // Turns a block of scores into unnormalised probabilities. scale_log2 is positive.
  template <class Tile>
  KILN_DEVICE Rescale update(Tile& s, float scale_log2) {
    const Rows ceiling = s.row_ceilings();
    bool outgrown = false;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      outgrown |= Arch::fma(ceiling[slot], scale_log2, -shift_[slot]) > kHeadroom;
      outgrown |= is_huge(shift_[slot]);
    }
    Rescale rescale{Arch::any(outgrown), Rows::filled(1.F)};
    if (rescale.needed) {
      rescale.factors = raise_shift(s.fold_rows(Max{}), scale_log2);
      if (Arch::any(has_huge_row())) {
        s.scale(scale_log2);
        scale_log2 = 1.F;
      }
    }
    s.for_each([&](float& score, int slot, int) {
      score = Arch::exp2(Arch::fma(score, scale_log2, -shift_[slot]));
    });
    const Rows sum = s.fold_rows(Add{});
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) sum_[slot] += sum[slot];
    return rescale;
  }

  KILN_DEVICE Totals finish() const {
    Rows sum = sum_;
    sum.combine_lanes(Add{});
    Totals totals;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const bool blind = sum[slot] == 0.F;
      totals.reciprocal[slot] = blind ? 0.F : Arch::reciprocal(sum[slot]);
      totals.lse[slot] = blind ? -kInfinity : (shift_[slot] + Arch::log2(sum[slot])) * kLn2;
    }
    return totals;
  }

 private:
  // Probabilities stay below 2⁸, well inside fp16's range.
  static constexpr float kHeadroom = 8.F;

  struct Max {
    KILN_DEVICE float operator()(float a, float b) const { return Arch::max(a, b); }
  };
  struct Add {
    KILN_DEVICE float operator()(float a, float b) const { return a + b; }
  };

  // The shift is a rounded product, and the fused multiply-add leaves its rounding error in the
  // exponent. Past this size the error could overflow, so update() rounds the scores alike first.
  KILN_DEVICE static bool is_huge(float shift) { return __builtin_fabsf(shift) > 0x1p22F; }

  KILN_DEVICE bool has_huge_row() const {
    bool huge = false;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      huge |= is_huge(shift_[slot]) && shift_[slot] != kLowestFloat;
    }
    return huge;
  }

  KILN_DEVICE Rows raise_shift(Rows top, float scale_log2) {
    top.combine_lanes(Max{});
    Rows factors;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const float shift = Arch::max(shift_[slot], top[slot] * scale_log2);
      factors[slot] = Arch::exp2(shift_[slot] - shift);
      sum_[slot] *= factors[slot];
      shift_[slot] = shift;
    }
    return factors;
  }

  // Not −∞, which a hidden score of −∞ would meet to give NaN.
  Rows shift_ = Rows::filled(kLowestFloat);
  Rows sum_ = Rows::filled(0.F);  // The lane's own share.
};

}  // namespace kiln

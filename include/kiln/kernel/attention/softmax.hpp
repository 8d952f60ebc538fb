// Softmax over rows that arrive a block of keys at a time.
#pragma once

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// What a lane's scores of one block still lack, row by row. The softmax adds it for free.
template <class Arch, int kRows>
struct RowOffsets {
  bool any = false;
  RowVector<Arch, kRows> values = RowVector<Arch, kRows>::filled(0.F);
};

// A score s becomes 2^((s − peak) · scale_log2). Any peak near the row's largest score will do, as
// the final division cancels it. So the peak moves only when a score outgrows it by kHeadroom, and
// nearly every block is spared the exchange between lanes and the rescaling of the output.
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
    // The LSE before its two terms are added, in which a huge base would swallow the sum.
    Rows base{};
    Rows sum{};

    // One more score in each row's sum.
    KILN_DEVICE void add_score(float score) {
      KILN_UNROLL
      for (int slot = 0; slot < Rows::kSlots; ++slot) {
        const float top = Arch::max(Arch::max(lse[slot], score), kLowestFloat);
        const float own = Arch::exp2((lse[slot] - top) * kLog2E);
        const float sum = own + Arch::exp2((score - top) * kLog2E);
        if (sum == 0.F) continue;
        reciprocal[slot] *= own * Arch::reciprocal(sum);
        lse[slot] = top + Arch::log2(sum) * kLn2;
      }
    }
  };

  // Turns a block of scores into unnormalised probabilities. scale_log2 is positive, and the same
  // for every block.
  template <bool kFirst = false, class Tile>
  KILN_DEVICE Rescale update(Tile& s, float scale_log2,
                             const RowOffsets<Arch, kRows>& offsets = {}) {
    Rows shift = shifts(scale_log2, offsets.values);
    Rescale rescale{kFirst || Arch::any(is_outgrown(s.row_ceilings(), scale_log2, shift)),
                    Rows::filled(1.F)};
    if (rescale.needed) {
      if (offsets.any)
        s.for_each([&](float& score, int slot, int) { score += offsets.values[slot]; });
      rescale.factors = raise_peak(s.fold_rows(Max{}), scale_log2);
      shift = shifts(scale_log2);
      subtract_huge_peaks(s, shift);
    }
    exponentiate(s,
                 [&](float score, int slot) { return Arch::fma(score, scale_log2, -shift[slot]); });
    return rescale;
  }

  // Whether one of the lane's peaks would have to move for scores up to these.
  KILN_DEVICE bool is_outgrown(const Rows& ceiling, float scale_log2) const {
    return is_outgrown(ceiling, scale_log2, shifts(scale_log2));
  }

  // Whether such a score is lost in the rounding of each of the lane's sums.
  KILN_DEVICE bool is_negligible(float score, float scale_log2) const {
    const Rows shift = shifts(scale_log2);
    bool negligible = true;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      negligible &= Arch::fma(score, scale_log2, -shift[slot]) < -24.F;
    }
    return negligible;
  }

  // update() for scores that are still to be worked out, and that outgrow no peak.
  // exponent(x, addend) gives score · scale_log2 + addend. Its arithmetic runs in the gaps between
  // the exponentials.
  template <class Tile, class Exponent>
  KILN_DEVICE Rescale update_below_peaks(Tile& s, float scale_log2, Exponent exponent) {
    const Rows shift = shifts(scale_log2);
    exponentiate(s, [&](float x, int slot) { return exponent(x, -shift[slot]); });
    return {false, Rows::filled(1.F)};
  }

  KILN_DEVICE Totals finish(float scale_log2) const {
    Rows sum = sum_;
    sum.combine_lanes(Add{});
    const Rows shift = shifts(scale_log2);
    Totals totals;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const bool blind = sum[slot] == 0.F;
      const float base =
          is_huge(shift[slot]) ? peak_[slot] * (scale_log2 * kLn2) : shift[slot] * kLn2;
      totals.base[slot] = base;
      totals.sum[slot] = sum[slot];
      totals.reciprocal[slot] = blind ? 0.F : Arch::reciprocal(sum[slot]);
      totals.lse[slot] = blind ? -kInfinity : Arch::fma(Arch::log2(sum[slot]), kLn2, base);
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

  // A shift is the rounded product of a peak and the scale, so that a score takes one fused
  // multiply-add. The rounding error stays in the exponent, and past this size could overflow.
  KILN_DEVICE static bool is_huge(float shift) { return __builtin_fabsf(shift) > 0x1p22F; }

  KILN_DEVICE Rows shifts(float scale_log2, const Rows& offset = Rows::filled(0.F)) const {
    Rows shift;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot)
      shift[slot] = Arch::multiply(peak_[slot] - offset[slot], scale_log2);
    return shift;
  }

  KILN_DEVICE static bool is_outgrown(const Rows& ceiling, float scale_log2, const Rows& shift) {
    bool outgrown = false;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      outgrown |= Arch::fma(ceiling[slot], scale_log2, -shift[slot]) > kHeadroom;
      outgrown |= is_huge(shift[slot]);
    }
    return outgrown;
  }

  template <class Tile, class Exponent>
  KILN_DEVICE void exponentiate(Tile& s, Exponent exponent) {
    s.for_each([&](float& x, int slot, int) { x = Arch::exp2(exponent(x, slot)); });
    const Rows sum = s.fold_rows(Add{});
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) sum_[slot] += sum[slot];
  }

  // A row with a huge shift gets none: its scores lose their peak before they are scaled.
  template <class Tile>
  KILN_DEVICE void subtract_huge_peaks(Tile& s, Rows& shift) const {
    Rows huge_peak;
    bool any_huge = false;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const bool huge = is_huge(shift[slot]);
      huge_peak[slot] = huge ? peak_[slot] : 0.F;
      if (huge) shift[slot] = 0.F;
      any_huge |= huge;
    }
    if (Arch::any(any_huge)) {
      s.for_each([&](float& score, int slot, int) { score -= huge_peak[slot]; });
    }
  }

  KILN_DEVICE Rows raise_peak(Rows top, float scale_log2) {
    top.combine_lanes(Max{});
    const Rows old_shift = shifts(scale_log2);
    Rows factors;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const float peak = Arch::max(peak_[slot], top[slot]);
      const float shift = Arch::multiply(peak, scale_log2);
      const bool huge = is_huge(shift) || is_huge(old_shift[slot]);
      factors[slot] =
          Arch::exp2(huge ? (peak_[slot] - peak) * scale_log2 : old_shift[slot] - shift);
      sum_[slot] *= factors[slot];
      peak_[slot] = peak;
    }
    return factors;
  }

  // Not −∞, which a hidden score of −∞ would meet to give NaN.
  Rows peak_ = Rows::filled(kLowestFloat);
  Rows sum_ = Rows::filled(0.F);  // The lane's own share.
};

}  // namespace kiln

// Softmax over rows that arrive a block of keys at a time.
#pragma once

#include <bit>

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
      Rows top = s.fold_rows(Max{});
      top.combine_lanes(Max{});
      rescale.factors = raise_peak(top, scale_log2);
      shift = shifts(scale_log2);
      subtract_huge_peaks(s, shift);
    }
    s.for_each([&](float& score, int slot, int) {
      score = Arch::exp2(Arch::fma(score, scale_log2, -shift[slot]));
    });
    add_to_sums(s.fold_rows(Add{}));
    return rescale;
  }

  // update() on the guess that no peak has to move, for scores that are still to be worked out. It
  // leaves s as it is and gives the probabilities to keep(). If their sums show that the guess was
  // wrong, it returns false, and the block is still to be done.
  //
  // exponent(x, addend, zero) gives score · scale_log2 + addend. A long formula should start from
  // `zero`, which waits for earlier results: or ptxas starts every score at once, and spills.
  template <class Tile, class Exponent, class Keep>
  KILN_DEVICE bool try_update(const Tile& s, float scale_log2, Exponent exponent, Keep keep) {
    const Rows shift = shifts(scale_log2);
    Tile p = s;
    Rows sum;
    float zero = 0.F;
    float next_zero = 0.F;
    p.for_each([&](float& x, int slot, int column) {
      if (slot == 0 && column % 32 == 0) zero = next_zero;
      if (slot == 0 && column % 32 == 16) next_zero = sum[0] * 0.F;
      x = Arch::exp2(exponent(x, -shift[slot], zero));
      sum[slot] = column == 0 ? x : sum[slot] + x;
    });
    keep(p);
    bool right = true;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      right &= (sum[slot] <= (1 << kSumHeadroom<Tile>)) & !is_huge(shift[slot]);
    }
    if (Arch::any(!right)) return false;
    add_to_sums(sum);
    return true;
  }

  // Whether such a score, in any of the lane's rows, would be enough to fail try_update().
  template <class Tile>
  KILN_DEVICE bool refuses(float score, float scale_log2) const {
    return in_every_row(score, scale_log2, [](float power) { return power > kSumHeadroom<Tile>; });
  }

  // Whether such a score is lost in the rounding of each of the lane's sums.
  KILN_DEVICE bool is_negligible(float score, float scale_log2) const {
    return in_every_row(score, scale_log2, [](float power) { return power < -24.F; });
  }

  struct State {
    Rows peak;
    Rows sum;
  };

  KILN_DEVICE State state() const { return {peak_, sum_}; }

  // What the two outputs must be multiplied by before they are added.
  struct Joined {
    Rows own;
    Rows other;
  };

  // Takes in the softmax of the same rows over other keys.
  KILN_DEVICE Joined join(const State& state, float scale_log2) {
    OnlineSoftmax other;
    other.peak_ = state.peak;
    other.sum_ = state.sum;
    const Joined factors{raise_peak(other.peak_, scale_log2), other.raise_peak(peak_, scale_log2)};
    add_to_sums(other.sum_);
    return factors;
  }

  KILN_DEVICE Totals finish(float scale_log2) const {
    Rows sum = sum_;
    sum.combine_lanes(Add{});
    const Rows shift = shifts(scale_log2);
    Totals totals;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const bool blind = sum[slot] == 0.F;
      const float base = base_of(slot, shift[slot], scale_log2);
      totals.base[slot] = base;
      totals.sum[slot] = sum[slot];
      totals.reciprocal[slot] = blind ? 0.F : Arch::reciprocal(sum[slot]);
      totals.lse[slot] = blind ? -kInfinity : Arch::fma(Arch::log2(sum[slot]), kLn2, base);
    }
    return totals;
  }

  // What one more score, already scaled, would add to each row's sum.
  KILN_DEVICE Rows weights_of(float score, float scale_log2) const {
    const Rows shift = shifts(scale_log2);
    Rows weights;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot)
      weights[slot] = Arch::exp2((score - base_of(slot, shift[slot], scale_log2)) * kLog2E);
    return weights;
  }

 private:
  // Probabilities stay below 2⁸. After try_update() only a lane's sums of them are bounded, as if
  // each were: a failure then means that update() will move a peak. Both are inside fp16's range.
  static constexpr int kHeadroom = 8;
  template <class Tile>
  static constexpr int kSumHeadroom =
      kHeadroom + std::bit_width(Tile::kElements / Arch::Lanes::kRowsPerLane - 1U);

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

  // The scaled score whose probability is 1.
  KILN_DEVICE float base_of(int slot, float shift, float scale_log2) const {
    return is_huge(shift) ? peak_[slot] * (scale_log2 * kLn2) : shift * kLn2;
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

  template <class Test>
  KILN_DEVICE bool in_every_row(float score, float scale_log2, Test test) const {
    const Rows shift = shifts(scale_log2);
    bool holds = true;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) holds &= test(score * scale_log2 - shift[slot]);
    return holds;
  }

  KILN_DEVICE void add_to_sums(const Rows& sum) {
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

  KILN_DEVICE Rows raise_peak(const Rows& top, float scale_log2) {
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

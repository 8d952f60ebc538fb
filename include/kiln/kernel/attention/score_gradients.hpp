// From S and dP to P and dS: all that happens to a block between backward's products. Every
// pipeline shares it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/backward_bias.hpp"
#include "kiln/kernel/attention/backward_dropout.hpp"
#include "kiln/kernel/attention/backward_mask.hpp"
#include "kiln/tile/functions.hpp"

namespace kiln {

// A bias may be so large that only its difference from the LSE can be scaled to base 2, and fp32
// needs that difference's bits. Elsewhere one fused multiply-add makes the exponent.
template <class Traits>
inline constexpr bool kNaturalShifts = Traits::kFp32 || Traits::kBias != Feature::kOff;

// What a query's scores lose before they are exponentiated. A query past the end of its sequence
// takes an LSE of −∞, as one that sees no key has: all its probabilities are then 0.
template <class Traits>
KILN_DEVICE float shift_of(float lse) {
  if (lse == -kInfinity) return kInfinity;
  return kNaturalShifts<Traits> ? lse : lse * kLog2E;
}

// For one wave's kRows rows of one query head, and blocks of kColumns of the other side. The shifts
// and deltas of the queries are ColumnVectors where the rows are keys, and RowVectors otherwise.
template <class Traits, Side kSide, int kRows, int kColumns>
class WaveGradients {
 public:
  using Arch = typename Traits::Arch;
  using Tile = AccumulatorTile<Arch, kRows, kColumns>;

  WaveGradients() = default;
  KILN_DEVICE WaveGradients(const ForwardParams& params, const SequenceHead& head, int first_row)
      : first_row_(first_row) {
    if (has_alibi<Traits>(params)) {
      slope_log2_ =
          params.alibi.slopes[head.sequence * params.alibi.batch_stride + head.head] * kLog2E;
    }
    if (has_dropout<Traits>(params)) dropout_ = {params, head, first_row};
  }

  // Turns Q·Kᵀ into P, before dropout. With a soft cap, it gives the cap's derivatives.
  template <class Shifts>
  KILN_DEVICE Tile to_probabilities(const ForwardParams& params, const SequenceHead& head, Tile& s,
                                    int block, const Shifts& shifts) const {
    Tile derivatives{};
    float unit = params.scale;  // What the scores still lack.
    if (has_cap<Traits>(params)) {
      cap(s, derivatives, params.scale * params.cap_reciprocal, params.soft_cap.kind);
      unit = params.soft_cap.cap;
    }
    if (has_bias<Traits>(params)) {
      Bias<const Element>(Arch::reloaded(params.bias), head, first_row_, block * kColumns)
          .add_to(s, unit);
      unit = 1.F;
    }
    s.for_each([&](float& x, int slot, int column) {
      x = kNaturalShifts<Traits> ? Arch::fma(x, unit, -shifts.at(slot, column)) * kLog2E
                                 : Arch::fma(x, unit * kLog2E, -shifts.at(slot, column));
    });
    if (has_alibi<Traits>(params)) add_alibi(params, head, s, block);
    s.for_each([](float& x, int, int) { x = Arch::exp2(x); });
    BackwardMask<Traits, kSide, kRows, kColumns>::apply(params, head, s, first_row_,
                                                        block * kColumns);
    return derivatives;
  }

  // Turns dO·Vᵀ into the gradient of Q·Kᵀ, less qk_gain. Where the rows are keys, it also writes
  // dbias, and zeroes the probabilities that were dropped.
  template <class Deltas>
  KILN_DEVICE void to_score_gradients(const BackwardParams& params, const SequenceHead& head,
                                      Tile& p, Tile& dp, Tile& derivatives, int block,
                                      const Deltas& deltas) const {
    const auto gradient = [&](float probability, float product, int slot, int column) {
      return probability * (product - deltas.at(slot, column));
    };
    if (kOfKeys && has_dropout<Traits>(params.forward)) {
      drop(params.forward, p, dp, block, gradient);
    } else {
      if constexpr (!kOfKeys && Traits::kDropout != Feature::kOff) {
        dropout_.apply(params.forward, dp, block);
      }
      dp.for_each([&](float& x, int slot, int column) {
        x = gradient(p.at(slot, column), x, slot, column);
      });
    }
    if (kOfKeys && has_dbias<Traits>(params)) {
      Bias<Element>(Arch::reloaded(params.dbias), head, first_row_, block * kColumns)
          .store(dp, params.v_gain);
    }
    if (has_cap<Traits>(params.forward)) {
      dp.for_each([&](float& x, int slot, int column) { x *= derivatives.at(slot, column); });
    }
  }

 private:
  using Element = typename Traits::Element;
  template <class T>
  using Bias = BiasTile<Traits, kSide, kRows, kColumns, T>;
  static constexpr bool kOfKeys = kSide == Side::kKeys;

  KILN_DEVICE static void cap(Tile& s, Tile& derivatives, float factor, SoftCap::Kind kind) {
    if (kind == SoftCap::Kind::kSoftsign) {
      s.for_each([&](float& x, int slot, int column) {
        x = softsign_of<Arch>(x * factor);
        const float root = 1.F - __builtin_fabsf(x);
        derivatives.at(slot, column) = root * root;
      });
    } else {
      s.for_each([&](float& x, int slot, int column) {
        x = Traits::kFp32 ? tanh_of<Arch>(x * factor) : rough_tanh_of<Arch>(x * factor);
        derivatives.at(slot, column) = Arch::fma(-x, x, 1.F);
      });
    }
  }

  KILN_DEVICE void add_alibi(const ForwardParams& params, const SequenceHead& head, Tile& s,
                             int block) const {
    const int across = block * kColumns + Arch::Lanes::lane_column(Arch::lane());
    s.for_each([&](float& x, int slot, int column) {
      const int down = first_row_ + Tile::Rows::row(slot);
      const int distance =
          kOfKeys ? head.diagonal(params, across) - down : head.diagonal(params, down) - across;
      const float steps =
          static_cast<float>(distance) + static_cast<float>(kOfKeys ? column : -column);
      x = Arch::fma(-slope_log2_, __builtin_fabsf(steps), x);
    });
  }

  template <class Gradient>
  KILN_DEVICE void drop(const ForwardParams& params, Tile& p, Tile& dp, int block,
                        Gradient gradient) const {
    if constexpr (kOfKeys && Traits::kDropout != Feature::kOff) {
      dropout_.for_each(params, block, [&](int slot, int column, std::int32_t kept) {
        const auto if_kept = [&](float x) {
          return bit_cast<float>(bit_cast<std::int32_t>(x) & kept);
        };
        float& probability = p.at(slot, column);
        float& product = dp.at(slot, column);
        product = gradient(probability, if_kept(product), slot, column);
        probability = if_kept(probability);
      });
    }
  }

  int first_row_ = 0;
  float slope_log2_ = 0.F;
  std::conditional_t<kOfKeys, TransposedDropout<Arch, kRows, kColumns>,
                     WaveDropout<DropoutTraits<Arch, Traits::kDropout, kRows, kColumns>>>
      dropout_;
};

}  // namespace kiln

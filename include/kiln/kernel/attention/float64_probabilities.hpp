// All that happens to a block between its two products, for fp32 inputs: as in probabilities.hpp,
// but in float64 and with no short cuts.
//
// With few rows or keys the error is that of a few roundings, so two implementations in fp32 can
// differ by any factor. One that rounds only its output is never the worse of the two.
#pragma once

#include "kiln/kernel/attention/dropout.hpp"
#include "kiln/kernel/attention/epilogue.hpp"
#include "kiln/kernel/attention/mask.hpp"
#include "kiln/numeric/float64.hpp"

namespace kiln {

template <class Traits>
class Float64Probabilities {
 public:
  using Arch = typename Traits::Arch;
  using Tile = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN, double>;
  using Output = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kHeadDimV, double>;
  using Rows = typename Tile::Rows;

  struct Rescale {
    Rows factors;

    KILN_DEVICE void apply(Output& o) const { o.scale_rows(factors); }
  };

  struct Finish {
    Rows factors;
    Epilogue<Traits> epilogue;

    KILN_DEVICE void store(Output& o) const {
      o.scale_rows(factors);
      auto rounded = o.to_float();
      epilogue.store(rounded);
    }
  };

  KILN_DEVICE Float64Probabilities(const ForwardParams& params, const Work& work, int first_row)
      : first_row_(first_row), mask_(params, work, first_row), dropout_(params, work, first_row) {
    dropout_.report(params, work);
  }

  KILN_DEVICE Rescale update(const ForwardParams& params, const Work& work, Tile& s, int block) {
    to_scores(params, work, s, block);
    mask_.apply(params, s, block);
    Rows top = s.fold_rows(Max{});
    top.combine_lanes(Max{});
    const Rescale rescale{raise_peak(top)};
    s.for_each([&](double& score, int slot, int) {
      score = float64::exp(score - peak_[slot]);
      sum_[slot] += score;
    });
    dropout_.apply(params, s, block);
    return rescale;
  }

  KILN_DEVICE Finish finish(const ForwardParams& params, const Work& work) {
    const bool has_sink = params.sink_logits != nullptr && work.part == 0;
    const double sink = has_sink ? params.sink_logits[work.head] : -kInfinity;
    Rows factors = raise_peak(Rows::filled(sink));
    sum_.combine_lanes([](double a, double b) { return a + b; });
    typename Epilogue<Traits>::Softmax::Totals totals;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const double sum = sum_[slot] + float64::exp(sink - peak_[slot]);
      const float log_of_sum = Arch::log2(static_cast<float>(sum)) * kLn2;
      factors[slot] = sum == 0 ? 0 : factors[slot] / (sum * (1.0 - params.dropout.probability));
      totals.reciprocal[slot] = 1.F;
      totals.lse[slot] = static_cast<float>(peak_[slot] + log_of_sum);
    }
    return {factors, {params, work, first_row_, totals, 1.F}};
  }

 private:
  struct Max {
    KILN_DEVICE double operator()(double a, double b) const { return max_of(a, b); }
  };

  // Rows and keys past the sequence's end read its last bias, and are dropped or hidden later.
  KILN_DEVICE void to_scores(const ForwardParams& params, const Work& work, Tile& s,
                             int block) const {
    const int lane_key = block * Traits::kBlockN + Arch::Lanes::lane_column(Arch::lane());
    const double scale = double{params.scale} + params.scale_rest;
    if (const double cap = params.soft_cap.cap; cap == 0) {
      s.scale(scale);
    } else {
      s.scale(scale / cap);
      const bool is_tanh = params.soft_cap.kind == SoftCap::Kind::kTanh;
      s.for_each([&](double& x, int, int) {
        x = cap * (is_tanh ? float64::tanh(x) : x / (1 + __builtin_fabs(x)));
      });
    }
    if (params.bias.data != nullptr && work.keys.length > 0) {
      const auto* bias = static_cast<const float*>(params.bias.data) +
                         work.offset(params.bias, work.head, work.queries);
      s.for_each([&](double& score, int slot, int column) {
        const int row = min_of(first_row_ + Rows::row(slot), work.queries.length - 1);
        score +=
            bias[row * params.bias.row_stride + min_of(lane_key + column, work.keys.length - 1)];
      });
    }
    if (const Alibi& alibi = params.alibi; alibi.slopes != nullptr) {
      const double slope = alibi.slopes[work.sequence * alibi.batch_stride + work.head];
      const int distance = work.diagonal(params, first_row_) - lane_key;
      s.for_each([&](double& score, int slot, int column) {
        score -= slope * __builtin_fabs(static_cast<double>(distance + Rows::row(slot) - column));
      });
    }
  }

  // Gives what the output gathered so far must be multiplied by.
  KILN_DEVICE Rows raise_peak(const Rows& top) {
    Rows factors;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const double peak = max_of(peak_[slot], top[slot]);
      factors[slot] = float64::exp(peak_[slot] - peak);
      sum_[slot] *= factors[slot];
      peak_[slot] = peak;
    }
    return factors;
  }

  int first_row_;
  WaveMask<Traits, double> mask_;
  WaveDropout<Traits, double> dropout_;
  Rows peak_ = Rows::filled(float64::kLowest);  // Not −∞, which a hidden score would meet.
  Rows sum_ = Rows::filled(0);                  // The lane's own share.
};

}  // namespace kiln

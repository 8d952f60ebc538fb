// The arithmetic that backward adds to stages.hpp: from S and dP to P and dS, and the sums over
// rows that give dK and dV.
#pragma once

#include <cstdint>

#include "functions.hpp"
#include "gradient_problem.hpp"
#include "kiln/config.hpp"
#include "kiln/reference/bounds.hpp"
#include "stages.hpp"

namespace kiln::reference {

// An exact array and its companion.
struct Twin {
  double* exact;
  double* companion;
};

struct GradientChunk {
  Chunk scores;        // Its products become the weights of dO.
  Chunk mirror;        // Its products become the gradients of Q·Kᵀ.
  double* cap_slopes;  // Laid out as those.
  const std::int64_t* dbias_rows;
  const RowDoubts* doubts;
  Twin dbias;
  Twin dsink;
};

// One row's way back through dropout, the softmax and the cap: exact, or as PyTorch's autograd
// rounds it. `run` turns the products in `p` and `dp` into P and dP, after which the rest is known.
template <bool kPlain>
struct RowGradient {
  RowSoftmax<kPlain> forward;
  double* p;
  double* dp;
  double* cap_slopes;
  double delta = 0;  // Σ P·dP
  double sink_probability = 0;

  KILN_HOST_DEVICE void run() {
    const Row& row = forward.row;
    for (int j = row.first_key; j < row.end_key; ++j) cap_slopes[j] = cap_slope(p[j]);
    Chunk undropped = forward.chunk;
    Row ungained = row;
    undropped.settings.largest_kept_byte = 255;
    ungained.gain = 1;
    const RowTotals totals = RowSoftmax<kPlain>{undropped, ungained}.run(p);
    if (totals.sum > 0) {
      sink_probability = forward.step(exponential(row.sink_logit - totals.max) / totals.sum);
    }
    for (int j = row.first_key; j < row.end_key; ++j) {
      dp[j] = forward.step(forward.step(dp[j]) * gain(j));
      delta = forward.in_sum(delta + p[j] * dp[j]);
    }
  }

  // Leaves P after dropout in `p`, and the gradients of the products in `dp`.
  KILN_HOST_DEVICE void finish(double* dbias, double& dsink) const {
    const double cap = forward.chunk.settings.soft_cap.cap;
    for (int j = forward.row.first_key; j < forward.row.end_key; ++j) {
      double ds = forward.step(p[j] * forward.in_sum(dp[j] - delta));
      if (dbias != nullptr) dbias[j] = ds;
      if (cap != 0) ds = forward.step(forward.step(forward.step(ds * cap) * cap_slopes[j]) / cap);
      dp[j] = forward.step(ds * forward.row.scale);
      p[j] = forward.step(p[j] * gain(j));
    }
    dsink = forward.step(-sink_probability * delta);
  }

  KILN_HOST_DEVICE double gain(int key) const {
    return forward.is_kept(key) ? forward.row.gain : 0;
  }

  KILN_HOST_DEVICE double cap_slope(double product) const {
    const SoftCap& soft_cap = forward.chunk.settings.soft_cap;
    if (soft_cap.cap == 0) return 1;
    const double s = forward.step(forward.step(product) * forward.row.scale);
    const double x = forward.step(s / soft_cap.cap);
    if (soft_cap.kind == SoftCap::Kind::kSoftsign) {
      return 1 / ((1 + magnitude(x)) * (1 + magnitude(x)));
    }
    const double squashed = forward.step(hyperbolic_tangent(x));
    return 1 - squashed * squashed;
  }
};

// As RowGradient::finish(), for the most that each value may be off (docs/testing.md). `dp` starts
// as |dO|·|V|ᵀ.
KILN_HOST_DEVICE void bound_errors(const RowGradient<false>& exact, const RowDoubts& doubts,
                                   double* p, double* dp, double* dbias, double& dsink) {
  const Row& row = exact.forward.row;
  const Settings& settings = exact.forward.chunk.settings;
  // fp16 has subnormals. The wider types may flush theirs.
  const double underflow = settings.format.min_exponent == -14 ? 0x1p-24 : 0x1p-126;
  const double sum_error = kFloatError * (settings.head_dim_v + 8);
  const double delta_error = magnitude(doubts.delta.value - exact.delta) + doubts.delta.error;
  const double cap = settings.soft_cap.cap;
  const double slope_error = cap != 0 ? 2 * doubts.score_error / cap + 0x1p-21 : 0;
  for (int j = row.first_key; j < row.end_key; ++j) {
    const double p_error = exact.p[j] * doubts.probability_error + underflow;
    const double difference = magnitude(exact.dp[j] - exact.delta);
    const double difference_error = sum_error * dp[j] * exact.gain(j) + delta_error;
    const double ds_error = p_error * difference + (exact.p[j] + p_error) * difference_error;
    const double capped_error =
        ds_error * exact.cap_slopes[j] + (exact.p[j] * difference + ds_error) * slope_error;
    if (dbias != nullptr) dbias[j] = ds_error;
    dp[j] = (capped_error + underflow * row.gain) * magnitude(row.scale) + underflow;
    p[j] = p_error * exact.gain(j);
  }
  dsink = exact.sink_probability * (doubts.probability_error * magnitude(exact.delta) +
                                    (1 + doubts.probability_error) * delta_error);
}

struct Differentiate {
  KILN_HOST_DEVICE static void run(const GradientChunk& chunk, int local_row, int /*strip*/) {
    const Chunk& scores = chunk.scores;
    const std::int64_t index = scores.first_row + local_row;
    const std::int64_t first = local_row * scores.pitch;
    const Row row = scores.rows[index];
    const auto row_of = [&](double* dbias) {
      return chunk.dbias_rows != nullptr ? dbias + chunk.dbias_rows[index] : nullptr;
    };
    double* p = scores.companion_p + first;
    double* dp = chunk.mirror.companion_p + first;
    double* cap_slopes = chunk.cap_slopes + first;
    const bool bounds_errors = scores.settings.companion == Companion::kSizes;
    if (!bounds_errors) {
      RowGradient<true> plain{{scores, row}, p, dp, cap_slopes};
      plain.run();
      plain.finish(row_of(chunk.dbias.companion), chunk.dsink.companion[index]);
    }
    RowGradient<false> exact{{scores, row}, scores.p + first, chunk.mirror.p + first, cap_slopes};
    exact.run();
    if (bounds_errors) {
      bound_errors(exact, chunk.doubts[index], p, dp, row_of(chunk.dbias.companion),
                   chunk.dsink.companion[index]);
    }
    exact.finish(row_of(chunk.dbias.exact), chunk.dsink.exact[index]);
  }
};

// Adds weightsᵀ·x, over a chunk's rows, to the columns that those rows touch.
struct ColumnSums {
  Chunk weights;
  std::int64_t end_row;
  const double* x;  // [row, width]
  int width;
  const Column* columns;
  std::int64_t first_column;
  Twin sums;  // [column, width]
};

struct MultiplyColumns {
  KILN_HOST_DEVICE static void run(const ColumnSums& work, int local_column, int strip) {
    const std::int64_t column = work.first_column + local_column;
    const Chunk& weights = work.weights;
    add<Companion::kPlain16>(work, weights.p, column, strip, work.sums.exact);
    if (weights.settings.companion == Companion::kPlain32) {
      add<Companion::kPlain32>(work, weights.companion_p, column, strip, work.sums.companion);
    } else if (weights.settings.companion == Companion::kSizes) {
      add<Companion::kSizes>(work, weights.companion_p, column, strip, work.sums.companion);
    } else {
      add<Companion::kPlain16>(work, weights.companion_p, column, strip, work.sums.companion);
    }
  }

  template <Companion kKind>
  KILN_HOST_DEVICE static void add(const ColumnSums& work, const double* weights,
                                   std::int64_t index, int strip, double* out) {
    const Column column = work.columns[index];
    const std::int64_t first_row = work.weights.first_row;
    const std::int64_t end = column.end_row < work.end_row ? column.end_row : work.end_row;
    const int channel = strip * kStrip;
    const int width = work.width - channel < kStrip ? work.width - channel : kStrip;
    out += index * work.width + channel;
    double sums[kStrip] = {};
    for (int c = 0; c < width; ++c) sums[c] = out[c];
    for (std::int64_t i = column.first_row > first_row ? column.first_row : first_row; i < end;
         ++i) {
      const Row& row = work.weights.rows[i];
      if (column.key < row.first_key || column.key >= row.end_key) continue;
      const double weight = weights[(i - first_row) * work.weights.pitch + column.key];
      const double* x = work.x + i * work.width + channel;  // The last row has a strip behind it.
      KILN_UNROLL
      for (int c = 0; c < kStrip; ++c) accumulate<kKind>(sums[c], weight * x[c]);
    }
    for (int c = 0; c < width; ++c) out[c] = sums[c];
  }
};

}  // namespace kiln::reference

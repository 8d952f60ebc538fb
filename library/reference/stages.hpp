// The arithmetic, for the CPU and the GPU alike: Q·Kᵀ, softmax and P·V over a chunk of rows. Each
// stage is a set of independent items. Device code has no math library, so exp is written out.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"
#include "problem.hpp"

namespace kiln::reference {

KILN_HOST_DEVICE double power_of_two(int exponent) {
  const std::uint64_t bits = static_cast<std::uint64_t>(exponent + 1023) << 52;
  double result = 0;
  __builtin_memcpy(&result, &bits, sizeof(result));
  return result;
}

// To nearest even, as if the format had no largest value.
KILN_HOST_DEVICE double round_to(Format format, double value) {
  std::uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  int exponent = static_cast<int>((bits >> 52) & 0x7ffU) - 1023;
  if (exponent == 1024) return value;
  if (exponent < format.min_exponent) exponent = format.min_exponent;
  // The last place of `shifter` is the format's, so the addition rounds.
  const double shifter = 1.5 * power_of_two(exponent - format.fraction_bits + 52);
  return (value + shifter) - shifter;
}

// For x ≤ 0, with a relative error near 2⁻⁵³·(1 + |x|).
KILN_HOST_DEVICE double exponential(double x) {
  constexpr double kLn2 = 0.6931471805599453094;
  if (!(x > -700)) return x < 0 ? 0 : x;
  const int halvings = static_cast<int>(0.5 - x * (1 / kLn2));
  const double rest = x + halvings * kLn2;
  double series = 1;
  KILN_UNROLL
  for (int term = 13; term > 0; --term) series = 1 + series * (rest * (1.0 / term));
  return series * power_of_two(-halvings);
}

// The first `width` values of x·strip, over the given range of its depth.
KILN_HOST_DEVICE void multiply(const double* x, const float* strip, int first, int end, int width,
                               double* product) {
  double sums[kStrip] = {};
  for (std::int64_t i = first; i < end; ++i) {
    KILN_UNROLL
    for (int c = 0; c < kStrip; ++c) sums[c] += x[i] * strip[i * kStrip + c];
  }
  KILN_UNROLL
  for (int c = 0; c < kStrip; ++c) {
    if (c < width) product[c] = sums[c];
  }
}

// A Problem and its Solution in the processor's memory, and the rows that are being worked on.
struct Chunk {
  Format format;
  double scale;
  int head_dim_qk;
  int head_dim_v;
  const Row* rows;
  const double* q;
  const float* k;
  const float* v;
  double* o;
  double* plain_o;
  double* max;
  double* sum;
  std::int64_t pitch;
  double* p;  // [row of the chunk, pitch]: products, then probabilities.
  double* plain_p;
  std::int64_t first_row;
};

struct MultiplyKeys {
  KILN_HOST_DEVICE static void run(const Chunk& chunk, int local_row, int strip) {
    const std::int64_t index = chunk.first_row + local_row;
    const Row row = chunk.rows[index];
    const std::int64_t key = std::int64_t{strip} * kStrip;
    if (key + kStrip <= row.first_key || key >= row.end_key) return;
    multiply(chunk.q + index * chunk.head_dim_qk, chunk.k + row.k_offset + key * chunk.head_dim_qk,
             0, chunk.head_dim_qk, kStrip, chunk.p + local_row * chunk.pitch + key);
  }
};

struct Softmax {
  KILN_HOST_DEVICE static void run(const Chunk& chunk, int local_row, int /*strip*/) {
    const std::int64_t index = chunk.first_row + local_row;
    const Row row = chunk.rows[index];
    const int keys = row.end_key - row.first_key;
    double* p = chunk.p + local_row * chunk.pitch + row.first_key;
    double* plain = chunk.plain_p + local_row * chunk.pitch + row.first_key;
    for (int j = 0; j < keys; ++j) {
      plain[j] = round_to(chunk.format, round_to(chunk.format, p[j]) * chunk.scale);
      p[j] *= chunk.scale;
    }
    const Totals totals = normalize(p, keys);
    chunk.max[index] = totals.max;
    chunk.sum[index] = totals.sum;
    normalize(plain, keys);
    for (int j = 0; j < keys; ++j) plain[j] = round_to(chunk.format, plain[j]);
  }

  struct Totals {
    double max;
    double sum;
  };

  KILN_HOST_DEVICE static Totals normalize(double* scores, int keys) {
    double max = keys > 0 ? scores[0] : 0;
    for (int j = 0; j < keys; ++j) max = scores[j] > max ? scores[j] : max;
    double sum = 0;
    for (int j = 0; j < keys; ++j) {
      scores[j] = exponential(scores[j] - max);
      sum += scores[j];
    }
    for (int j = 0; j < keys; ++j) scores[j] /= sum;
    return {max, sum};
  }
};

struct MultiplyValues {
  KILN_HOST_DEVICE static void run(const Chunk& chunk, int local_row, int strip) {
    const std::int64_t index = chunk.first_row + local_row;
    const Row row = chunk.rows[index];
    const int channel = strip * kStrip;
    const int width = chunk.head_dim_v - channel < kStrip ? chunk.head_dim_v - channel : kStrip;
    const float* v = chunk.v + row.v_offset + std::int64_t{channel} * row.seqlen_k;
    double* o = chunk.o + index * chunk.head_dim_v + channel;
    double* plain = chunk.plain_o + index * chunk.head_dim_v + channel;
    multiply(chunk.p + local_row * chunk.pitch, v, row.first_key, row.end_key, width, o);
    multiply(chunk.plain_p + local_row * chunk.pitch, v, row.first_key, row.end_key, width, plain);
    for (int c = 0; c < width; ++c) plain[c] = round_to(chunk.format, plain[c]);
  }
};

}  // namespace kiln::reference

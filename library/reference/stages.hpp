// The arithmetic, for the CPU and the GPU alike: Q·Kᵀ, softmax and P·V over a chunk of rows. Each
// stage is a set of independent items.
#pragma once

#include <cstdint>

#include "functions.hpp"
#include "kiln/config.hpp"
#include "problem.hpp"

namespace kiln::reference {

template <Companion kKind>
KILN_HOST_DEVICE void accumulate(double& sum, double term) {
  sum += kKind == Companion::kSizes ? magnitude(term) : term;
  if (kKind == Companion::kPlain32) sum = static_cast<float>(sum);
}

// The first `width` values of x·strip, over the given range of its depth.
template <Companion kKind = Companion::kPlain16>
KILN_HOST_DEVICE void multiply(const double* x, const float* strip, int first, int end, int width,
                               double* product) {
  double sums[kStrip] = {};
  for (std::int64_t i = first; i < end; ++i) {
    KILN_UNROLL
    for (int c = 0; c < kStrip; ++c) accumulate<kKind>(sums[c], x[i] * strip[i * kStrip + c]);
  }
  KILN_UNROLL
  for (int c = 0; c < kStrip; ++c) {
    if (c < width) product[c] = sums[c];
  }
}

KILN_HOST_DEVICE void multiply_as(Companion kind, const double* x, const float* strip, int first,
                                  int end, int width, double* product) {
  if (kind == Companion::kPlain32) {
    multiply<Companion::kPlain32>(x, strip, first, end, width, product);
  } else if (kind == Companion::kSizes) {
    multiply<Companion::kSizes>(x, strip, first, end, width, product);
  } else {
    multiply(x, strip, first, end, width, product);
  }
}

// A Problem and its Solution in the processor's memory, and the rows that are being worked on.
struct Chunk {
  Settings settings;
  const Row* rows;
  const double* q;
  const float* k;
  const float* v;
  const float* bias;
  double* o;
  double* companion_o;
  RowTotals* totals;
  std::int64_t pitch;
  double* p;  // [row of the chunk, pitch]: products, then probabilities.
  double* companion_p;
  std::int64_t first_row;
};

struct MultiplyKeys {
  KILN_HOST_DEVICE static void run(const Chunk& chunk, int local_row, int strip) {
    const std::int64_t index = chunk.first_row + local_row;
    const Row& row = chunk.rows[index];
    const std::int64_t key = std::int64_t{strip} * kStrip;
    if (key + kStrip <= row.first_key || key >= row.end_key) return;
    const double* q = chunk.q + index * chunk.settings.head_dim_qk;
    const float* k = chunk.k + row.k_offset + key * chunk.settings.head_dim_qk;
    double* p = chunk.p + local_row * chunk.pitch + key;
    double* companion = chunk.companion_p + local_row * chunk.pitch + key;
    multiply(q, k, 0, chunk.settings.head_dim_qk, kStrip, p);
    if (chunk.settings.companion == Companion::kPlain16) {
      for (int j = 0; j < kStrip; ++j) companion[j] = p[j];
    } else {
      multiply_as(chunk.settings.companion, q, k, 0, chunk.settings.head_dim_qk, kStrip, companion);
    }
  }
};

// One row's way from products to the weights of V: exact, or as plain attention rounds it.
template <bool kPlain>
struct RowSoftmax {
  static constexpr double kHidden = -__builtin_huge_val();

  const Chunk& chunk;
  const Row& row;

  KILN_HOST_DEVICE RowTotals run(double* p) const {
    RowTotals totals{.max = row.sink_logit, .sum = 0, .products = 0, .agreeing = 0, .addends = 0};
    for (int j = row.first_key; j < row.end_key; ++j) {
      p[j] = j >= row.sink_end && j < row.window_start ? kHidden : score(p[j], j);
      if (p[j] > totals.max) totals.max = p[j];
    }
    if (totals.max == kHidden) totals.max = 0;
    const auto weigh = [&](double value, double addend) {
      const double weight = in_sum(exponential(in_sum(value - totals.max)));
      totals.sum = in_sum(totals.sum + weight);
      if (!kPlain && weight > 0) totals.addends += weight * addend;
      return weight;
    };
    weigh(row.sink_logit, magnitude(row.sink_logit));
    for (int j = row.first_key; j < row.end_key; ++j) {
      p[j] = weigh(p[j], magnitude(bias(j)) + magnitude(alibi(j)));
    }
    if (totals.sum == 0) return totals;
    totals.addends /= totals.sum;
    for (int j = row.first_key; j < row.end_key; ++j) {
      const double probability = p[j] / totals.sum;
      const bool flushed = kPlain && probability < 0x1p-126;  // As a GPU's exp does.
      p[j] = is_kept(j) && !flushed ? step(step(probability) * row.gain) : 0;
    }
    return totals;
  }

  KILN_HOST_DEVICE double score(double product, int key) const {
    double s = step(step(product) * row.scale);
    if (const double cap = chunk.settings.soft_cap.cap; cap != 0) {
      const double x = step(s / cap);
      const bool is_tanh = chunk.settings.soft_cap.kind == SoftCap::Kind::kTanh;
      s = step(cap * step(is_tanh ? hyperbolic_tangent(x) : x / (1 + magnitude(x))));
    }
    if (row.bias_offset >= 0) s = step(s + bias(key));
    return row.slope != 0 ? step(s + step(alibi(key))) : s;
  }

  KILN_HOST_DEVICE double bias(int key) const {
    return row.bias_offset >= 0 ? chunk.bias[row.bias_offset + key] : 0;
  }
  KILN_HOST_DEVICE double alibi(int key) const {
    return -row.slope * magnitude(row.diagonal - key);
  }
  KILN_HOST_DEVICE bool is_kept(int key) const {
    return chunk.settings.largest_kept_byte == 255 ||
           row.random_bytes.at(row.query, key) <= chunk.settings.largest_kept_byte;
  }

  KILN_HOST_DEVICE double step(double value) const {
    return kPlain ? round_to(chunk.settings.format, value) : value;
  }
  KILN_HOST_DEVICE double in_sum(double value) const {
    return chunk.settings.companion == Companion::kPlain32 ? step(value) : value;
  }
};

struct Softmax {
  KILN_HOST_DEVICE static void run(const Chunk& chunk, int local_row, int /*strip*/) {
    const std::int64_t index = chunk.first_row + local_row;
    const Row row = chunk.rows[index];
    double* p = chunk.p + local_row * chunk.pitch;
    double* companion = chunk.companion_p + local_row * chunk.pitch;
    const bool has_sizes = chunk.settings.companion == Companion::kSizes;
    double agreeing = 0;
    for (int j = row.first_key; has_sizes && j < row.end_key; ++j) {
      if (p[j] * p[j] > agreeing * companion[j]) agreeing = p[j] * p[j] / companion[j];
    }
    RowTotals totals = RowSoftmax<false>{chunk, row}.run(p);
    totals.agreeing = agreeing * magnitude(row.scale);
    if (has_sizes) {
      for (int j = row.first_key; j < row.end_key; ++j) {
        const double size = companion[j] * magnitude(row.scale);
        if (size > totals.products) totals.products = size;
        companion[j] = p[j];
      }
    } else {
      RowSoftmax<true>{chunk, row}.run(companion);
    }
    chunk.totals[index] = totals;
  }
};

struct MultiplyValues {
  KILN_HOST_DEVICE static void run(const Chunk& chunk, int local_row, int strip) {
    const std::int64_t index = chunk.first_row + local_row;
    const Row& row = chunk.rows[index];
    const int channel = strip * kStrip;
    const int width =
        chunk.settings.head_dim_v - channel < kStrip ? chunk.settings.head_dim_v - channel : kStrip;
    const float* v = chunk.v + row.v_offset + std::int64_t{channel} * row.seqlen_k;
    double* o = chunk.o + index * chunk.settings.head_dim_v + channel;
    double* companion = chunk.companion_o + index * chunk.settings.head_dim_v + channel;
    multiply(chunk.p + local_row * chunk.pitch, v, row.first_key, row.end_key, width, o);
    multiply_as(chunk.settings.companion, chunk.companion_p + local_row * chunk.pitch, v,
                row.first_key, row.end_key, width, companion);
    if (chunk.settings.companion != Companion::kPlain16) return;
    for (int c = 0; c < width; ++c) companion[c] = round_to(chunk.settings.format, companion[c]);
  }
};

}  // namespace kiln::reference

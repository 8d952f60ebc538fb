// Joins what several parts of the keys give for four channels of one row.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln {

template <class Arch>
class MergedState {
 public:
  // A part's normalised O. If its LSE is −∞, that may hold anything.
  KILN_DEVICE void add(float lse, const Quad& o) {
    if (lse != -kInfinity) join(lse, 1.F, o);
  }

  // A part's O and sum, both of exp(score − base).
  KILN_DEVICE void add(float base, float sum, const Quad& o) {
    if (sum != 0.F) join(base, sum, o);
  }

  // Joins the states of the lanes that are a multiple of `distance` apart, a power of two.
  KILN_DEVICE void combine_lanes(int distance) {
    KILN_NO_UNROLL
    for (int step = distance; step < Arch::kWaveSize; step *= 2) {
      const auto other = [&](float own) {
        return bit_cast<float>(Arch::shuffle_xor(bit_cast<std::uint32_t>(own), step));
      };
      const float peak = other(peak_);
      const float sum = other(sum_);
      join(peak, sum, {other(o_[0]), other(o_[1]), other(o_[2]), other(o_[3])});
    }
  }

  KILN_DEVICE float lse() const {
    return sum_ == 0.F ? -kInfinity : Arch::fma(Arch::log2(sum_), kLn2, peak_);
  }

  // The row has `columns` from the address on.
  template <class T>
  KILN_DEVICE void store(T* address, int columns, std::uint32_t place = 0) const {
    const float factor = sum_ == 0.F ? 0.F : Arch::reciprocal(sum_);
    Quad o;
    KILN_UNROLL
    for (int i = 0; i < kQuadElements; ++i) {
      o[i] = o_[i] * factor;
      // Rounded probabilities can lift a mean of values near fp16's largest by 2⁻¹¹.
      if (T::kType == DataType::kFp16 && __builtin_fabsf(o[i]) >= 65520.F) o[i] *= 1.F - 0x1p-11F;
    }
    store_quad(address, columns, round_quad<Arch, T>(o, place));
  }

 private:
  KILN_DEVICE void join(float peak, float sum, const Quad& o) {
    const float top = Arch::max(peak_, peak);
    const float kept = Arch::exp2((peak_ - top) * kLog2E);
    const float weight = Arch::exp2((peak - top) * kLog2E);
    peak_ = top;
    sum_ = Arch::fma(sum, weight, sum_ * kept);
    KILN_UNROLL
    for (int i = 0; i < kQuadElements; ++i) o_[i] = Arch::fma(o[i], weight, o_[i] * kept);
  }

  // The sums are of exp(lse − peak_). Were that −∞ at first, two empty states would give NaN.
  float peak_ = kLowestFloat;
  float sum_ = 0.F;
  Quad o_{};
};

}  // namespace kiln

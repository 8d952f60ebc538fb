// Joins what several parts of the keys give for four channels of one row.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln {

template <class Arch>
class MergedState {
 public:
  // O and a sum, both of exp(score − base). So a normalised O has its LSE for a base, and a sum
  // of 1. If the base is −∞, O may hold anything.
  struct Part {
    float base;
    float sum;
    Quad o;
  };

  MergedState() = default;
  // Of what as_part() gave.
  KILN_DEVICE explicit MergedState(const Part& part)
      : peak_(part.base), sum_(part.sum), o_(part.o) {}
  KILN_DEVICE Part as_part() const { return {peak_, sum_, o_}; }

  // With kClean, O is zero wherever the base is −∞.
  template <int kCount, bool kClean = false>
  KILN_DEVICE void add(const Array<Part, kCount>& parts) {
    float top = peak_;
    KILN_UNROLL
    for (int index = 0; index < kCount; ++index) top = Arch::max(top, parts[index].base);
    raise_peak(top);
    KILN_UNROLL
    for (int index = 0; index < kCount; ++index) {
      const Part& part = parts[index];
      const float weight = Arch::exp2((part.base - top) * kLog2E);
      sum_ = Arch::fma(part.sum, weight, sum_);
      KILN_UNROLL
      for (int i = 0; i < kQuadElements; ++i) {
        o_[i] = !kClean && part.base == -kInfinity ? o_[i] : Arch::fma(part.o[i], weight, o_[i]);
      }
    }
  }

  // Joins the states of the lanes that are a multiple of `distance` apart, a power of two.
  KILN_DEVICE void combine_lanes(int distance) {
    const auto other = [](float own, int step) {
      return bit_cast<float>(Arch::shuffle_xor(bit_cast<std::uint32_t>(own), step));
    };
    float top = peak_;
    KILN_NO_UNROLL
    for (int step = distance; step < Arch::kWaveSize; step *= 2) {
      top = Arch::max(top, other(top, step));
    }
    raise_peak(top);
    KILN_NO_UNROLL
    for (int step = distance; step < Arch::kWaveSize; step *= 2) {
      sum_ += other(sum_, step);
      KILN_UNROLL
      for (int i = 0; i < kQuadElements; ++i) o_[i] += other(o_[i], step);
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
  KILN_DEVICE void raise_peak(float top) {
    const float kept = Arch::exp2((peak_ - top) * kLog2E);
    peak_ = top;
    sum_ = Arch::multiply(sum_, kept);
    KILN_UNROLL
    for (int i = 0; i < kQuadElements; ++i) o_[i] = Arch::multiply(o_[i], kept);
  }

  // The sums are of exp(lse − peak_). Were that −∞ at first, two empty states would give NaN.
  float peak_ = kLowestFloat;
  float sum_ = 0.F;
  Quad o_{};
};

}  // namespace kiln

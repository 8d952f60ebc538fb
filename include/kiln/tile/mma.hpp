// Matrix products by one wave. The left operand is an OperandTile or a SharedOperand; the right
// one streams from shared memory.
#pragma once

#include "kiln/tile/register_tile.hpp"

namespace kiln {

template <class T, int kDepth, class Arch, int kRows, int kColumns, class A, class LoadB>
KILN_DEVICE void accumulate_products(AccumulatorTile<Arch, kRows, kColumns>& d, const A& a,
                                     LoadB load_b) {
  constexpr int kStrips = kRows / Arch::Lanes::kRows;
  constexpr int kElements = Arch::kMmaN * Arch::Lanes::kRows / Arch::kWaveSize;
  constexpr int kAcross = kColumns / Arch::kMmaN;
  constexpr int kReads = kDepth / Arch::kMmaK * kAcross;
  typename Arch::Fragment right[kReads];
  const auto read = [&](int i) {
    if (i < kReads) right[i] = load_b(i / kAcross * Arch::kMmaK, i % kAcross * Arch::kMmaN);
  };
  KILN_UNROLL
  for (int i = 0; i < Arch::kReadsAhead; ++i) read(i);
  KILN_UNROLL
  for (int step = 0; step < kDepth / Arch::kMmaK; ++step) {
    typename Arch::Fragment left[kStrips];
    KILN_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) left[strip] = a.fragment(strip, step);
    KILN_UNROLL
    for (int n = 0; n < kAcross; ++n) {
      const int i = step * kAcross + n;
      read(i + Arch::kReadsAhead);
      if (i + Arch::kReadsAhead < kReads) Arch::keep_order();
      KILN_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        Arch::template mma<T>(&d.data[strip][n * kElements], left[strip], right[i]);
      }
    }
  }
}

// d += a · bᵀ, where a was loaded from memory.
template <class Arch, int kRows, int kColumns, class A, class B>
KILN_DEVICE void mma_abt(AccumulatorTile<Arch, kRows, kColumns>& d, const A& a, const B& b) {
  static_assert(B::kRows == kColumns);
  accumulate_products<typename B::Element, B::kColumns>(
      d, a, [&](int k, int n) { return Arch::load_b(b, n, k); });
}

// d += a · b, where a was converted from a result and b is a TransposableTile.
template <class Arch, int kRows, int kColumns, class A, class B>
KILN_DEVICE void mma_ab(AccumulatorTile<Arch, kRows, kColumns>& d, const A& a, const B& b) {
  static_assert(B::kColumns == kColumns);
  accumulate_products<typename B::Element, B::kRows>(
      d, a, [&](int k, int n) { return Arch::load_b_transposed(b, k, n); });
}

}  // namespace kiln

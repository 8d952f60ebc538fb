// 8-bit tiles on Hopper: moved and multiplied as pairs, or widened to fp16.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

namespace kiln {

// Two adjacent 8-bit elements. To the copy engine, the swizzle and a product's operands, a tile of
// these is like any other 16-bit tile.
template <class T>
struct Pair {
  using Element = T;
  static constexpr DataType kType = T::kType;
  std::uint16_t bits;
};

// From a SharedTile of pairs to one of fp16, by kThreads threads. A lane takes eight elements at a
// time, and up to kMostInFlight such loads go together: under running products one takes hundreds
// of cycles.
template <class Arch, int kThreads, int kMostInFlight, class From, class To>
KILN_DEVICE void widen_tile(const From& from, const To& to, int thread) {
  constexpr int kAcross = 2 * From::kPanelColumns / kVectorElements;
  constexpr int kPassRows = kThreads / kAcross;
  constexpr int kPasses = To::kRows / kPassRows;
  constexpr int kInFlight = [] {
    int loads = kMostInFlight;
    while (kPasses % loads != 0) --loads;
    return loads;
  }();
  static_assert(8 % kPassRows == 0);
  const int column = thread % kAcross * kVectorElements;
  KILN_UNROLL
  for (int first_column = 0; first_column < To::kColumns; first_column += 2 * From::kPanelColumns) {
    if (first_column + column >= To::kColumns) break;
    KILN_UNROLL
    for (int first = 0; first < kPasses; first += kInFlight) {
      // The swizzle repeats every eight rows.
      const auto address = [&](const auto& tile, int pass, int elements_per_column) {
        const int row = (first + pass) * kPassRows;
        return tile.address(thread / kAcross + row % 8, column / elements_per_column, row / 8 * 8,
                            first_column / elements_per_column);
      };
      Words<2> narrow[kInFlight];
      KILN_UNROLL
      for (int pass = 0; pass < kInFlight; ++pass)
        narrow[pass] = Arch::template load_shared<2>(address(from, pass, 2));
      KILN_UNROLL
      for (int pass = 0; pass < kInFlight; ++pass) {
        Arch::store_shared(
            address(to, pass, 1),
            Arch::template widen_to_fp16<typename From::Element::Element>(narrow[pass]));
      }
    }
  }
}

}  // namespace kiln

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

// From a SharedTile of pairs to the first kColumns of a ColumnTile, by kThreads threads. A lane
// takes sixteen elements at a time, and keeps kInFlight such loads going: under running products
// one takes hundreds of cycles.
template <class Arch, int kColumns, int kThreads, int kInFlight, class From, class To>
KILN_DEVICE void widen_tile(const From& from, const To& to, unsigned thread) {
  using Narrow = typename From::Element::Element;
  constexpr int kLoadColumns = sizeof(Vector) / sizeof(Narrow);
  // The largest power of two that divides the columns, within a panel.
  constexpr int kPassColumns = min_of(kColumns & -kColumns, 2 * From::kPanelColumns);
  constexpr int kPassRows = kThreads * kLoadColumns / kPassColumns;
  constexpr int kDown = To::kRows / kPassRows;
  constexpr int kPasses = kDown * (kColumns / kPassColumns);
  // Eight lanes in a row take eight rows, and so meet in no bank of either tile.
  static_assert(kPassRows % 8 == 0 && To::kRows % kPassRows == 0);
  const int row = static_cast<int>(thread % kPassRows);
  const int column = static_cast<int>(thread / kPassRows) * kLoadColumns;
  const auto first_row = [](int pass) { return pass % kDown * kPassRows; };
  const auto first_column = [](int pass) { return pass / kDown * kPassColumns; };

  Vector narrow[kPasses];
  const auto load = [&](int pass) {
    narrow[pass] = Arch::template load_shared<4>(
        from.address(row, column / 2, first_row(pass), first_column(pass) / 2));
  };
  const auto store = [&](int pass) {
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Words<2> eight{narrow[pass][2 * half], narrow[pass][2 * half + 1]};
      Arch::store_shared(
          to.address(row, column, first_row(pass), first_column(pass) + half * kVectorElements),
          Arch::template widen_to_fp16<Narrow>(eight));
    }
  };
  KILN_UNROLL
  for (int pass = -kInFlight; pass < kPasses; ++pass) {
    if (pass >= 0) store(pass);
    if (pass + kInFlight < kPasses) load(pass + kInFlight);
  }
}

}  // namespace kiln

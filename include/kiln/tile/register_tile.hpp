// Tiles that a wave holds in registers, and what can be done to them row by row.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln {

// One value for each row that a lane has a share of.
template <class Arch, int kRows, class T = float>
struct RowVector : Array<T, kRows / Arch::Lanes::kRowsPerSlot> {
  static constexpr int kSlots = kRows / Arch::Lanes::kRowsPerSlot;

  KILN_DEVICE static RowVector filled(T value) {
    RowVector vector;
    KILN_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) vector[slot] = value;
    return vector;
  }

  KILN_DEVICE static int row(int slot) { return Arch::Lanes::row(Arch::lane(), slot); }

  // The value that belongs to a tile's element, as AccumulatorTile::for_each() names it.
  KILN_DEVICE float at(int slot, int /*column*/) const { return this->data[slot]; }

  // Folds the shares of a row together, and gives the result to all its lanes.
  template <class Fold>
  KILN_DEVICE void combine_lanes(Fold fold) {
    using Lanes = typename Arch::Lanes;
    KILN_UNROLL
    for (int step = 1; step < Lanes::kLanesPerRow; step *= 2) {
      KILN_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        T& own = this->data[slot];
        auto other = bit_cast<Words<sizeof(T) / 4>>(own);
        KILN_UNROLL
        for (std::uint32_t& word : other.data)
          word = Arch::shuffle_xor(word, step * Lanes::kLaneStep);
        own = fold(own, bit_cast<T>(other));
      }
    }
  }
};

// One value for each column that a lane has a share of.
template <class Arch, int kColumns>
struct ColumnVector {
  using Lanes = typename Arch::Lanes;
  static constexpr int kSpan = Lanes::kRun * Lanes::kLanesPerRow;
  static constexpr int kReadWords = min_of(Lanes::kRun, 4);

  Words<kReadWords> reads[kColumns / kSpan][Lanes::kRun / kReadWords];

  // From kColumns floats in shared memory.
  KILN_DEVICE static ColumnVector load(std::uint32_t address) {
    ColumnVector vector;
    address += Lanes::lane_column(Arch::lane()) * sizeof(float);
    KILN_UNROLL
    for (int run = 0; run < kColumns / kSpan; ++run) {
      KILN_UNROLL
      for (int i = 0; i < Lanes::kRun; i += kReadWords) {
        vector.reads[run][i / kReadWords] =
            Arch::template load_shared<kReadWords>(address + (run * kSpan + i) * sizeof(float));
      }
    }
    // Otherwise each read would be awaited by itself.
    Arch::keep_strict_order();
    return vector;
  }

  KILN_DEVICE float at(int /*slot*/, int column) const {
    return bit_cast<float>(reads[column / kSpan][column % kSpan / kReadWords][column % kReadWords]);
  }
};

// A product's width is a multiple of this. That of a group of waves has finer steps.
template <class Arch>
inline constexpr int kProductColumns = Arch::kMmaN;
template <class Arch>
  requires(Arch::kGroupMmaN > 0)
inline constexpr int kProductColumns<Arch> = Arch::kGroupMmaN;

// The result of matrix products: strips of rows, each laid out as Arch::Lanes says.
template <class Arch, int kRows, int kColumns, class T = float>
struct AccumulatorTile {
  using Lanes = typename Arch::Lanes;
  using Rows = RowVector<Arch, kRows, T>;
  static constexpr int kStrips = kRows / Lanes::kRows;
  static constexpr int kElements = kColumns * Lanes::kRows / Arch::kWaveSize;
  static_assert(kRows % Lanes::kRows == 0 && kColumns % kProductColumns<Arch> == 0,
                "a wave's tile must be whole matrix instructions");

  T data[kStrips][kElements];

  // Calls visit(value, slot, column) for the lane's elements. The slot indexes a RowVector. The
  // column is a constant, and counts from Lanes::lane_column().
  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) {
    KILN_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      KILN_UNROLL
      for (int element = 0; element < kElements; ++element) {
        visit(data[strip][element], strip * Lanes::kRowsPerLane + Lanes::slot_of(element),
              Lanes::element_column(element));
      }
    }
  }

  // The element that for_each() names so.
  KILN_DEVICE float& at(int slot, int column) {
    const int run = column / (Lanes::kRun * Lanes::kLanesPerRow);
    return data[slot / Lanes::kRowsPerLane]
               [(run * Lanes::kRowsPerLane + slot % Lanes::kRowsPerLane) * Lanes::kRun +
                column % Lanes::kRun];
  }

  KILN_DEVICE void clear() {
    for_each([](T& value, int, int) { value = 0; });
  }

  KILN_DEVICE void scale(T factor) {
    for_each([&](T& value, int, int) { value *= factor; });
  }

  KILN_DEVICE void scale_rows(const Rows& factors) {
    for_each([&](T& value, int slot, int) { value *= factors[slot]; });
  }

  KILN_DEVICE AccumulatorTile<Arch, kRows, kColumns> to_float() const {
    AccumulatorTile<Arch, kRows, kColumns> rounded;
    KILN_UNROLL
    for (int i = 0; i < kStrips * kElements; ++i) {
      rounded.data[i / kElements][i % kElements] =
          static_cast<float>(data[i / kElements][i % kElements]);
    }
    return rounded;
  }

  template <int kCount>
  KILN_DEVICE AccumulatorTile<Arch, kRows, kCount, T> first_columns() {
    AccumulatorTile<Arch, kRows, kCount, T> part;
    part.for_each([&](T& value, int slot, int column) { value = at(slot, column); });
    return part;
  }

  // Adds a tile to the index-th group of its many columns. The index need not be a constant.
  template <int kPartColumns>
  KILN_DEVICE void add(int index, const AccumulatorTile<Arch, kRows, kPartColumns>& part) {
    constexpr int kPartElements = kElements * kPartColumns / kColumns;
    KILN_UNROLL
    for (int group = 0; group < kColumns / kPartColumns; ++group) {
      if (group != index) continue;
      KILN_UNROLL
      for (int i = 0; i < kStrips * kPartElements; ++i) {
        data[i / kPartElements][group * kPartElements + i % kPartElements] +=
            part.data[i / kPartElements][i % kPartElements];
      }
    }
  }

  // Folds the lane's own share of each row. Two chains a row hide the latency of a fold.
  template <class Fold>
  KILN_DEVICE Rows fold_rows(Fold fold) {
    Rows chains[2];
    for_each([&](T value, int slot, int column) {
      T& chain = chains[column % 2][slot];
      chain = column < 2 ? value : fold(chain, value);
    });
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      chains[0][slot] = fold(chains[0][slot], chains[1][slot]);
    }
    return chains[0];
  }

  // The largest of the lane's own share of each row, or 0 if that is larger. It takes half the
  // instructions of a fold.
  KILN_DEVICE Rows row_ceilings() const {
    return fold_pairs(0.F,
                      [](float least, float a, float b) { return Arch::max_above(least, a, b); });
  }

  // Likewise the smallest.
  KILN_DEVICE Rows row_floors() const {
    return fold_pairs(-0.F,
                      [](float most, float a, float b) { return Arch::min_below(most, a, b); });
  }

  template <class Fold>
  KILN_DEVICE Rows fold_pairs(float first, Fold fold) const {
    Rows results = Rows::filled(first);
    KILN_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      KILN_UNROLL
      for (int element = 0; element < kElements; element += 2) {
        float& result = results[strip * Lanes::kRowsPerLane + Lanes::slot_of(element)];
        result = fold(result, data[strip][element], data[strip][element + 1]);
      }
    }
    return results;
  }
};

// The left operand of a product, in 16-bit elements.
template <class Arch, class T, int kRows, int kColumns>
struct OperandTile {
  using Fragment = typename Arch::Fragment;
  static constexpr int kStrips = kRows / Arch::Lanes::kRows;
  static constexpr int kSteps = kColumns / Arch::kMmaK;
  static constexpr int kFragmentWords = sizeof(Fragment) / sizeof(std::uint32_t);

  Fragment fragments[kStrips][kSteps];

  KILN_DEVICE const Fragment& fragment(int strip, int step) const { return fragments[strip][step]; }

  // From any operand of the same shape, such as a SharedOperand.
  template <class Operand>
  KILN_DEVICE void load(const Operand& source) {
    KILN_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      KILN_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        fragments[strip][step] = source.fragment(strip, step);
      }
    }
  }

  // Rounds a result, with no exchange between lanes. Its columns are then in the order that
  // mma_ab() expects.
  KILN_DEVICE void convert(const AccumulatorTile<Arch, kRows, kColumns>& source) {
    convert(source,
            [](float low, float high) { return Arch::template pack_operand<T>(low, high); });
  }

  template <class Pack>
  KILN_DEVICE void convert(const AccumulatorTile<Arch, kRows, kColumns>& source, Pack pack) {
    KILN_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      KILN_UNROLL
      for (int word = 0; word < kSteps * kFragmentWords; ++word) {
        fragments[strip][word / kFragmentWords][word % kFragmentWords] =
            pack(source.data[strip][2 * word], source.data[strip][2 * word + 1]);
      }
    }
  }
};

}  // namespace kiln

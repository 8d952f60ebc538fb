// From S and dP to P and dS as in score_gradients.hpp, for a wave that has no registers for S and
// dP at once.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/score_gradients.hpp"
#include "kiln/tile/group_mma.hpp"

namespace kiln {

// S is given up for two rounded operands: P, and the weights that later turn dP into dS. A weight
// is a probability times the cap's derivative, and negative if dropout has taken it. So without
// those two features, the weights are P itself.
template <class Traits, int kQueries>
class PackedGradients {
 public:
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  static constexpr int kRows = Arch::Lanes::kRows;
  using Tile = AccumulatorTile<Arch, kRows, kQueries>;
  using Operand = OperandTile<Arch, Element, kRows, kQueries>;
  static constexpr bool kWeightsDiffer =
      Traits::kSoftCap != Feature::kOff || Traits::kDropout != Feature::kOff;
  static_assert(Traits::kDbias == Feature::kOff, "the weights have lost what dbias needs");

  KILN_DEVICE PackedGradients(const BackwardParams& params, const SequenceHead& head, int first_key)
      : params_(params), head_(head), wave_(params.forward, head, first_key) {}

  // The shifts or the deltas of a block, in shared memory. Those of the first part are read at
  // once.
  class RowValues;

  // make_room() comes before P or the weights are written.
  template <class MakeRoom>
  KILN_DEVICE void from_scores(const Tile& s, int block, const RowValues& shifts,
                               MakeRoom make_room, Operand& p, Operand& weights) const {
    auto parts = bit_cast<Array<Part, kParts>>(s);
    const auto exponentiate = [&](int index) {
      return wave_.to_probabilities(params_.forward, head_, parts[index], block * kParts + index,
                                    shifts.of_part(index));
    };
    if constexpr (!kWeightsDiffer) {
      KILN_UNROLL
      for (int index = 0; index < kParts; ++index) exponentiate(index);
      make_room();
      auto whole = bit_cast<Tile>(parts);
      pin<Arch>(whole);
      p.convert(whole);
      weights = p;
    } else {
      make_room();
      KILN_UNROLL
      for (int index = 0; index < kParts; ++index) {
        Part derivatives = exponentiate(index);
        // The weights are the dS that a dP of 2 and a delta of 1 would give.
        Part twos;
        twos.for_each([](float& x, int, int) { x = 2.F; });
        wave_.to_score_gradients(params_, head_, parts[index], twos, derivatives,
                                 block * kParts + index, Ones{});
        round(parts[index], index, p);
        round(twos, index, weights);
      }
    }
  }

  // Likewise before dS is written.
  template <class MakeRoom>
  KILN_DEVICE static void from_products(Tile& dp, const Operand& weights, const RowValues& deltas,
                                        MakeRoom make_room, Operand& ds) {
    Columns delta;
    dp.for_each([&](float& x, int slot, int column) {
      if (column % kPartColumns == 0 && slot == 0) delta = deltas.of_part(column / kPartColumns);
      const float weight = weight_at(weights, slot, column);
      if constexpr (Traits::kDropout == Feature::kOff) {
        x = weight * (x - delta.at(slot, column % kPartColumns));
      } else {
        x = __builtin_fabsf(weight) *
            ((weight > 0.F ? x : 0.F) - delta.at(slot, column % kPartColumns));
      }
    });
    make_room();
    pin<Arch>(dp);
    ds.convert(dp);
  }

 private:
  // The cap's derivatives take as many registers as a part.
  static constexpr int kPartColumns = kWeightsDiffer ? 32 : min_of(kQueries, 64);
  static constexpr int kParts = kQueries / kPartColumns;
  using Wave = WaveGradients<Traits, Side::kKeys, kRows, kPartColumns>;
  using Part = typename Wave::Tile;
  using Columns = ColumnVector<Arch, kPartColumns>;

  struct Ones {
    KILN_DEVICE static float at(int /*slot*/, int /*column*/) { return 1.F; }
  };

  KILN_DEVICE static void round(const Part& part, int index, Operand& whole) {
    OperandTile<Arch, Element, kRows, kPartColumns> rounded;
    rounded.convert(part);
    KILN_UNROLL
    for (int step = 0; step < rounded.kSteps; ++step) {
      whole.fragments[0][index * rounded.kSteps + step] = rounded.fragment(0, step);
    }
  }

  KILN_DEVICE static float weight_at(const Operand& weights, int slot, int column) {
    const std::uint32_t pair =
        weights.fragment(0, column / Arch::kMmaK)[column % Arch::kMmaK / 8 * 2 + slot];
    return Arch::to_float(Element{static_cast<std::uint16_t>(pair >> (column % 2 * 16))});
  }

  const BackwardParams& params_;
  const SequenceHead& head_;
  Wave wave_;
};

template <class Traits, int kQueries>
class PackedGradients<Traits, kQueries>::RowValues {
 public:
  KILN_DEVICE explicit RowValues(std::uint32_t address)
      : address_(address), first_(Columns::load(address)) {}

  KILN_DEVICE Columns of_part(int index) const {
    return index == 0 ? first_ : Columns::load(address_ + index * kPartColumns * sizeof(float));
  }

 private:
  std::uint32_t address_;
  Columns first_;
};

}  // namespace kiln

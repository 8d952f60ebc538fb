// The operands of Arch::stripe_mma(d, a, b), which adds a · bᵀ to 16×16 sums.
//
// Both operands are 16 rows of 16-byte vectors. Arch::StripeLanes gives a lane its rows, and the
// lanes that share a row take turns at its vectors. A lane brings Arch::kStripeDepth<T> turns (0 if
// the target cannot multiply T). The instruction counts k in another order, which does no harm as
// both operands share it. So a stripe of packed weights is an operand just as it lies in memory.
#pragma once

#include <cstdint>

#include "kiln/numeric/any_float8.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/paired_mma.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/widen.hpp"

namespace kiln {

inline constexpr int kStripeRows = 16;
inline constexpr int kVectorBytes = sizeof(Vector);

// A lane's vectors of one stripe: by turn, and then by slot.
template <class Arch, int kTurns>
using StripeFragment = Array<Vector, kTurns * Arch::StripeLanes::kRowsPerLane>;

// One half of a vector of 8-bit elements as a vector of T, exactly. A kFrom of DataType{} stands
// for the type `from`.
template <class Arch, class T, DataType kFrom>
KILN_DEVICE Vector widen_half(const Vector& bytes, int half, [[maybe_unused]] DataType from) {
  const Words<2> piece{bytes[2 * half], bytes[2 * half + 1]};
  if constexpr (kFrom == DataType{}) {
    const AnyFloat8 format(from);
    Vector wide;
    KILN_UNROLL
    for (int word = 0; word < 4; ++word) {
      const std::uint32_t pair = piece[word / 2] >> (word % 2 * 16);
      const float low = format.to_float(pair & 0xffU);
      const float high = format.to_float(pair >> 8 & 0xffU);
      wide[word] = T::kType == DataType::kBf16 ? pack_exact(low, high)
                                               : Arch::template pack<Fp16>(low, high);
    }
    return wide;
  } else if constexpr (T::kType == DataType::kBf16) {
    return operand_vector<Arch, Float8<kFrom>>(piece, 0);
  } else {
    const Words<2> low = widen_pairs<Arch, Float8<kFrom>, false>(piece[0]);
    const Words<2> high = widen_pairs<Arch, Float8<kFrom>, false>(piece[1]);
    return {low[0], low[1], high[0], high[1]};
  }
}

// Rows of kVectors vectors in shared memory, as left operands. With kMeetsWidened, each vector of
// the right operand has become two, so lanes take turns at pairs of vectors.
template <class Arch, int kRows, int kVectors, bool kMeetsWidened>
struct StripeTile {
  using Lanes = typename Arch::StripeLanes;
  static constexpr int kBytes = kRows * kVectors * kVectorBytes;
  static constexpr int kPanelVectors = 8;
  static_assert(kVectors % kPanelVectors == 0, "a step must be whole runs of 128 bytes");

  std::uint32_t base;

  // The lane's part of the place, and then the constant part. They have no bits in common.
  KILN_DEVICE std::uint32_t address(int row, int vector, int first_row, int first_vector) const {
    return at(row, position_of(vector), first_row, position_of(first_vector));
  }

  template <int kTurns>
  KILN_DEVICE StripeFragment<Arch, kTurns> fragment(int first_row, int first_turn) const {
    StripeFragment<Arch, kTurns> vectors;
    KILN_UNROLL
    for (int i = 0; i < kTurns * Lanes::kRowsPerLane; ++i) {
      vectors[i] = Arch::template load_shared<4>(
          at(Lanes::row(Arch::lane(), i % Lanes::kRowsPerLane), Lanes::member(Arch::lane()),
             first_row, (first_turn + i / Lanes::kRowsPerLane) * kMembers));
    }
    return vectors;
  }

 private:
  static constexpr unsigned kMembers = Lanes::kLanesPerRow;

  // It suits every target's banks, and the lanes that each serves together.
  struct Swizzle {
    template <int kPitchBytes>
    KILN_DEVICE static int swizzle(unsigned row) {
      return static_cast<int>((row / 2 % 8) ^ (row % 2 * 4));
    }
  };

  KILN_DEVICE static unsigned position_of(unsigned vector) {
    if constexpr (!kMeetsWidened) return vector;
    const unsigned pair = vector / 2;
    return (pair / kMembers * 2 + vector % 2) * kMembers + pair % kMembers;
  }

  KILN_DEVICE std::uint32_t at(int row, unsigned position, int first_row,
                               unsigned first_position) const {
    // A row that is widened on its way in fills half of each of two panels at a time.
    const auto column_of = [](unsigned place) {
      const unsigned twist = kMeetsWidened ? place / kPanelVectors % 2 * kMembers : 0;
      return static_cast<int>((place ^ twist) * kVectorElements);
    };
    return SharedTile<Swizzle, Bf16, kRows, kVectors * kVectorElements>{base}.address(
        row, column_of(position), first_row, column_of(first_position));
  }
};

}  // namespace kiln

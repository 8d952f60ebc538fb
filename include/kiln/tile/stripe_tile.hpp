// The operands of Arch::stripe_mma(d, a, b), which adds a · bᵀ to 16×16 sums.
//
// Both operands are 16 rows of 16-byte vectors. Arch::StripeLanes gives a lane its rows, and the
// lanes that share a row take turns at its vectors. A lane brings Arch::kStripeDepth<T> turns (0 if
// the target cannot multiply T). The instruction counts k in another order, which does no harm as
// both operands share it. So a stripe of packed weights is an operand just as it lies in memory.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln {

inline constexpr int kStripeRows = 16;
inline constexpr int kVectorBytes = sizeof(Vector);

// A lane's vectors of one stripe: by turn, and then by slot.
template <class Arch, int kTurns>
using StripeFragment = Array<Vector, kTurns * Arch::StripeLanes::kRowsPerLane>;

// Which of eight vectors a row of shared memory begins with. It starts over every 16 rows.
KILN_DEVICE unsigned stripe_swizzle(unsigned row) { return (row / 2 % 8) ^ (row % 2 * 4); }

// Rows of kVectors vectors in shared memory, as left operands. Lanes take turns at runs of kRun
// vectors: two if the right operand's vectors have been widened, and four for its MX blocks.
template <class Arch, int kRows, int kVectors, unsigned kRun>
struct StripeTile {
  using Lanes = typename Arch::StripeLanes;
  static constexpr int kBytes = kRows * kVectors * kVectorBytes;
  static constexpr int kPanelVectors = 8;
  static_assert(kVectors % kPanelVectors == 0, "a step must be whole runs of 128 bytes");

  std::uint32_t base;  // A multiple of 128.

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
  static constexpr unsigned kPitchBytes = kPanelVectors * kVectorBytes;
  static constexpr unsigned kMembers = Lanes::kLanesPerRow;

  KILN_DEVICE static unsigned position_of(unsigned vector) {
    if constexpr (kRun == 1) return vector;
    const unsigned run = vector / kRun;
    return (run / kMembers * kRun + vector % kRun) * kMembers + run % kMembers;
  }

  // Panels of 128 bytes a row lie one after another, and a row permutes its vectors in a way that
  // suits every target's banks. A row that is widened on its way in fills half of each of two
  // panels at a time, so every second panel swaps its halves. Runs of four fill quarters.
  KILN_DEVICE static std::uint32_t offset_of(unsigned row, unsigned position) {
    const unsigned panel = position / kPanelVectors;
    constexpr unsigned kSwap = kRun == 1 ? 0 : (kRun == 2 ? kMembers : 2);
    const unsigned swizzle = stripe_swizzle(row) ^ panel % 2 * kSwap;
    return (panel * kRows + row) * kPitchBytes +
           (position % kPanelVectors ^ swizzle) * kVectorBytes;
  }

  // Only the constant's place within a row takes a register. The rest is the instruction's offset.
  KILN_DEVICE std::uint32_t at(int row, unsigned position, int first_row,
                               unsigned first_position) const {
    const std::uint32_t constant = offset_of(first_row, first_position);
    const std::uint32_t in_row = constant % kPitchBytes;
    return ((base + offset_of(row, position)) ^ in_row) + (constant - in_row);
  }
};

}  // namespace kiln

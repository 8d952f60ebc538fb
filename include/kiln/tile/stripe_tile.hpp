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
#include "kiln/tile/quad.hpp"
#include "kiln/tile/widen.hpp"

namespace kiln {

inline constexpr int kStripeRows = 16;
inline constexpr int kVectorBytes = sizeof(Vector);

// A lane's vectors of one stripe: by turn, and then by slot.
template <class Arch, int kTurns>
using StripeFragment = Array<Vector, kTurns * Arch::StripeLanes::kRowsPerLane>;

// Four 8-bit elements as two words of T, exactly. A kFrom of DataType{} stands for the type `from`.
template <class Arch, class T, DataType kFrom>
KILN_DEVICE Words<2> widen_word(std::uint32_t word, [[maybe_unused]] DataType from) {
  const auto pack = [](float low, float high) {
    if constexpr (T::kType == DataType::kFp16) {
      return Arch::template pack<Fp16>(low, high);
    } else if constexpr (requires { Arch::high_halves(0, 0); }) {
      return Arch::high_halves(bit_cast<std::uint32_t>(low), bit_cast<std::uint32_t>(high));
    } else {
      return pack_exact(low, high);
    }
  };
  Array<float, 4> values;
  if constexpr (kFrom == DataType{}) {
    const AnyFloat8 format(from);
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = format.to_float(word >> i * 8 & 0xffU);
  } else if constexpr (requires { Arch::template widen_pairs<Float8<kFrom>, false>(word); }) {
    const Words<2> halves = Arch::template widen_pairs<Float8<kFrom>, false>(word);
    if constexpr (T::kType == DataType::kFp16) return halves;
    values = widen_quad<Arch>(bit_cast<QuadOf<Fp16>>(halves));
  } else {
    values = widen_bytes<Arch, Float8<kFrom>>(word);
  }
  return {pack(values[0], values[1]), pack(values[2], values[3])};
}

// The same for one half of a vector.
template <class Arch, class T, DataType kFrom>
KILN_DEVICE Vector widen_half(const Vector& bytes, int half, DataType from) {
  const Words<2> low = widen_word<Arch, T, kFrom>(bytes[2 * half], from);
  const Words<2> high = widen_word<Arch, T, kFrom>(bytes[2 * half + 1], from);
  return {low[0], low[1], high[0], high[1]};
}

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

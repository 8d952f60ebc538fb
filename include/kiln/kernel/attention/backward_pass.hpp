// A pass of the portable backward pipeline, in terms that fit both of its sides.
//
// A block owns some rows of one side, and steps along the other. Each side has a tensor for S and
// one for dP: K and V for the keys, Q and dO for the queries.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/kernel/attention/score_gradients.hpp"
#include "kiln/kernel/attention/tile_order.hpp"

namespace kiln {

template <class Instance, Side kOwnSide>
struct PassTraits : BackwardTraits<Instance> {
  using Call = BackwardTraits<Instance>;
  static constexpr Side kSide = kOwnSide;
  static constexpr bool kOfKeys = kSide == Side::kKeys;
  static constexpr int kRows = Call::kBlockN;
  static constexpr int kStep = Call::kBlockM;
  static constexpr int kWaveRows = kRows / Call::kWaves;
  static constexpr int kThreads = Call::kWaves * Call::Arch::kWaveSize;
  static constexpr bool kAddsDq = kOfKeys && Call::kDeterministic == Feature::kOff;
  // A block's columns of dK or dQ, and of dV. Wider gradients take several blocks.
  static constexpr int kQkColumns = min_of(Call::kHeadDimQk, Call::kColumns*(kOfKeys ? 1 : 2));
  static constexpr int kVColumns = min_of(Call::kHeadDimV, Call::kColumns);
  static constexpr bool kSliced = kQkColumns < Call::kHeadDimQk;

  template <int kWidth>
  using Accumulator = AccumulatorTile<typename Call::Arch, kWaveRows, kWidth>;
  using Scores = Accumulator<kStep>;
};

// The parameters of its launch. A head's row blocks in `order` are its tiles, slice by slice.
struct PassParams {
  BackwardParams call;
  ChipletOrder order;
  unsigned first_block;
  int tiles;
  int slices;
};

// Some rows of one side's two tensors.
template <class Traits>
struct SideRows {
  GlobalTile<const typename Traits::Element> qk;
  GlobalTile<const typename Traits::Element> v;

  KILN_DEVICE static SideRows of(Side side, const HeadTensors<Traits>& tensors, int first_row) {
    if (side == Side::kKeys) {
      return {tensors.k().from_row(first_row), tensors.v().from_row(first_row)};
    }
    return {tensors.q().from_row(first_row), tensors.d_o().from_row(first_row)};
  }
};

template <class Traits>
struct ScoreProducts {
  typename Traits::Scores s;
  typename Traits::Scores dp;
};

// A block of the other side, in one query head.
template <class Traits>
struct Step {
  const BackwardParams& params;
  SequenceHead head;
  int block;
  bool exists;  // The one after the last does not.

  KILN_DEVICE HeadTensors<Traits> tensors() const { return {params, head}; }
  KILN_DEVICE int first_row() const { return block * Traits::kStep; }
  KILN_DEVICE SideRows<Traits> rows() const {
    constexpr Side kOther = Traits::kOfKeys ? Side::kQueries : Side::kKeys;
    return SideRows<Traits>::of(kOther, tensors(), first_row());
  }
};

// The shifts and deltas of a step's queries. They take two places in shared memory by turns, and a
// barrier must lie between finish() and their use.
template <class Traits>
class StepStatistics {
 public:
  using Arch = typename Traits::Arch;
  using Values = ColumnVector<Arch, Traits::kStep>;
  static constexpr int kVectorBytes = Traits::kStep * sizeof(float);
  static constexpr int kSharedBytes = 4 * kVectorBytes;
  static_assert(2 * Traits::kStep <= Traits::kThreads, "a thread brings one value: lower block_m");

  KILN_DEVICE StepStatistics(std::uint32_t base, const HeadTensors<Traits>& /*own*/,
                             int /*first_row*/)
      : base_(base) {}

  // A thread past the end reads the last row. A branch here would wait for the value.
  KILN_DEVICE void start(const Step<Traits>& step) {
    const int row = step.first_row() + Arch::thread_index() % Traits::kStep;
    const int length = step.head.queries.length;
    in_sequence_ = row < length;
    value_ =
        (brings_shift() ? step.tensors().lse() : step.tensors().delta())[min_of(row, length - 1)];
  }

  KILN_DEVICE void finish() {
    place_ ^= 2 * kVectorBytes;
    const float value = brings_shift() ? shift_of<Traits>(in_sequence_ ? value_ : -kInfinity)
                        : in_sequence_ ? value_
                                       : 0.F;
    if (Arch::thread_index() < 2 * Traits::kStep) {
      Arch::store_shared_scalar(base_ + place_ + Arch::thread_index() * sizeof(float),
                                bit_cast<std::uint32_t>(value));
    }
  }

  KILN_DEVICE Values shifts() const { return Values::load(base_ + place_); }
  KILN_DEVICE Values deltas() const { return Values::load(base_ + place_ + kVectorBytes); }

 private:
  KILN_DEVICE static bool brings_shift() { return Arch::thread_index() < Traits::kStep; }

  std::uint32_t base_;
  std::uint32_t place_ = 0;
  float value_ = 0.F;
  bool in_sequence_ = false;
};

// The same for a wave's own queries, which keeps them in registers.
template <class Traits>
class OwnStatistics {
 public:
  using Values = RowVector<typename Traits::Arch, Traits::kWaveRows>;
  static constexpr int kSharedBytes = 0;

  KILN_DEVICE OwnStatistics(std::uint32_t /*base*/, const HeadTensors<Traits>& own, int first_row) {
    KILN_UNROLL
    for (int slot = 0; slot < Values::kSlots; ++slot) {
      const int row = first_row + Values::row(slot);
      const bool in_sequence = row < own.head.queries.length;
      shifts_[slot] = shift_of<Traits>(in_sequence ? own.lse()[row] : -kInfinity);
      deltas_[slot] = in_sequence ? own.delta()[row] : 0.F;
    }
  }

  KILN_DEVICE void start(const Step<Traits>& /*step*/) {}
  KILN_DEVICE void finish() {}
  KILN_DEVICE const Values& shifts() const { return shifts_; }
  KILN_DEVICE const Values& deltas() const { return deltas_; }

 private:
  Values shifts_;
  Values deltas_;
};

}  // namespace kiln

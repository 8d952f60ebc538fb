// Brings each query's LSE and delta to the waves of the portable backward pipeline.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_pass.hpp"
#include "kiln/kernel/attention/score_gradients.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// The shifts and deltas of a step's queries. They take two places in shared memory by turns, and a
// barrier must lie between finish() and their use.
template <class Traits>
class StepStatistics {
 public:
  using Arch = typename Traits::Arch;
  using Values = ColumnVector<Arch, Traits::kStep>;
  static constexpr int kValuesBytes = Traits::kStep * sizeof(float);
  static constexpr int kSharedBytes = 4 * kValuesBytes;
  static_assert(Traits::kStep <= Traits::kThreads, "a thread brings one query's: lower block_m");

  KILN_DEVICE StepStatistics(std::uint32_t base, const HeadTensors<Traits>& /*own*/,
                             int /*first_row*/)
      : base_(base) {}

  // A thread past the end reads the last row. A choice here would wait for the values.
  KILN_DEVICE void start(const Walk<Traits>& walk) {
    rows_ = walk.rows().qk.rows;
    const std::uint32_t offset = min_of(own_row(), rows_ - 1) * sizeof(float);
    lse_ = element_at(walk.lse(), offset);
    delta_ = element_at(walk.delta(), offset);
  }

  KILN_DEVICE void finish() {
    place_ ^= 2 * kValuesBytes;
    if (Arch::thread_index() >= Traits::kStep) return;
    const bool in_sequence = own_row() < rows_;
    const std::uint32_t address = base_ + place_ + own_row() * sizeof(float);
    const float shift = shift_of<Traits>(in_sequence ? lse_ : -kInfinity);
    Arch::store_shared_scalar(address, bit_cast<std::uint32_t>(shift));
    Arch::store_shared_scalar(address + kValuesBytes,
                              bit_cast<std::uint32_t>(in_sequence ? delta_ : 0.F));
  }

  KILN_DEVICE Values shifts() const { return Values::load(base_ + place_); }
  KILN_DEVICE Values deltas() const { return Values::load(base_ + place_ + kValuesBytes); }

 private:
  KILN_DEVICE static int own_row() { return Arch::thread_index() % Traits::kStep; }

  std::uint32_t base_;
  std::uint32_t place_ = 0;
  int rows_ = 0;
  float lse_ = 0.F;
  float delta_ = 0.F;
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

  KILN_DEVICE void start(const Walk<Traits>& /*walk*/) {}
  KILN_DEVICE void finish() {}
  KILN_DEVICE const Values& shifts() const { return shifts_; }
  KILN_DEVICE const Values& deltas() const { return deltas_; }

 private:
  Values shifts_;
  Values deltas_;
};

}  // namespace kiln

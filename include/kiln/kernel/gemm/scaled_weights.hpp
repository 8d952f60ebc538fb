// A wave's stripes of an MX weight, which are operands of the scaled instructions as they lie.
//
// The registers hold one step. As soon as a chunk has been used, the next step's takes its place.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/scaled_traits.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

template <class Traits>
class ScaledWeights {
  using Arch = typename Traits::Arch;
  using Operand = typename Traits::WOperand;

 public:
  // The instructions that load a step.
  static constexpr int kLoads =
      Traits::kChunks * Traits::kStripes * Operand::kRuns * ceil_div(Operand::kRunWords, 4);

  // Columns from `end` on read as zeros.
  KILN_DEVICE ScaledWeights(const GemmParams& call, const GemmTile& tile, int end) : end_(end) {
    const PackedLayout layout = PackedLayout::of_mx(call.weight);
    const int first_stripe = Traits::wave() * Traits::kStripes;
    KILN_UNROLL
    for (int stripe = 0; stripe < Traits::kStripes; ++stripe) {
      const int row = tile.channel<Traits::kBlockN>(call, (first_stripe + stripe) * kStripeRows);
      const std::int64_t first =
          tile.rows.group * layout.group_elements() + layout.row_offset(row & -kStripeRows);
      stripes_[stripe] =
          static_cast<const char*>(call.weight.data) + bytes_for(first, Traits::kWBits);
    }
  }

  // Says which step load() takes its chunks from.
  KILN_DEVICE void seek(int step) {
    constexpr int kColumnBytes = bytes_for(kStripeRows, Traits::kWBits);
    const int first_column = step * Traits::kBlockK;
    first_byte_ = std::int64_t{first_column} * kColumnBytes;
    bytes_ = Arch::uniform(clamp_to(end_ - first_column, 0, +Traits::kBlockK)) * kColumnBytes;
    // Worked out within the loop, the offsets of all loads share a register.
    own_offset_ = Arch::unhoisted_thread_index() % Arch::kWaveSize * kRunBytes;
  }

  KILN_DEVICE void load(int chunk) {
    KILN_UNROLL
    for (int stripe = 0; stripe < Traits::kStripes; ++stripe) {
      KILN_UNROLL
      for (int turn = 0; turn < Operand::kRuns; ++turn) {
        loaded_[chunk][stripe].runs[turn] = Arch::template load_guarded_run<Operand::kRunWords>(
            stripes_[stripe] + first_byte_, bytes_,
            own_offset_ + (chunk * Operand::kRuns + turn) * Arch::kWaveSize * kRunBytes);
      }
    }
  }

  // Without their scales.
  KILN_DEVICE Array<Operand, Traits::kStripes> operands(int chunk) const { return loaded_[chunk]; }

 private:
  static constexpr int kRunBytes = 4 * Operand::kRunWords;

  int end_;
  std::int64_t first_byte_ = 0;
  std::uint32_t bytes_ = 0;
  std::uint32_t own_offset_ = 0;
  const char* stripes_[Traits::kStripes];
  Array<Operand, Traits::kStripes> loaded_[Traits::kChunks]{};
};

}  // namespace kiln

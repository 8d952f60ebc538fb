// Brings a step's E8M0 scales of A or of W to shared memory. They go a byte at a time, which suits
// every order and alignment, and there a word is one row's chunk.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/scaled_traits.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

// Threads go across a step's blocks, and then down the kRows rows. A wave multiplies kWaveStrips
// adjacent strips of those.
template <class Traits, int kRows, int kWaveStrips>
class ScaleCopy {
  using Arch = typename Traits::Arch;

  // With the gap, the words that 32 lanes write are in different banks.
  static constexpr int kChunkWords = round_up(kRows, 32) + 32 / Traits::kChunks;

 public:
  // Shared memory is [chunk][group of strips][row of a strip][strip], so one read serves a group.
  static constexpr int kGroupStrips = min_of(kWaveStrips, 4);
  static constexpr int kBytes = Traits::kChunks * kChunkWords * sizeof(std::uint32_t);

  // row_of() turns a tile's row into the matrix's.
  //
  // A scale from column `end` on is never read: it may be a NaN of the padding, or outside the
  // array. An earlier one of the same sum stands in, which cannot spoil the zeros that it meets
  // unless the sum is NaN anyway.
  template <class RowOf>
  KILN_DEVICE ScaleCopy(const std::uint8_t* data, const MxScaleOffsets& offsets, int first_step,
                        int end, RowOf row_of)
      : step_stride_(offsets.block_offset(kStepBlocks)) {
    const unsigned thread = Arch::unhoisted_thread_index();
    const int block = first_step * kStepBlocks + static_cast<int>(thread % kStepBlocks);
    blocks_left_ = end / kMxBlock - block;
    data += offsets.block_offset(min_of(block, end / kMxBlock - 1));
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto row = static_cast<int>(thread / kStepBlocks % kPassRows + pass * kPassRows);
      sources_[pass] = data + offsets.row_offset(row_of(row));
    }
  }

  // It takes the steps one after another.
  KILN_DEVICE void start() {
    blocks_left_ -= kStepBlocks;
    const std::int64_t stride = blocks_left_ > 0 ? step_stride_ : 0;
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      staged_[pass] = Arch::load_global_byte(sources_[pass]);
      sources_[pass] += stride;
    }
  }

  KILN_DEVICE void finish(std::uint32_t base) const {
    const unsigned row = static_cast<unsigned>(Arch::thread_index()) / kStepBlocks;
    const unsigned block = static_cast<unsigned>(Arch::thread_index()) % kStepBlocks;
    if (kPassRows * kStepBlocks < Traits::kThreads && row >= kPassRows) return;
    const std::uint32_t own =
        base + offset_of(row, block / Traits::kChunkBlocks) + block % Traits::kChunkBlocks;
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      Arch::store_shared_scalar(own + offset_of(pass * kPassRows, 0),
                                static_cast<std::uint8_t>(staged_[pass]));
    }
  }

  // The words of the lane's row in a group's strips.
  KILN_DEVICE static Words<kGroupStrips> read(std::uint32_t base, int group, int chunk) {
    return Arch::template load_shared<kGroupStrips>(
        base + offset_of(Traits::Lanes::row(Arch::lane(), 0), 0) +
        offset_of(group * kGroupRows, chunk));
  }

 private:
  static constexpr int kStepBlocks = Traits::kChunks * Traits::kChunkBlocks;
  static constexpr int kGroupRows = kGroupStrips * kStripeRows;
  static constexpr int kPassRows = min_of(Traits::kThreads / kStepBlocks, kRows);
  static constexpr int kPasses = kRows / kPassRows;

  // It only moves the row's bits, so the offsets of a lane's part and a constant part add up.
  KILN_DEVICE static std::uint32_t offset_of(unsigned row, unsigned chunk) {
    const unsigned in_group = row % kStripeRows * kGroupStrips + row / kStripeRows % kGroupStrips;
    return (chunk * kChunkWords + row / kGroupRows * kGroupRows + in_group) * sizeof(std::uint32_t);
  }

  std::int64_t step_stride_;
  int blocks_left_;
  const std::uint8_t* sources_[kPasses];
  std::uint32_t staged_[kPasses];
};

}  // namespace kiln

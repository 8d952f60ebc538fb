// A step of a tile's rows of A in shared memory, and the two ways there that pass no register.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/row_map.hpp"
#include "kiln/kernel/gemm/scaled_traits.hpp"
#include "kiln/packed_layout.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln {

// Rows as they are in global memory, with a gap after each. A swizzle would suit neither FP6, whose
// runs straddle vectors, nor the tensor data mover.
template <class Traits>
struct PaddedRows {
  using Arch = typename Traits::Arch;
  using Lanes = typename Traits::Lanes;
  using Operand = typename Traits::AOperand;

  static constexpr int kReadWords = Operand::kRunWords == 4 ? 4 : 2;
  static constexpr int kRowBytes = bytes_for(Traits::kBlockK, Traits::kABits);
  static constexpr int kPitchBytes =
      kRowBytes + (kReadWords == 4 ? Arch::kRowPaddingBytes : kVectorBytes);
  static constexpr int kBytes = Traits::kBlockM * kPitchBytes;

  // Without its scales.
  KILN_DEVICE static Operand operand(std::uint32_t base, int strip, int chunk) {
    constexpr int kRunBytes = 4 * Operand::kRunWords;
    const std::uint32_t own =
        base + Lanes::row(Arch::lane(), 0) * kPitchBytes + Lanes::member(Arch::lane()) * kRunBytes;
    Operand operand;
    KILN_UNROLL
    for (int turn = 0; turn < Operand::kRuns; ++turn) {
      const std::uint32_t run = own + strip * kStripeRows * kPitchBytes +
                                (chunk * Operand::kRuns + turn) * Lanes::kLanesPerRow * kRunBytes;
      Array<Words<kReadWords>, Operand::kRunWords / kReadWords> reads;
      KILN_UNROLL
      for (int i = 0; i < Operand::kRunWords / kReadWords; ++i)
        reads[i] = Arch::template load_shared_alone<kReadWords>(run + i * 4 * kReadWords);
      operand.runs[turn] = bit_cast<Words<Operand::kRunWords>>(reads);
    }
    return operand;
  }
};

// Both copies take the steps in rising order. Columns from `end` on, and padding rows, are zeros.
// No wave may use a stage from start() until the barrier that follows wait().

// Each lane fetches vectors from rows of its own, so routed rows cost nothing more. A wave's
// instruction fills adjacent vectors, gaps included.
template <class Traits>
class LaneCopy {
  using Arch = typename Traits::Arch;
  using Rows = PaddedRows<Traits>;
  static constexpr int kPassBytes = Traits::kThreads * kVectorBytes;
  static constexpr int kPasses = ceil_div(Rows::kBytes, kPassBytes);

 public:
  static constexpr int kBytes = kPasses * kPassBytes;

  KILN_DEVICE LaneCopy(const GemmParams& call, const RowTile& tile, int end)
      : end_bytes_(static_cast<int>(bytes_for(end, Traits::kABits))),
        wave_bytes_(Traits::wave() * Arch::kWaveSize * kVectorBytes) {
    const std::int64_t stride = bytes_for(call.a.row_stride, Traits::kABits);
    const std::int64_t origin = call.is_routed() ? 0 : tile.first;
    data_ = static_cast<const char*>(call.a.data) + origin * stride;
    const unsigned thread = Arch::unhoisted_thread_index();
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto [row, byte] = place_of(thread, pass);
      const MappedRow mapped = MappedRow::of(call, tile, row);
      offsets_[pass] = mapped.is_live() && byte < Rows::kRowBytes
                           ? static_cast<std::uint32_t>((mapped.a - origin) * stride + byte)
                           : kOutOfRange;
    }
  }

  KILN_DEVICE void start(std::uint32_t stage, int step) {
    const int first_byte = step * Rows::kRowBytes;
    if (const int left = end_bytes_ - first_byte; left < Rows::kRowBytes) {
      const unsigned thread = Arch::unhoisted_thread_index();
      KILN_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        if (place_of(thread, pass).byte >= left) offsets_[pass] = kOutOfRange;
      }
    }
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      Arch::copy_direct(stage + pass * kPassBytes + wave_bytes_, data_ + first_byte, kOutOfRange,
                        offsets_[pass]);
    }
  }

  // So many loads of W have followed start(), and may stay in flight.
  template <int kLaterLoads>
  KILN_DEVICE static void wait() {
    Arch::template wait_direct_copies_before<kLaterLoads>();
  }

 private:
  struct Place {
    int row;
    int byte;
  };

  KILN_DEVICE static Place place_of(unsigned thread, int pass) {
    constexpr unsigned kPitch = Rows::kPitchBytes / kVectorBytes;
    const unsigned vector = pass * Traits::kThreads + thread;
    return {static_cast<int>(vector / kPitch), static_cast<int>(vector % kPitch * kVectorBytes)};
  }

  int end_bytes_;
  std::uint32_t wave_bytes_;
  const char* data_;
  std::uint32_t offsets_[kPasses];
};

// Each wave hands its share of the rows to gfx1250's tensor data mover, in one instruction.
template <class Traits>
class MoverCopy {
  using Arch = typename Traits::Arch;
  using Rows = PaddedRows<Traits>;
  static constexpr int kWaveRows = Traits::kBlockM / Traits::kWaves;

 public:
  static constexpr int kBytes = Rows::kBytes;

  KILN_DEVICE MoverCopy(const GemmParams& call, const RowTile& tile, int end)
      : end_bytes_(static_cast<int>(bytes_for(end, Traits::kABits))),
        first_row_(Traits::wave() * kWaveRows),
        rows_(Arch::uniform(clamp_to(tile.count - first_row_, 0, kWaveRows))),
        stride_(static_cast<std::uint32_t>(bytes_for(call.a.row_stride, Traits::kABits))),
        data_(static_cast<const char*>(call.a.data) + (tile.first + first_row_) * stride_) {}

  KILN_DEVICE void start(std::uint32_t stage, int step) const {
    const int first_byte = step * Rows::kRowBytes;
    const std::uint32_t left = Arch::uniform(clamp_to(end_bytes_ - first_byte, 0, Rows::kRowBytes));
    Arch::template copy_tensor<kWaveRows, Rows::kRowBytes, Rows::kPitchBytes>(
        stage + first_row_ * Rows::kPitchBytes, {data_ + first_byte, rows_, left, stride_});
  }

  template <int kLaterLoads>
  KILN_DEVICE static void wait() {
    Arch::wait_tensor_copies();
  }

 private:
  int end_bytes_;
  int first_row_;
  std::uint32_t rows_;
  std::uint32_t stride_;
  const char* data_;
};

}  // namespace kiln

// One wave's steps of W and A, on their way to its ring in the slim GEMM. Columns past k are zeros.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/slim_stages.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

template <class Stages>
class SlimGemmStream {
  using Arch = typename Stages::Arch;

 public:
  KILN_DEVICE SlimGemmStream(const GemmParams& call, const SlimGemmSeat<Stages>& seat)
      : call_(call),
        seat_(seat),
        stripe_pitch_(padded_columns(call.weight) * Stages::kColumnBytes),
        weights_(static_cast<const char*>(call.weight.data) +
                 std::int64_t{seat.first_stripe} * stripe_pitch_),
        tokens_(static_cast<const char*>(call.a.data) + own_token() * token_pitch() +
                own_token_byte()) {
    if constexpr (Stages::kMx) {
      const int row = (seat.first_stripe + own_scale_stripe()) * kStripeRows + lane() % 4 * 4;
      scales_ = call.weight.mx_scales + scale_offsets().row_offset(row);
    }
  }

  // The oldest step that was started.
  KILN_DEVICE static void wait() {
    Arch::template wait_earlier_copies<Stages::kCount - 1>();
    Arch::sync_wave();
  }

  KILN_DEVICE void start(std::uint32_t stage, int step) const {
    Arch::sync_wave();  // No lane still reads the stage.
    if (step < seat_.steps) {
      start_weights(stage, step);
      start_tokens(stage, step);
      if constexpr (Stages::kMx) {
        if (own_scale_stripe() < seat_.stripes) {
          Arch::copy_async(stage + Stages::kScaleOffset + lane() * kVectorBytes, scales_of(step),
                           true);
        }
      }
    }
    Arch::commit_copies();
  }

 private:
  static constexpr int kCopyTokens = Stages::kWaveBytes / Stages::kTokenBytes;
  static_assert(Stages::kStripes * Stages::kScaleBytes <= Stages::kWaveBytes);

  KILN_DEVICE static int lane() { return static_cast<unsigned>(Arch::lane()) % Arch::kWaveSize; }
  KILN_DEVICE static int own_token() { return lane() * kVectorBytes / Stages::kTokenBytes; }
  KILN_DEVICE static int own_token_byte() { return lane() * kVectorBytes % Stages::kTokenBytes; }
  KILN_DEVICE static int own_scale_stripe() { return lane() / 4; }

  KILN_DEVICE static int padded_columns(const PackedWeight& weight) {
    if constexpr (Stages::kMx) return weight.k;
    constexpr int kBytes = Stages::kWidensWeights ? 1 : 2;
    return static_cast<int>(
        PackedLayout::of(WeightLayout::kStripes16, kBytes, weight.n, weight.k).columns);
  }

  KILN_DEVICE std::int64_t token_pitch() const {
    return call_.a.row_stride * Stages::kElementBytes;
  }
  KILN_DEVICE MxScaleOffsets scale_offsets() const {
    return MxScaleOffsets::of_tiles(MxScaleLayout::kTiles4, call_.weight.k);
  }
  KILN_DEVICE const std::uint8_t* scales_of(int step) const {
    return scales_ + static_cast<unsigned>(step) * (kMxQuadBlocks * MxScaleOffsets::kTileRows);
  }

  KILN_DEVICE void start_weights(std::uint32_t stage, int step) const {
    const std::uint32_t target = Arch::lane_address(stage + lane() * kVectorBytes);
    const int first = step * Stages::kStripeBytes + lane() * kVectorBytes;
    KILN_UNROLL
    for (int stripe = 0; stripe < Stages::kStripes; ++stripe) {
      if (stripe >= seat_.stripes) break;
      const char* const source = weights_ + static_cast<unsigned>(stripe * stripe_pitch_ + first);
      KILN_UNROLL
      for (int byte = 0; byte < Stages::kStripeBytes; byte += Stages::kWaveBytes) {
        Arch::copy_once_async(target + stripe * Stages::kStripeBytes + byte, source + byte,
                              first + byte < stripe_pitch_);
      }
    }
  }

  KILN_DEVICE void start_tokens(std::uint32_t stage, int step) const {
    const unsigned first = step * Stages::kTokenBytes;
    const bool has_columns =
        first + own_token_byte() < unsigned{Stages::kElementBytes} * call_.weight.k;
    const int tokens = has_columns ? call_.m - own_token() : 0;
    const char* source = tokens_ + first;
    KILN_UNROLL
    for (int token = 0; token < Stages::kTokens; token += kCopyTokens) {
      if (token > 0 && token >= call_.m) break;  // No token's sums depend on another's.
      Arch::copy_async(Stages::token_address(stage, own_token(), own_token_byte(), token, 0),
                       source, token < tokens);
      source += kCopyTokens * token_pitch();
    }
  }

  const GemmParams& call_;
  const SlimGemmSeat<Stages>& seat_;
  int stripe_pitch_;
  const char* weights_;
  const char* tokens_;  // The lane's own, like its scales.
  const std::uint8_t* scales_ = nullptr;
};

}  // namespace kiln

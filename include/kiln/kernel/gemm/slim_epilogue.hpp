// The end of the slim GEMM. Each wave leaves its sums in its ring, as [stripe][token][channel]. A
// team's waves then take turns at its stripes, add them up in the waves' order, and store them.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/epilogue.hpp"
#include "kiln/kernel/gemm/slim_stages.hpp"
#include "kiln/kernel/gemm/store_columns.hpp"

namespace kiln {

template <class Stages>
class SlimGemmEpilogue {
  using Arch = typename Stages::Arch;

 public:
  KILN_DEVICE SlimGemmEpilogue(const GemmParams& call, const SlimGemmSeat<Stages>& seat)
      : call_(call), seat_(seat) {}

  KILN_DEVICE void run(const typename Stages::Sums& sums) const {
    leave(sums);
    Arch::sync_block();
    // A lane takes half a stripe's channels, of one token.
    const unsigned lane = Arch::lane();
    const int channel = static_cast<int>(lane % 2) * kVectorElements;
    KILN_NO_UNROLL
    for (int stripe = seat_.turn; stripe < seat_.stripes; stripe += seat_.turns) {
      const int column = (seat_.first_stripe + stripe) * kStripeRows + channel;
      KILN_NO_UNROLL
      for (int token = static_cast<int>(lane / 2); token < call_.m; token += Arch::kWaveSize / 2) {
        if (column < call_.weight.n) store(token, column, add_up(stripe, token, channel));
      }
    }
  }

 private:
  // The gap spreads a product's tokens over the banks.
  static constexpr int kPitchBytes = kStripeRows * sizeof(float) + kVectorBytes;
  static_assert(Stages::kStripes * Stages::kTokens * kPitchBytes <= Stages::kRingBytes,
                "the sums do not fit a ring: lower block_n, or raise stages");

  KILN_DEVICE static std::uint32_t offset_of(int stripe, unsigned token, unsigned channel) {
    return (stripe * Stages::kTokens + token) * kPitchBytes + channel * sizeof(float);
  }

  KILN_DEVICE void leave(const typename Stages::Sums& sums) const {
    const unsigned lane = Arch::lane();
    const std::uint32_t own = Stages::ring(seat_.wave) + offset_of(0, lane % 4 * 2, lane / 4);
    Arch::wait_copies();
    Arch::sync_wave();
    KILN_UNROLL
    for (int stripe = 0; stripe < Stages::kStripes; ++stripe) {
      if (stripe >= seat_.stripes) break;
      KILN_UNROLL
      for (int i = 0; i < Stages::kTokens / 2; ++i) {
        const int token = i / 4 * Stages::kProductTokens + i % 2;
        Arch::store_shared_scalar(own + offset_of(stripe, token, i / 2 % 2 * 8),
                                  bit_cast<std::uint32_t>(sums[stripe][i / 4][i % 4]));
      }
    }
  }

  KILN_DEVICE PieceValues add_up(int stripe, int token, int channel) const {
    const std::uint32_t first =
        Stages::ring(seat_.wave - seat_.turn) + offset_of(stripe, token, channel);
    PieceValues values{};
    KILN_UNROLL
    for (int turn = 0; turn < Stages::kWaves; ++turn) {
      if (turn >= seat_.turns) continue;
      KILN_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto terms = bit_cast<Quad>(
            Arch::template load_shared<4>(first + turn * Stages::kRingBytes + half * kVectorBytes));
        KILN_UNROLL
        for (int i = 0; i < kQuadElements; ++i) values[half * kQuadElements + i] += terms[i];
      }
    }
    return values;
  }

  KILN_DEVICE void store(int token, int column, PieceValues values) const {
    if (call_.has_scales_or_bias()) {
      const float scale = RowTerms::of(call_, {0, call_.m, 0}, token).scale;
      KILN_UNROLL
      for (int i = 0; i < kVectorElements; ++i) {
        values[i] =
            ChannelTerms::of<Arch>(call_, 0, column + i).template apply<Arch>(values[i], scale);
      }
    }
    store_columns<Arch>(call_, token, column, values);
  }

  const GemmParams& call_;
  const SlimGemmSeat<Stages>& seat_;
};

}  // namespace kiln

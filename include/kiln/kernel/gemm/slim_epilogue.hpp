// The end of the slim GEMM. Each wave leaves its sums in its ring. A team's waves then take turns
// at the pieces, add them up in the waves' order, and store them.
//
// Nothing runs beside this, so the pieces are small enough to give every wave one: eight channels
// by eight tokens, of which a lane has two tokens of one channel.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/epilogue.hpp"
#include "kiln/kernel/gemm/slim_stages.hpp"

namespace kiln {

template <class Stages>
class SlimGemmEpilogue {
  using Arch = typename Stages::Arch;
  using Two = Array<float, 2>;

 public:
  KILN_DEVICE SlimGemmEpilogue(const GemmParams& call, const SlimGemmSeat<Stages>& seat)
      : call_(call), seat_(seat) {}

  KILN_DEVICE void run(const typename Stages::Sums& sums) const {
    leave(sums);
    Arch::sync_block();
    const unsigned lane = Arch::lane();
    KILN_NO_UNROLL
    for (int piece = seat_.turn; piece < seat_.stripes * kPieces; piece += seat_.turns) {
      const unsigned own = piece;
      const int token = static_cast<int>(own % kPieces / 2 * Stages::kProductTokens + lane % 4 * 2);
      const int channel = static_cast<int>((seat_.first_stripe + own / kPieces) * kStripeRows +
                                           own % 2 * (kStripeRows / 2) + lane / 4);
      if (token < call_.m && channel < call_.weight.n) store(token, channel, add_up(piece));
    }
  }

 private:
  static constexpr int kPieces = 2 * Stages::kTokens / Stages::kProductTokens;  // Of a stripe.
  static constexpr int kPieceBytes = Arch::kWaveSize * sizeof(Two);
  static_assert(Stages::kStripes * kPieces * kPieceBytes <= Stages::kRingBytes,
                "the sums do not fit a ring: lower block_n, or raise stages");

  KILN_DEVICE static std::uint32_t address_of(int wave, int piece) {
    return Stages::ring(wave) + piece * kPieceBytes + Arch::lane() * sizeof(Two);
  }

  KILN_DEVICE void leave(const typename Stages::Sums& sums) const {
    Arch::wait_copies();
    Arch::sync_wave();
    KILN_UNROLL
    for (int stripe = 0; stripe < Stages::kStripes; ++stripe) {
      if (stripe >= seat_.stripes) break;
      const auto pieces = bit_cast<Array<Words<2>, kPieces>>(sums[stripe]);
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        Arch::store_shared_pair(address_of(seat_.wave, stripe * kPieces + i), pieces[i]);
      }
    }
  }

  KILN_DEVICE Two add_up(int piece) const {
    Array<Two, Stages::kWaves> terms{};
    KILN_UNROLL
    for (int turn = 0; turn < Stages::kWaves; ++turn) {
      if (turn >= seat_.turns) continue;
      terms[turn] = bit_cast<Two>(
          Arch::template load_shared<2>(address_of(seat_.wave - seat_.turn + turn, piece)));
    }
    Two sums{};
    KILN_UNROLL
    for (int i = 0; i < 2 * Stages::kWaves; ++i) sums[i % 2] += terms[i / 2][i % 2];
    return sums;
  }

  // The second token may lie past the last.
  KILN_DEVICE void store(int token, int channel, Two values) const {
    if (call_.has_scales_or_bias()) {
      const ChannelTerms terms = ChannelTerms::of<Arch>(call_, 0, channel);
      KILN_UNROLL
      for (int i = 0; i < 2; ++i) {
        const float scale =
            RowTerms::of(call_, {0, call_.m, 0}, min_of(token + i, call_.m - 1)).scale;
        values[i] = terms.template apply<Arch>(values[i], scale);
      }
    }
    visit_element<Bf16, Fp16, Fp32>(call_.c.dtype, [&](auto element) {
      using T = decltype(element);
      T* const first = static_cast<T*>(call_.c.data) + (token * call_.c.row_stride + channel);
      *first = output_of<Arch, T>(values[0]);
      if (token + 1 < call_.m) first[call_.c.row_stride] = output_of<Arch, T>(values[1]);
    });
  }

  const GemmParams& call_;
  const SlimGemmSeat<Stages>& seat_;
};

}  // namespace kiln

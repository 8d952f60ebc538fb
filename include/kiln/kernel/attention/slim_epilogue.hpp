// Merges what the waves of the slim decode kernel have gathered, and writes it.
//
// Each wave leaves its rows in its own ring: a base and a sum, and then O. In each pass a thread
// takes one quad of them all. It works out their destinations before the first keys arrive.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_destination.hpp"
#include "kiln/kernel/attention/slim_peers.hpp"
#include "kiln/kernel/attention/slim_stream.hpp"
#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/tile/slim_tile.hpp"

namespace kiln {

template <class Traits>
class SlimEpilogue {
  using Arch = typename Traits::Arch;
  using State = MergedState<Arch>;
  static constexpr int kQuads = Traits::kHeadDimV / kQuadElements;
  static constexpr int kPasses = ceil_div(kSlimRows * kQuads, Traits::kThreads);

 public:
  using Output = SlimSums<Arch, typename Traits::KvElement, Traits::kHeadDimV>;
  using Totals = typename OnlineSoftmax<Arch, kSlimRows>::Totals;
  using Peers = SlimPeers<Arch, kSlimRows * kQuads / Arch::kWaveSize>;

  KILN_DEVICE SlimEpilogue(const ForwardParams& call, const SlimWork& work, int part,
                           const Peers& peers, int wave)
      : call_(call), work_(work), peers_(peers), wave_(wave) {
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const unsigned quad = first_quad(pass) + peers.merged_lane();
      const int row = quad / kQuads;
      const int column = quad % kQuads * kQuadElements;
      destinations_[pass] = {call,  work, part, work.query_of(call, row), work.head_of(call, row),
                             column};
      writes_[pass] = peers.writes() && row < work.rows(call) && column < call.head_dim_v;
    }
    Arch::settle(destinations_);
  }

  // By all threads. Shared memory is free again when it returns.
  KILN_DEVICE void run(const Totals& totals, const Output& o, float gain) const {
    const std::uint32_t own = rows_of(wave_);
    o.template store<kPitchBytes>(own + kTotalsBytes);
    if (Arch::Lanes::member(Arch::lane()) == 0) {
      const float base = totals.sum[0] == 0.F ? -kInfinity : totals.base[0];
      Arch::store_shared_pair(own + Arch::Lanes::row(Arch::lane(), 0) * kPitchBytes,
                              bit_cast<Words<2>>(Array<float, 2>{base, totals.sum[0]}));
    }
    Arch::sync_block();
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (first_quad(pass) >= work_.rows(call_) * kQuads) break;
      State state = collect(first_quad(pass) + Arch::lane(), gain);
      if (peers_.exist()) state = peers_.merge(state, pass * Traits::kWaves + wave_);
      if (writes_[pass]) destinations_[pass].store(state);
    }
    Arch::sync_block();
  }

 private:
  static constexpr int kTotalsBytes = 16;
  static constexpr int kPitchBytes = kTotalsBytes + Traits::kHeadDimV * sizeof(float);
  static_assert(kSlimRows * kPitchBytes <= SlimStream<Traits>::kBytes);

  KILN_DEVICE int first_quad(int pass) const {
    return pass * Traits::kThreads + wave_ * Arch::kWaveSize;
  }

  KILN_DEVICE static std::uint32_t rows_of(int wave) {
    return Arch::shared_base() + wave * SlimStream<Traits>::kBytes;
  }

  KILN_DEVICE State collect(unsigned quad, float gain) const {
    const int row = quad / kQuads;
    Array<typename State::Part, Traits::kWaves> parts;
    KILN_UNROLL
    for (int wave = 0; wave < Traits::kWaves; ++wave) {
      const std::uint32_t start = rows_of(wave) + row * kPitchBytes;
      const auto totals = bit_cast<Array<float, 2>>(Arch::template load_shared<2>(start));
      const std::uint32_t own = start + kTotalsBytes + quad % kQuads * sizeof(Quad);
      parts[wave] = {totals[0], totals[1], bit_cast<Quad>(Arch::template load_shared<4>(own))};
      KILN_UNROLL
      for (int i = 0; Traits::kDescaled && i < kQuadElements; ++i) parts[wave].o[i] *= gain;
    }
    State state;
    // A sequence with no keys may have any descale.
    state.template add<Traits::kWaves, /*kClean=*/!Traits::kDescaled>(parts);
    if (work_.has_sink_logits) {
      state.template add<1>({{{call_.sink_logits[work_.head_of(call_, row)], 1.F, {}}}});
    }
    return state;
  }

  const ForwardParams& call_;
  const SlimWork& work_;
  const Peers& peers_;
  int wave_;
  Array<DecodeDestination<Traits>, kPasses> destinations_;
  Array<bool, kPasses> writes_;
};

}  // namespace kiln

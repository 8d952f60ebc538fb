// Merges the states of a cluster's blocks, which have the same rows and each a part of the keys.
// That saves the merge kernel, and the microseconds that its launch and its loads take.
//
// Each wave holds 32 quads of O. It cuts its lanes into a run for each block, and sends run r to
// block r. The same wave there thus gets one run of quads from all blocks, side by side in its
// lanes. Each such exchange has its own inbox and barrier.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_params.hpp"
#include "kiln/kernel/attention/merged_state.hpp"

namespace kiln {

template <class Arch, int kExchanges>
class SlimPeers {
  static constexpr int kLanes = Arch::kWaveSize;
  static constexpr int kInboxBytes = 2 * kLanes * sizeof(Vector);

 public:
  static constexpr int kBytes = kExchanges * (kInboxBytes + Arch::kBarrierBytes);

  KILN_DEVICE SlimPeers(const DecodeParams& params, std::uint32_t base)
      : base_(base),
        run_shift_(kLaneBits - params.peer_bits),
        rank_(Arch::block_index() & ((1 << params.peer_bits) - 1)) {}

  KILN_DEVICE bool exist() const { return run_shift_ != kLaneBits; }

  // By all threads of the cluster, once.
  KILN_DEVICE void open() const {
    if (const int exchange = Arch::thread_index(); exchange < kExchanges) {
      Arch::init_barrier(barrier(exchange), 1);
      Arch::publish_barriers();
    }
    Arch::sync_cluster();
  }

  // The lane whose quad this one has after merge().
  KILN_DEVICE int merged_lane() const {
    return (rank_ << run_shift_) + (Arch::lane() & (run() - 1));
  }
  // Other lanes have copies.
  KILN_DEVICE bool writes() const { return Arch::lane() < run(); }

  // By the same whole wave of each block.
  KILN_DEVICE MergedState<Arch> merge(const MergedState<Arch>& own, int exchange) const {
    if (Arch::lane() == 0) Arch::arrive_and_expect(barrier(exchange), kInboxBytes);
    const auto part = own.as_part();
    const int peer = Arch::lane() >> run_shift_;
    Arch::send_to_peer(slot(exchange, 0, merged_lane()), barrier(exchange), peer,
                       bit_cast<Vector>(part.o));
    Arch::send_to_peer(slot(exchange, 1, merged_lane()), barrier(exchange), peer,
                       bit_cast<Vector>(Quad{part.base, part.sum}));
    Arch::wait_phase(barrier(exchange), 0);

    const auto received = [&](int half) {
      return bit_cast<Quad>(Arch::template load_shared<4>(slot(exchange, half, Arch::lane())));
    };
    const Quad totals = received(1);
    MergedState<Arch> merged({totals[0], totals[1], received(0)});
    merged.combine_lanes(run());
    return merged;
  }

 private:
  static constexpr int kLaneBits = 5;
  static_assert(kLanes == 1 << kLaneBits);

  KILN_DEVICE int run() const { return 1 << run_shift_; }
  KILN_DEVICE std::uint32_t slot(int exchange, int half, int lane) const {
    return base_ + exchange * kInboxBytes + (half * kLanes + lane) * sizeof(Vector);
  }
  KILN_DEVICE std::uint32_t barrier(int exchange) const {
    return base_ + kExchanges * kInboxBytes + exchange * Arch::kBarrierBytes;
  }

  std::uint32_t base_;
  int run_shift_;
  int rank_;
};

}  // namespace kiln

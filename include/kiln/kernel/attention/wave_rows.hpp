// Which query and head each of a lane's rows stands for.
#pragma once

#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// Rows are successive queries of the work's head. Where heads are packed, they run through
// params.packed_heads heads from that one on before they step to the next query.
template <class Traits>
struct WaveRows {
  using Rows = RowVector<typename Traits::Arch, Traits::kWaveRows>;
  // How many of a lane's slots can differ in their head.
  static constexpr int kHeadSlots = Traits::kPacksHeads ? Rows::kSlots : 1;

  // Counted from the wave's first.
  KILN_DEVICE static int query(const ForwardParams& params, int slot) {
    return Traits::kPacksHeads ? params.packed_heads.quotient(Rows::row(slot)) : Rows::row(slot);
  }

  // A spare row gets some head that exists.
  KILN_DEVICE static int head(const ForwardParams& params, const Work& work, int slot) {
    if constexpr (!Traits::kPacksHeads) return work.head;
    const int step = Rows::row(slot) - query(params, slot) * params.packed_heads.value();
    return min_of(work.head + step, params.num_heads_q - 1);
  }
};

}  // namespace kiln

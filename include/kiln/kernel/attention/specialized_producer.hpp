// The group of the warp-specialised pipeline that picks the tiles and loads them.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/scheduler.hpp"
#include "kiln/kernel/attention/specialized_stages.hpp"

namespace kiln {

// Q, K and V each have a thread in a wave of its own, so that none waits for another's stages. Q's
// thread also picks the tiles; a Work with no key blocks ends the run.
template <class Traits>
class Producer {
 public:
  KILN_DEVICE static void run(const SpecializedParams& params) {
    const int wave = Arch::uniform(Arch::thread_index() / Arch::kWaveSize);
    if (!Arch::elect_lane()) return;
    if (wave == 0) {
      pick_tiles(params);
    } else if (wave == 1) {
      stream(Stages::keys(), params.k, params.call.heads_per_kv);
    } else if (wave == 2) {
      stream(Stages::values(), params.v, params.call.heads_per_kv);
    }
  }

 private:
  using Arch = typename Traits::Arch;
  using Stages = SpecializedStages<Traits>;

  // The blocks still to load when the next tile is picked. Picking sooner balances less well.
  static constexpr int kPickAhead = 2;

  KILN_DEVICE static void pick_tiles(const SpecializedParams& params) {
    PersistentScheduler<Traits> scheduler(params.call, params.schedule);
    auto outbox = Stages::work();
    Work work{};
    outbox.reserve();
    for (std::uint32_t tile = 0; scheduler.next(work); ++tile) {
      outbox.send(work);
      // A single stage comes free only a moment before it is needed again.
      if constexpr (Stages::kQStages == 1) {
        for_each_group(
            work, [&](int, const SequenceRow& row) { Stages::QRing::prefetch(params.q, row); });
      }
      for_each_group(work, [&](int group, const SequenceRow& row) {
        Stages::queries(group, tile).load(params.q, row);
      });
      outbox.reserve();
    }
    outbox.send({});
  }

  template <class Visit>
  KILN_DEVICE static void for_each_group(const Work& work, Visit visit) {
    KILN_NO_UNROLL
    for (int group = 0; group < Stages::kGroups; ++group) {
      visit(group, SequenceRow{work.batch, work.head, work.queries.start, work.queries.length,
                               work.first_row + group * Arch::kGroupRows});
    }
  }

  template <class Ring>
  KILN_DEVICE static void stream(Ring ring, const SequenceMap& source, int heads_per_kv) {
    auto inbox = Stages::work();
    for (Work work = inbox.peek(); work.end_block != 0; work = inbox.peek()) {
      const int head = work.head / heads_per_kv;
      const int pick_at = min_of(work.first_block + kPickAhead, work.end_block) - 1;
      KILN_NO_UNROLL
      for (int block = work.end_block - 1; block >= work.first_block; --block) {
        if (block == pick_at) inbox.release();
        ring.load(source,
                  {work.batch, head, work.keys.start, work.keys.length, block * Traits::kBlockN});
      }
    }
  }
};

}  // namespace kiln

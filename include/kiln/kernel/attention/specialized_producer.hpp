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
      stream(Stages::keys(), params.k, params.call.k, params.call);
    } else if (wave == 2) {
      stream(Stages::values(), params.v, params.call.v, params.call);
    }
  }

 private:
  using Arch = typename Traits::Arch;
  using Stages = SpecializedStages<Traits>;

  KILN_DEVICE static void pick_tiles(const SpecializedParams& params) {
    PersistentScheduler<Traits> scheduler(params.call, params.schedule);
    auto outbox = Stages::work();
    Work work{};
    outbox.reserve();
    for (std::uint32_t tile = 0; scheduler.next(work); ++tile) {
      outbox.send(work);
      load_queries(params, work, tile);
      outbox.reserve();
    }
    work.last_block = -1;
    outbox.send(work);
  }

  KILN_DEVICE static void load_queries(const SpecializedParams& params, const Work& work,
                                       std::uint32_t tile) {
    const MappedMatrix q = matrix(work, params.call.q, work.head, work.queries);
    // A single stage comes free only a moment before it is needed again.
    if constexpr (Stages::kQStages == 1) {
      KILN_NO_UNROLL
      for (int group = 0; group < Stages::kGroups; ++group) {
        Stages::QRing::prefetch(params.q, q, work.first_row + group * Arch::kGroupRows);
      }
    }
    KILN_NO_UNROLL
    for (int group = 0; group < Stages::kGroups; ++group) {
      Stages::queries(group, tile).load(params.q, q, work.first_row + group * Arch::kGroupRows);
    }
  }

  template <class Ring>
  KILN_DEVICE static void stream(Ring ring, const arch::TensorMap& map,
                                 const TensorView<const void>& tensor, const ForwardParams& call) {
    auto inbox = Stages::work();
    for (Work work = inbox.peek(); work.last_block >= 0; work = inbox.peek()) {
      const MappedMatrix source = matrix(work, tensor, work.head / call.heads_per_kv, work.keys);
      bool released = false;
      KILN_NO_UNROLL
      for (int block = work.last_block; block >= 0;) {
        const int next = work.visible_block_after<Traits>(call, block);
        // The next tile is picked with two blocks still to load. Sooner would balance less well.
        if (!released && (next < 0 || work.block_after(next) < 0)) {
          inbox.release();
          released = true;
        }
        ring.load(map, source, block * Traits::kBlockN);
        block = next;
      }
    }
  }

  KILN_DEVICE static MappedMatrix matrix(const Work& work, const TensorView<const void>& tensor,
                                         int head, RowRange rows) {
    constexpr int kBytes = sizeof(typename Traits::Element);
    return MappedMatrix::at(work.offset(tensor, head, rows) * kBytes, tensor.row_stride * kBytes,
                            rows.length);
  }
};

}  // namespace kiln

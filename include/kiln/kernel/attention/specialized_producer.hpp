// The thread of the warp-specialised pipeline that picks the tiles and loads them.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/scheduler.hpp"
#include "kiln/kernel/attention/specialized_stages.hpp"

namespace kiln {

// Loads go in the order in which the consumers free their stages: V trails K by one block, from
// one tile into the next, and a tile's Q follows its first K.
template <class Traits>
class Producer {
 public:
  KILN_DEVICE explicit Producer(const SpecializedParams& params) : params_(params) {}

  KILN_DEVICE void run() {
    PersistentScheduler<Traits> scheduler(params_.call, params_.order);
    Work work{};
    while (scheduler.next(work)) {
      prefetch_queries(work);
      SequenceRow block{work.batch, work.head / params_.call.heads_per_kv, work.keys.start,
                        work.keys.length, (work.end_block - 1) * Traits::kBlockN};
      const int last_row = work.first_block * Traits::kBlockN;
      load_keys(block);
      if (tiles_ > 0) load_values(trailing_);
      load_queries(work);
      trailing_ = block;
      KILN_NO_UNROLL
      while (trailing_.row > last_row) {
        block.row -= Traits::kBlockN;
        load_keys(block);
        load_values(trailing_);
        trailing_ = block;
      }
    }
    if (tiles_ > 0) load_values(trailing_);
    announce_end();
    keys_.drain();
    values_.drain();
  }

 private:
  using Arch = typename Traits::Arch;
  using Stages = SpecializedStages<Traits>;

  KILN_DEVICE static SequenceRow query_row(const Work& work, int group) {
    return {work.batch, work.head, work.queries.start, work.queries.length,
            work.first_row + group * Arch::kGroupRows};
  }

  // Q's stage may come free only a moment before it is needed again.
  KILN_DEVICE void prefetch_queries(const Work& work) const {
    KILN_NO_UNROLL
    for (int group = 0; group < Stages::kGroups; ++group) {
      Stages::QRing::prefetch(params_.q, query_row(work, group));
    }
  }

  KILN_DEVICE void load_queries(const Work& work) {
    KILN_NO_UNROLL
    for (int group = 0; group < Stages::kGroups; ++group) {
      auto ring = Stages::queries(group, tiles_);
      ring.reserve();
      Stages::write_work(group, ring, work);
      ring.fill(params_.q, query_row(work, group));
    }
    ++tiles_;
  }

  KILN_DEVICE void load_keys(const SequenceRow& block) {
    keys_.reserve();
    keys_.fill(params_.k, block);
  }

  KILN_DEVICE void load_values(const SequenceRow& block) {
    values_.reserve();
    values_.fill(params_.v, block);
  }

  // A Work with no key blocks.
  KILN_DEVICE void announce_end() const {
    KILN_NO_UNROLL
    for (int group = 0; group < Stages::kGroups; ++group) {
      auto ring = Stages::queries(group, tiles_);
      ring.reserve();
      Stages::write_work(group, ring, Work{});
      ring.skip();
    }
  }

  const SpecializedParams& params_;
  typename Stages::KRing keys_ = Stages::keys();
  typename Stages::VRing values_ = Stages::values();
  SequenceRow trailing_{};  // The block whose V is still to be loaded.
  std::uint32_t tiles_ = 0;
};

}  // namespace kiln

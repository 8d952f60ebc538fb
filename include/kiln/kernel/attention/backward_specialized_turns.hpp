// Who may add to a tile of dQ's sums, and when.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_specialized_stages.hpp"

namespace kiln {

// Kiln's own sums need no pass that clears them and none that converts them: the first key block to
// reach a tile stores its part, the next ones add theirs, and the last also writes dQ. They go in
// the order of the keys if the call is deterministic, and otherwise in the order of arrival.
//
// Two threads do the waiting and the counting, so that no product waits for global memory. Nobody
// waits for ever. A block arrives only when all its earlier turns have come, and key blocks are
// handed out in order, so a lower one always has a running block.
template <class Traits>
class Turns {
 public:
  // By one thread: tells the query group of each step's turn, once it has come.
  KILN_DEVICE static void give(const BackwardParams& call) {
    auto outbox = Stages::turns();
    for_each_step(call, [&](const KeyWork& work, const Steps& steps) {
      Turn turn = call.own_sums ? wait_for_turn(call, steps, work.key_block)
                                : callers_sums(call, steps, work.key_block);
      if (steps.is_final()) turn.flags |= Turn::kEndsWork;
      outbox.reserve();
      outbox.send(turn);
    });
    outbox.reserve();
    outbox.send({});
  }

  // By one thread: counts each part, once the query group has added it.
  KILN_DEVICE static void count(const BackwardParams& call) {
    auto added = Stages::added();
    for_each_step(call, [&](const KeyWork& /*work*/, const Steps& steps) {
      added.wait();
      added.release_alone();
      if (call.own_sums) Arch::raise_count(counter_of(call, steps), kAdded);
    });
  }

 private:
  using Arch = typename Traits::Arch;
  using Stages = BackwardStages<Traits>;
  using Steps = QuerySteps<Traits>;

  // A tile's counter holds the parts that are in its sums, above the blocks that have arrived.
  static constexpr std::uint64_t kAdded = 1ULL << 32;

  template <class Visit>
  KILN_DEVICE static void for_each_step(const BackwardParams& call, Visit visit) {
    auto inbox = Stages::work();
    for (KeyWork work = inbox.peek(); work.key_block >= 0; work = inbox.peek()) {
      inbox.release();
      KILN_NO_UNROLL
      for (Steps steps(call, work); steps.any_left(); steps.advance()) visit(work, steps);
    }
  }

  KILN_DEVICE static Turn wait_for_turn(const BackwardParams& call, const Steps& steps,
                                        int key_block) {
    const BlockRange parts = key_blocks_of<Traits, Traits::kBlockM, Traits::kBlockN>(
        call.forward, steps.head(), steps.first_row());
    std::uint64_t* const counter = counter_of(call, steps);
    const bool ordered = enabled<Traits::kDeterministic>(call.deterministic) || parts.count() == 1;
    const std::uint64_t found = ordered ? 0 : Arch::take_count(counter);
    const int rank = ordered ? parts.index_of(key_block) : static_cast<int>(found % kAdded);
    const bool is_last = rank == parts.count() - 1;
    const std::uint64_t needed = (ordered || is_last ? rank : min_of(rank, 1)) * kAdded;
    if (found < needed) Arch::wait_for_count(counter, needed);
    return {.sums = call.dq_sums.data + padded_row(call, steps) * call.dq_sums.row_stride,
            .dq = HeadTensors<Traits>{call, steps.head()}.dq().from_row(steps.first_row()).data,
            .rows = steps.rows_left(),
            .flags = (rank == 0 ? Turn::kFirst : 0U) | (is_last ? Turn::kLast : 0U)};
  }

  // Where a step's rows lie in Kiln's own sums. Each sequence starts a strip of its own.
  KILN_DEVICE static std::uint64_t padded_row(const BackwardParams& call, const Steps& steps) {
    const SequenceHead& head = steps.head();
    const bool packed = enabled<Traits::kGroupMode>(call.forward.queries.starts != nullptr);
    const std::int64_t strip = packed ? head.queries.start / kSumsStripRows + head.sequence : 0;
    return (std::int64_t{head.batch} * call.forward.num_heads_q + head.head) * call.padded_rows +
           strip * kSumsStripRows + steps.first_row();
  }

  KILN_DEVICE static std::uint64_t* counter_of(const BackwardParams& call, const Steps& steps) {
    return call.strip_counters + padded_row(call, steps) / kSumsStripRows;
  }

  // They are zero at the start. A deterministic call has a copy for each key block.
  KILN_DEVICE static Turn callers_sums(const BackwardParams& call, const Steps& steps,
                                       int key_block) {
    const auto sums = HeadTensors<Traits>{call, steps.head()}.dq_sums().from_row(steps.first_row());
    return {sums.data + key_block * call.dq_split_stride, nullptr, steps.rows_left(), 0};
  }
};

}  // namespace kiln

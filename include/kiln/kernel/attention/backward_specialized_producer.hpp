// The waves of the warp-specialised backward pipeline that pick the key blocks and load the tiles.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_specialized_stages.hpp"
#include "kiln/kernel/attention/score_gradients.hpp"

namespace kiln {

template <class Traits>
class BackwardProducer {
 public:
  // By one thread. A KeyWork with a negative key block ends the run.
  KILN_DEVICE static void load_keys(const SpecializedBackwardParams& params) {
    const BackwardParams& call = params.call;
    const ForwardParams& forward = call.forward;
    PersistentScheduler<Traits, Traits::kBlockN> scheduler(
        {forward.keys, forward.batch,
         forward.num_heads_q / call.heads_per_gradient * parts_of(call), 1, forward.tile_counter},
        params.schedule);
    auto outbox = Stages::work();
    auto keys = Stages::keys();
    auto values = Stages::values();
    KeyWork work{};
    const auto locate = [&](int sequence, TileOrder::Place place) {
      return locate_work(call, sequence, place, work);
    };
    for (outbox.reserve(); scheduler.next(locate); outbox.reserve()) {
      work.start_block = start_block(work, params.staggered);
      outbox.send(work);
      if (!work.has_steps()) continue;
      const int head = work.head / forward.heads_per_kv;
      const int key = work.key_block * Traits::kBlockN;
      const MappedMatrix k = matrix(work, forward.k, head, work.keys);
      const MappedMatrix v = matrix(work, forward.v, head, work.keys);
      // A single stage comes free only a moment before it is needed again.
      Stages::VRing::prefetch(params.v, v, key);
      if constexpr (Stages::kKStages == 1) {
        Stages::KRing::prefetch(params.k, k, key);
        values.load(params.v, v, key);
        keys.load(params.k, k, key);
      } else {
        keys.load(params.k, k, key);
        values.load(params.v, v, key);
      }
    }
    work.key_block = -1;
    outbox.send(work);
  }

  // By a whole wave.
  KILN_DEVICE static void load_queries(const SpecializedBackwardParams& params) {
    const BackwardParams& call = params.call;
    auto inbox = Stages::work();
    auto queries = Stages::queries();
    auto gradients = Stages::output_gradients();
    for (KeyWork work = inbox.peek_as_wave(); work.key_block >= 0; work = inbox.peek_as_wave()) {
      KILN_NO_UNROLL
      for (QuerySteps<Traits> steps(call, work); steps.any_left(); steps.advance()) {
        const SequenceHead& head = steps.head();
        // The next work is picked with one step still to load. Sooner would balance less well.
        if (steps.is_final()) inbox.release_as_wave();
        const int row = steps.first_row();
        const RowValues row_values = fetch_row_values(call, head, row);
        queries.reserve();
        store_row_values(Stages::shifts(queries), row_values);
        queries.load_as_wave(params.q, matrix(head, call.forward.q, head.head, head.queries), row);
        gradients.load_as_wave(params.d_o, matrix(head, call.d_o, head.head, head.queries), row);
      }
      if (!work.has_steps()) inbox.release_as_wave();
    }
  }

 private:
  using Arch = typename Traits::Arch;
  using Stages = BackwardStages<Traits>;

  struct RowValues {
    static constexpr int kPerLane = Traits::kBlockM / Arch::kWaveSize;
    float lse[kPerLane];
    float delta[kPerLane];
  };

  KILN_DEVICE static int parts_of(const BackwardParams& call) {
    return Traits::kCutsQueries ? call.query_parts.count : 1;
  }

  // The order begins with a head's last place, which is given to the first keys: under a causal
  // mask they meet the most queries.
  //
  // Each part of a head's queries counts as a head of the order. So the key blocks that meet a tile
  // of dQ are still handed out in rising order.
  KILN_DEVICE static bool locate_work(const BackwardParams& call, int first_sequence,
                                      TileOrder::Place place, KeyWork& work) {
    const unsigned parts = parts_of(call);
    const unsigned head = place.head / parts * call.heads_per_gradient;
    work.query_part = static_cast<int>(place.head % parts);
    const unsigned heads = call.forward.num_heads_q;
    if (!locate_head<Traits::kGroupMode>(call.forward,
                                         first_sequence + static_cast<int>(head / heads),
                                         static_cast<int>(head % heads), work)) {
      return false;
    }
    work.key_block =
        ceil_div(work.keys.length, Traits::kBlockN) - 1 - static_cast<int>(place.row_block);
    BlockRange blocks = query_blocks_of<Traits, Traits::kBlockN, Traits::kBlockM>(
        call, work, work.key_block * Traits::kBlockN);
    if constexpr (Traits::kCutsQueries) {
      blocks = blocks.within_part(work.query_part, parts_of(call),
                                  ceil_div(work.queries.length, Traits::kBlockM));
    }
    work.first_block = blocks.first;
    work.end_block = blocks.end;
    return work.key_block >= 0;
  }

  // Under a causal mask every key block has the last queries, so blocks that all start there share
  // them in L2. Staggered ones seldom wait for a turn, and share the work of being the last.
  KILN_DEVICE static int start_block(const KeyWork& work, bool staggered) {
    constexpr int kStride = ceil_div(Traits::kBlockN, Traits::kBlockM);
    if (!staggered || !work.has_steps()) return work.end_block - 1;
    return work.end_block - 1 - work.key_block * kStride % (work.end_block - work.first_block);
  }

  KILN_DEVICE static RowValues fetch_row_values(const BackwardParams& call,
                                                const SequenceHead& head, int first_row) {
    const HeadTensors<Traits> tensors{call, head};
    RowValues values;
    KILN_UNROLL
    for (int i = 0; i < RowValues::kPerLane; ++i) {
      const int row = first_row + i * Arch::kWaveSize + Arch::lane();
      values.lse[i] = row < head.queries.length ? tensors.lse()[row] : -kInfinity;
      values.delta[i] = row < head.queries.length ? tensors.delta()[row] : 0.F;
    }
    return values;
  }

  KILN_DEVICE static void store_row_values(std::uint32_t address, const RowValues& values) {
    KILN_UNROLL
    for (int i = 0; i < RowValues::kPerLane; ++i) {
      const std::uint32_t own = address + (i * Arch::kWaveSize + Arch::lane()) * sizeof(float);
      Arch::store_shared_scalar(own, bit_cast<std::uint32_t>(shift_of<Traits>(values.lse[i])));
      Arch::store_shared_scalar(own + Stages::kRowValueBytes,
                                bit_cast<std::uint32_t>(values.delta[i]));
    }
  }

  KILN_DEVICE static MappedMatrix matrix(const SequenceHead& work,
                                         const TensorView<const void>& tensor, int head,
                                         RowRange rows) {
    constexpr int kBytes = sizeof(typename Traits::Element);
    return MappedMatrix::at(work.offset(tensor, head, rows) * kBytes, tensor.row_stride * kBytes,
                            rows.length);
  }
};

}  // namespace kiln

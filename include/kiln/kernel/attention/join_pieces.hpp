// The kernel that follows Hopper's v3 if that has cut its last round of tiles (last_round.hpp).
//
// A block is one wave. It stands in for one consumer wave of one cut tile: it joins the states that
// the pieces left, in their order, and then runs that wave's epilogue.
#pragma once

#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/attention/specialized_stages.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

template <class Instance>
struct JoinPieces {
  using Traits = ForwardTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Stages = SpecializedStages<Traits>;
  using Params = SpecializedParams;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Arch::kWaveSize;
  static constexpr int kBlocksPerCu = 8;
  static constexpr int kSharedBytes = 0;
  // Its blocks would all crowd onto the few SMs that come free first.
  static constexpr bool kStartsEarly = false;

  KILN_DEVICE static void run(const Params& params) {
    const ForwardParams& call = params.call;
    const LastRound& round = params.last_round;
    const unsigned tile = Arch::block_index() / Traits::kWaves;
    const int wave = Arch::block_index() % Traits::kWaves;
    join_stream<Arch>();

    Work work{};
    const auto locate = [&](int sequence, TileOrder::Place place) {
      return params.bundle.locate<Traits>(call, sequence, place, work);
    };
    PersistentScheduler<Traits, Traits::kBlockM> scheduler(Stages::tiled_rows(params),
                                                           params.schedule);
    if (!scheduler.find(round.first_item + tile, locate)) return;
    const unsigned pieces = round.used_pieces(tile, work);
    const int tile_row = wave * Traits::kWaveRows;
    const auto [head, strip_row] = params.bundle.strip_of(work, tile_row / Arch::kGroupRows);
    const int first_row = strip_row + tile_row % Arch::kGroupRows;
    if (pieces == 1 || first_row >= work.queries.length) return;
    work.head = head;

    WaveProbabilities<Traits> probabilities(call, work, first_row);
    typename Stages::Piece::Output o;
    o.clear();
    const unsigned first_slot = LastRound::slot(tile, round.first_worker(tile));
    KILN_NO_UNROLL
    for (unsigned piece = 0; piece < pieces; ++piece) {
      const typename Stages::Piece state(params.piece_slots, first_slot + piece, wave);
      state.add_to(o, probabilities.join(call, state.softmax()));
    }
    probabilities.template finish<Stages::kSumsInProduct>(call, work)
        .store(o, [](const auto& destination, const auto& rows) { store_tile(destination, rows); });
  }
};

}  // namespace kiln

// Forward attention for few queries and many keys, on any target. Its pace is that of memory.
//
// A block takes all the query heads of one key head, so K and V are read once. They stream through
// a ring of stages. Teams of waves share out each stage's keys, or where there are more rows than
// one wave holds, the rows; then they merge their results in shared memory. A lane holds its share
// of Q, of O and of a few scores.
#pragma once

#include "kiln/kernel/attention/decode_epilogue.hpp"
#include "kiln/kernel/attention/decode_queries.hpp"
#include "kiln/kernel/attention/decode_scheduler.hpp"
#include "kiln/kernel/attention/decode_sequences.hpp"
#include "kiln/kernel/attention/decode_stages.hpp"
#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

template <class Instance>
struct Decode {
  using Traits = DecodeTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Params = DecodeParams;
  using Scheduler = DecodeScheduler<Traits, DecodeSequences<Traits>>;
  using Stages = DecodeStages<Traits>;
  using Queries = DecodeQueries<Traits>;
  using Epilogue = DecodeEpilogue<Traits>;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kThreads;
  static constexpr int kBlocksPerCu = Traits::kBlocksPerCu;
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;
  // Blocks that start early would otherwise double up on the first units to come free.
  static constexpr bool kMayRunAlone = kStartsEarly;
  static constexpr int kQOffset = Traits::kQInRegisters ? Stages::kSpareOffset : Stages::kBytes;
  static constexpr int kSharedBytes =
      max_of(max_of(Stages::kBytes, kQOffset + Queries::kBytes), Epilogue::kBytes);
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "the stages do not fit: lower block_n");

  KILN_DEVICE static void run(const Params& params) {
    Scheduler scheduler(params);
    if constexpr (kStartsEarly) {
      if (Arch::block_index() < params.early_blocks) rehearse(params, scheduler);
      Arch::await_earlier_launches();
    }
    scheduler.start();
    SequenceHead sequence;
    KeyPart part;
    while (scheduler.next(sequence, part)) {
      const int row_blocks = scheduler.sequences().row_blocks_of(sequence);
      KILN_NO_UNROLL
      for (int i = scheduler.first_row_block(); i < row_blocks; i += params.row_blocks.value()) {
        const Params& own = Arch::reloaded(params);
        attend(own, scheduler, {own, sequence, scheduler.kv_head(), i, part});
      }
    }
  }

 private:
  using Cache = typename Traits::KvElement;
  using Tile = typename Stages::Tile;
  static constexpr int kStagesToStart = 6;  // About as long as the next launch takes.
  static_assert(Traits::kTeamWaves == 1 ||
                    Traits::kWaveColumns * sizeof(Cache) % Tile::kPitchBytes == 0,
                "a wave's columns of V must be whole panels of the swizzle: lower waves");

  // Earlier kernels may still be writing the lengths, but seldom are. So memory has work to do
  // while they end, and while the block finds its share in earnest.
  KILN_DEVICE static void rehearse(const Params& params, Scheduler scheduler) {
    SequenceHead sequence;
    KeyPart part;
    scheduler.start();
    if (scheduler.first_row_block() == 0 && scheduler.next(sequence, part) &&
        sequence.queries.length > 0) {
      const DecodeWork<Traits> work(params, sequence, scheduler.kv_head(), 0, part);
      Queries::prefetch(params, work);  // First, or it would queue behind the keys.
      Stages::prefetch(params, work);
    }
  }

  KILN_DEVICE static void attend(const Params& params, const Scheduler& scheduler,
                                 const DecodeWork<Traits>& work) {
    const ForwardParams& call = params.call;
    Stages stages(params, work);
    const Queries queries(Arch::shared_base() + kQOffset);
    queries.load(Arch::reloaded(params), work, [&] { stages.start_first(); });
    const int part = scheduler.part_index(work.sequence);
    scheduler.announce_parts(work.sequence);

    const int wave = Arch::uniform(Arch::thread_index() / Arch::kWaveSize);
    const int team = wave % Traits::kTeams;
    const int member = wave / Traits::kTeams;
    const int key_teams = Traits::kTeams / work.row_teams;
    const bool idle = team % work.row_teams >= work.tiles;
    const int first_step = idle ? Traits::kTeams : team / work.row_teams;
    const int tile = idle ? 0 : team % work.row_teams;
    const int first_column = member * Traits::kWaveColumns * sizeof(Cache) / 2;

    const Work rows = work.tile_work(params, tile);
    WaveProbabilities<Traits> probabilities(call, rows, rows.first_row);
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN> s;
    OperandTile<Arch, typename Traits::Operand, Traits::kWaveRows, Traits::kBlockN> p;
    typename Epilogue::Output o;
    o.clear();
    Arch::sync_block();  // Q is in.
    const auto q = queries.operand(tile);
    const auto q_factors = queries.factors(tile);

    KILN_NO_UNROLL
    for (int visit = work.first_visit; visit < work.end_visit; ++visit) {
      if constexpr (kStartsEarly) {
        if (visit + kStagesToStart >= work.end_visit) Arch::admit_next_launch();
      }
      const auto [k, v] = stages.next();
      KILN_NO_UNROLL
      for (int step = first_step; step < Traits::kTeams; step += key_teams) {
        const int first_key = step * Traits::kBlockN;
        const int block = work.blocks.block(visit) * Traits::kTeams + step;
        s.clear();
        paired_mma_abt<Cache>(s, q, Tile{k.base + Tile::origin_offset(first_key, 0)});
        if constexpr (Queries::kRescaled) s.scale_rows(q_factors);
        probabilities.update(Arch::reloaded(call), rows, s, block).apply(o);
        p.convert(s);
        paired_mma_ab<Cache, Traits::kBlockN>(
            o, p, Tile{v.base + Tile::origin_offset(first_key, first_column)});
      }
    }
    Epilogue::run(Arch::reloaded(params), work, part, team, member, probabilities.totals(call), o);
  }
};

}  // namespace kiln

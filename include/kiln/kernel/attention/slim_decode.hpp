// Decoding for at most eight (query, head) pairs to a key head, on sm_90a: a server's usual step.
// Such a call lasts microseconds, so every instruction before its first copy or after its last
// counts.
//
// Each wave streams its own keys through 16 KB of shared memory (8 KB if they are 8-bit), and waits
// for no other until the epilogue. A lane holds its share of Q and O in 48 registers.
#pragma once

#include "kiln/kernel/attention/decode_scheduler.hpp"
#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/attention/slim_epilogue.hpp"
#include "kiln/kernel/attention/slim_queries.hpp"
#include "kiln/kernel/attention/slim_sequences.hpp"
#include "kiln/kernel/attention/slim_stream.hpp"

namespace kiln {

// Of a decode instance that has_slim_kernel().
template <class Instance>
struct SlimTraits : ForwardTraits<Instance> {
  using Arch = Slimmed<typename Instance::Arch>;
  static constexpr Feature kSoftCap = Feature::kOff;
  static constexpr Feature kBias = Feature::kOff;
  static constexpr Feature kAlibi = Feature::kOff;
  static constexpr bool kGeneral = false;
  static constexpr bool kPacksHeads = true;
  static constexpr bool kSlim = true;

  static constexpr int kWaves = 4;
  static constexpr int kThreads = kWaves * Arch::kWaveSize;
  static constexpr int kWaveRows = kSlimRows;
  static constexpr int kBlockN = kSlimKeys;
  static constexpr int kStages = 256 / Instance::kConfig.head_dim_qk;
};

template <class Instance>
struct SlimDecode {
  using Traits = SlimTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Params = DecodeParams;
  using Stream = SlimStream<Traits>;
  using Queries = SlimQueries<Traits>;
  using Epilogue = SlimEpilogue<Traits>;
  using Peers = typename Epilogue::Peers;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kThreads;
  static constexpr int kBlocksPerCu = kSlimBlocksPerCu;
  static constexpr bool kStartsEarly = true;
  static constexpr bool kMayRunAlone = true;
  static constexpr int kQOffset = Traits::kWaves * Stream::kBytes;
  static constexpr int kPeersOffset = kQOffset + Queries::kBytes;
  static constexpr int kSharedBytes = kPeersOffset + Peers::kBytes;

  KILN_DEVICE static void run(const Params& params) {
    bool guessing = Arch::block_index() < params.early_blocks;
    if (!guessing) Arch::await_earlier_launches();
    KILN_NO_UNROLL
    while (!take_share(params, guessing)) {
      Arch::await_earlier_launches();
      Arch::wait_copies();
      guessing = false;
    }
  }

 private:
  // Earlier kernels may still be writing the lengths and the table, but seldom are. So a wave that
  // is guessing prepares its first work on what they hold, and reads them again beside its first
  // copies. If they have changed, it returns false before it has met another wave.
  KILN_DEVICE static bool take_share(const Params& params, bool guessing) {
    const ForwardParams& call = params.call;
    const int wave = Arch::uniform(Arch::thread_index() / Arch::kWaveSize);
    const Peers peers(params, Arch::shared_base() + kPeersOffset);
    DecodeScheduler<Traits, SlimSequences<Arch>> scheduler(params);
    scheduler.start();
    SequenceHead sequence{};
    KeyPart part{};
    while (scheduler.next(sequence, part)) {
      const SlimWork work(call, sequence, scheduler.kv_head(), part);
      Stream stream(call, work, wave);
      const Queries queries(call, work, Arch::shared_base() + kQOffset);
      if (guessing) {
        queries.prefetch();
        if (stream.ends_soon(0) && Arch::block_count() <= params.early_blocks) stream.prefetch();
        if (peers.exist()) peers.open();
      } else {
        queries.start();
        stream.start_first();
      }
      const Epilogue epilogue(call, work, scheduler.part_index(sequence), peers, wave);
      if (guessing && !start_on_guess(scheduler.sequences(), queries, stream)) return false;
      guessing = false;
      scheduler.announce_parts(sequence);
      attend(call, work, queries, stream, epilogue);
    }
    return !guessing;
  }

  // Returns whether the guess stands. A wrong one reads only within the call's sizes.
  KILN_DEVICE static bool start_on_guess(const SlimSequences<Arch>& sequences,
                                         const Queries& queries, Stream& stream) {
    Arch::await_earlier_launches();
    if (stream.ends_soon(0)) Arch::admit_next_launch();
    // Loads return in order, so these go first.
    const int length = sequences.final_length();
    const int entry = stream.final_entry();
    queries.start();
    stream.start_first();
    return !Arch::any(((length ^ sequences.first_length()) | (entry ^ stream.first_entry())) != 0);
  }

  KILN_DEVICE static void attend(const ForwardParams& call, const SlimWork& work,
                                 const Queries& queries, Stream& stream, const Epilogue& epilogue) {
    WaveProbabilities<Traits> probabilities(call, work, 0);
    const float gain = Traits::kDescaled ? work.descale(call, call.v_descale) : 1.F;
    typename Epilogue::Output o;
    Stream::wait_earlier();
    Arch::sync_block();  // Q is in.
    const auto q = queries.operand();

    KILN_NO_UNROLL
    for (int turn = 0; stream.exists(turn); ++turn) {
      if (stream.ends_soon(turn)) Arch::admit_next_launch();
      auto s = q.times_transposed(stream.wait_k());
      stream.start_k();
      probabilities.update(call, work, s, stream.block(turn)).apply(o);
      o.add_product(s, stream.wait_v());
      stream.start_v();
    }
    Arch::admit_next_launch();
    epilogue.run(probabilities.totals(call), o, gain);
  }
};

}  // namespace kiln

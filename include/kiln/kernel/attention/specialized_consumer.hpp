// A group of four waves of the warp-specialised pipeline, which attends for 64 query rows.
#pragma once

#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/attention/specialized_stages.hpp"
#include "kiln/tile/group_mma.hpp"

namespace kiln {

// The groups take turns to start their products, so that one's softmax runs under another's.
template <class Arch, int kGroups, bool kOn>
class PingPong {
 public:
  KILN_DEVICE explicit PingPong(int group) : group_(group) {
    if (kOn && group == kGroups - 1) pass();
  }
  KILN_DEVICE void wait() const {
    if (kOn) Arch::sync_some(1 + group_, kThreads);
  }
  KILN_DEVICE void pass() const {
    if (kOn) Arch::signal_some(group_ == kGroups - 1 ? 1 : 2 + group_, kThreads);
  }

 private:
  static constexpr int kThreads = 2 * Arch::kGroupThreads;  // Who passes, and who waits.
  int group_;
};

// Each step starts Q·Kᵀ for one block and P·V for the block before, and does the softmax while
// P·V runs. The steps run on from one tile into the next: a tile's first Q·Kᵀ goes with the last
// P·V of the tile before, so the tensor cores never wait for a prologue or an epilogue.
//
// Such a run ends at a gap: blocks at the edge of a mask, which only other groups' rows can see.
// It also ends with a piece of a cut tile.
template <class Traits>
class Consumer {
 public:
  KILN_DEVICE Consumer(const SpecializedParams& params, int group)
      : params_(params.call),
        piece_slots_(params.piece_slots),
        bundle_(params.bundle),
        group_(group),
        turn_(group),
        queries_(Stages::queries(group)),
        output_(Stages::output(params, wave())) {}

  KILN_DEVICE void run() {
    next_tile();
    while (has_tile()) run_until_gap();
    output_.wait();
  }

 private:
  using Arch = typename Traits::Arch;
  using Stages = SpecializedStages<Traits>;
  using Probabilities = WaveProbabilities<Traits>;

  // A tile's first P·V can overwrite O. With 8-bit inputs, ptxas then copies P in every step.
  static constexpr bool kOverwrites = !Traits::kQuantized;
  // With 8-bit inputs, turns pay only for plain scores, and while the softmax is long.
  static constexpr bool kTakesTurns =
      !Traits::kQuantized ||
      (Probabilities::kKeepsScale && Traits::kHeadDimV <= (Stages::kSumsInProduct ? 64 : 128));

  enum class Step { kFirstOfRun, kFirstOfTile, kWithinTile };

  KILN_DEVICE void run_until_gap() {
    pass_over(margins_.before);
    o_.clear();
    start_scores</*kInTurn=*/false>();
    begin_tile();
    finish_step<Step::kFirstOfRun>(work_.last_block);
    while (true) {
      bool fresh = kOverwrites;
      KILN_NO_UNROLL
      for (int block = block_after(work_.last_block); block >= 0; block = block_after(block)) {
        start_scores();
        start_values(fresh);
        finish_step<Step::kWithinTile>(block);
        fresh = false;
      }
      const Work done = work_;
      const int unseen = margins_.after;
      if (unseen == 0) next_tile();
      if (unseen > 0 || !has_tile() || margins_.before > 0 || is_piece(done)) {
        finish_run(done, fresh);
        pass_over(unseen);
        if (unseen > 0) next_tile();
        return;
      }
      start_scores();
      // P·V could not start before Q·Kᵀ ends, so these two lines are free.
      const auto epilogue = end_tile(done);
      begin_tile();
      start_values(fresh);
      finish_step<Step::kFirstOfTile>(work_.last_block);
      store(epilogue);
      if constexpr (!kOverwrites) o_.clear();
    }
  }

  template <bool kInTurn = true>
  KILN_DEVICE void start_scores() {
    const auto k = keys_.wait();
    if constexpr (kInTurn) turn_.wait();
    if constexpr (Traits::kQInRegisters) {
      start_abt<Stages::kDepth, Arch>(s_, q_, k);
    } else {
      start_abt<Stages::kDepth, Arch>(s_, queries_.tile(), k);
    }
  }

  KILN_DEVICE void start_values(bool fresh) {
    start_ab_add<Arch>(o_, p_, values_.wait(), fresh);
    turn_.pass();
  }

  // Leaves the block's probabilities in p_, and the block before added to o_.
  template <Step kStep>
  KILN_DEVICE void finish_step(int block) {
    constexpr bool kAfterBlock = kStep != Step::kFirstOfRun;
    await_products<kAfterBlock ? 1 : 0, Arch>(s_);
    keys_.release();
    // A barrier does not hold the copy engine back for loads in flight, so a Q in registers keeps
    // its stage until a product has used them.
    if (Traits::kQInRegisters ? kStep != Step::kWithinTile : work_.block_after(block) < 0) {
      queries_.release();
    }

    if constexpr (kStep == Step::kWithinTile) {
      const bool tries = probabilities_.tries(params_);
      if (tries) finish_values();
      const auto keep = [&](const auto& p) { p_.convert(p); };
      const bool guessed = tries && probabilities_.try_update(params_, s_, block, keep);
      decltype(probabilities_.update(params_, work_, s_, block)) rescale{};
      if (!guessed) rescale = probabilities_.update(params_, work_, s_, block);
      // Guesses differ from wave to wave, but a group's waves must wait at the same instruction.
      // And unless every path waits, even after a try, ptxas serialises the products.
      await_products<0, Arch>(o_);
      if (guessed) return;
      if (!tries) values_.release();
      p_.convert(s_);  // Before the branch, so that it fills the gaps between the exponentials.
      rescale.apply(o_);
    } else {
      probabilities_.template update<true>(params_, work_, s_, block);
      if constexpr (kAfterBlock) finish_values();
      p_.convert(s_);
    }
    probabilities_.plan_tries(params_);
  }

  // The last P·V of a run has a turn to itself.
  KILN_DEVICE void finish_run(const Work& work, bool fresh) {
    turn_.wait();
    start_values(fresh);
    if (is_piece(work)) return finish_piece(LastRound::slot(work));
    const auto epilogue = end_tile(work);
    finish_values();
    store(epilogue);
  }

  KILN_DEVICE static bool is_piece(const Work& work) {
    return Stages::kCutsTiles && LastRound::is_piece(work);
  }

  KILN_DEVICE void finish_piece(unsigned slot) {
    auto softmax = probabilities_.state();
    if constexpr (Stages::kSumsInProduct) softmax.sum = {};  // So that they are never worked out.
    finish_values();
    typename Stages::Piece(piece_slots_, slot, wave()).store(softmax, o_);
  }

  KILN_DEVICE void store(const auto& epilogue) {
    epilogue.store(o_, output_);
    // The stores branch by lane. Unless the compiler sees the lanes join again, it keeps the main
    // loop's counters and descriptors out of uniform registers.
    Arch::sync_wave();
  }

  // Every block costs every group one turn, so that they stay in step.
  KILN_DEVICE void pass_over(int blocks) {
    KILN_NO_UNROLL
    for (int block = 0; block < blocks; ++block) {
      keys_.wait();
      keys_.release();
      values_.wait();
      values_.release();
      turn_.wait();
      turn_.pass();
    }
  }

  KILN_DEVICE int block_after(int block) const {
    return work_.visible_block_after<Traits>(params_, block);
  }

  KILN_DEVICE void finish_values() {
    await_products<0, Arch>(o_);
    values_.release();
  }

  KILN_DEVICE bool has_tile() const { return work_.last_block >= 0; }

  KILN_DEVICE void next_tile() {
    work_ = inbox_.receive();
    if (!has_tile()) return;
    strip_ = bundle_.strip_of(work_, group_);
    work_.head = strip_.head;
    if constexpr (kHasGaps<Traits>) {
      margins_ = work_.narrow<Traits>(params_, strip_.first_row, Arch::kGroupRows);
    }
    const auto q = queries_.wait();
    if constexpr (Traits::kQInRegisters) {
      q_.load(SharedOperand<Arch, typename Stages::QTile>{q, wave_row()});
      transform_queries<Traits>(params_, work_, q_);
    }
  }

  KILN_DEVICE void begin_tile() {
    probabilities_ = {params_, work_, strip_.first_row + wave_row()};
  }

  KILN_DEVICE auto end_tile(const Work& work) const {
    return probabilities_.template finish<Stages::kSumsInProduct>(params_, work);
  }

  // Among those of all consumer groups.
  KILN_DEVICE int wave() const {
    return (group_ * Arch::kGroupRows + wave_row()) / Traits::kWaveRows;
  }

  KILN_DEVICE static int wave_row() {
    const int wave = Arch::thread_index() % Arch::kGroupThreads / Arch::kWaveSize;
    return Arch::uniform(wave) * Traits::kWaveRows;
  }

  const ForwardParams& params_;
  QuadOf<float>* const& piece_slots_;
  const HeadBundle& bundle_;
  int group_;
  PingPong<Arch, Stages::kGroups, kTakesTurns> turn_;
  typename Stages::WorkBox inbox_ = Stages::work();
  typename Stages::QRing queries_;
  typename Stages::KRing keys_ = Stages::keys();
  typename Stages::VRing values_ = Stages::values();
  typename Stages::Output output_;

  Work work_{};
  HeadBundle::Strip strip_{};
  Work::Margins margins_{};
  Probabilities probabilities_;
  OperandTile<Arch, typename Stages::Loaded, Traits::kWaveRows, Stages::kDepth>
      q_;  // If Q is in registers.
  GroupAccumulator<Arch, Traits::kBlockN> s_;
  OperandTile<Arch, typename Stages::Wide, Traits::kWaveRows, Traits::kBlockN> p_;
  GroupAccumulator<Arch, Stages::kValueColumns> o_;
};

}  // namespace kiln

// Which parts of which sequences a block of the decode kernel takes.
//
// Balanced shares need no kernel beforehand. Each wave adds up the costs of all sequences, which
// tells it where its block's share begins, and then walks along them until that ends.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_work.hpp"
#include "kiln/tile/functions.hpp"

namespace kiln {

template <class Traits>
class DecodeScheduler {
 public:
  using Arch = typename Traits::Arch;

  KILN_DEVICE explicit DecodeScheduler(const DecodeParams& params) : params_(params) {
    const int block = Arch::block_index();
    const int column = params.kv_heads.quotient(block);
    const int share = params.row_blocks.quotient(column);
    kv_head_ = block - column * params.kv_heads.value();
    first_row_block_ = column - share * params.row_blocks.value();
    share_ = share;
    shares_ = params.shares;
    if (params.cuts != Cuts::kBalanced) {
      next_ = params.first_sequence + share / shares_;
      share_ %= shares_;
    }
  }

  KILN_DEVICE int kv_head() const { return kv_head_; }
  KILN_DEVICE int first_row_block() const { return first_row_block_; }

  KILN_DEVICE int row_blocks_of(const SequenceHead& sequence) const {
    return ceil_div(DecodeWork<Traits>::tiles_of(params_, sequence.queries.length),
                    int{Traits::kTeams});
  }

  // The first to read global memory.
  KILN_DEVICE void start() {
    if (params_.cuts == Cuts::kBalanced) find_share();
  }

  KILN_DEVICE bool next(SequenceHead& sequence, KeyPart& part) {
    while (next_ < params_.call.batch) {
      sequence = locate(next_);
      if (params_.cuts == Cuts::kBalanced ? take_balanced(sequence, part)
                                          : take_own(sequence, part)) {
        return true;
      }
    }
    return false;
  }

  // The latest part's index among the partial states, or kOnlyPart. The block that has a sequence's
  // first part also tells the merge where they are.
  KILN_DEVICE int claim_part(const SequenceHead& sequence) const {
    if (params_.cuts == Cuts::kEven) return is_split(params_.call) ? share_ : kOnlyPart;
    int first_share = 0;
    PartRange range{sequence.sequence * shares_, static_cast<int>(size_)};
    if (params_.cuts == Cuts::kBalanced) {
      // Parts lie from twice their first share on, which keeps them from the next sequence's.
      first_share = share_at(position_ - size_);
      range = {2 * first_share, share_at(position_ - 1) - first_share + 1};
    }
    if (share_ == first_share && kv_head_ == 0 && first_row_block_ == 0 &&
        Arch::thread_index() == 0) {
      params_.ranges[sequence.sequence] = range;
    }
    return range.count == 1 ? kOnlyPart : range.first + share_ - first_share;
  }

 private:
  // What a sequence's first loads and its epilogue take, in stages.
  static constexpr int kOverhead = 2;

  // One that is not this launch's gets no queries.
  KILN_DEVICE SequenceHead locate(int index) const {
    const ForwardParams& call = Arch::reloaded(params_.call);
    RowRange queries = RowRange::of<Feature::kDynamic>(call.queries, index);
    if (queries.length <= call.skip_up_to || queries.length > call.skip_over) queries.length = 0;
    return {index, call.queries.starts != nullptr ? 0 : index, kv_head_ * call.heads_per_kv,
            queries, RowRange::of_keys<Feature::kDynamic, Feature::kDynamic>(call, index)};
  }

  KILN_DEVICE int stages_of(const SequenceHead& sequence) const {
    return VisibleBlocks::of<Traits::kStageKeys>(params_.call, sequence, 0,
                                                 sequence.queries.length - 1)
        .count;
  }

  KILN_DEVICE int cost_of(const SequenceHead& sequence) const {
    const Divisor& at_once = params_.row_blocks;
    const int turns = at_once.quotient(row_blocks_of(sequence) + at_once.value() - 1);
    return turns * (stages_of(sequence) + kOverhead);
  }

  // Each lane adds up a run of sequences. The walk begins with the run in which the share does.
  KILN_DEVICE void find_share() {
    const int batch = params_.call.batch;
    const int run = ceil_div(batch, int{Arch::kWaveSize});
    std::int64_t own = 0;
    KILN_NO_UNROLL
    for (int i = Arch::lane() * run; i < min_of((Arch::lane() + 1) * run, batch); ++i) {
      own += cost_of(locate(i));
    }
    std::int64_t before = 0;
    std::int64_t total = own;
    KILN_NO_UNROLL
    for (int step = 1; step < min_of(batch, int{Arch::kWaveSize}); step *= 2) {
      const std::int64_t other = shuffle_wide<Arch>(total, step);
      if ((Arch::lane() & step) != 0) before += other;
      total += other;
    }
    total_ = uniform_wide<Arch>(total);
    shares_ = static_cast<int>(min_of<std::int64_t>(shares_, total_));
    const std::uint64_t reached = Arch::ballot((before + own) * shares_ > share_ * total_);
    const int lane = reached == 0 ? 0 : first_lane(reached);
    next_ = reached == 0 ? batch : lane * run;
    position_ = uniform_wide<Arch>(shuffle_wide<Arch>(before, Arch::lane() ^ lane)) * shares_;
  }

  // Costs count `shares_` times, so that share j is exactly from j to j + 1 times the total.
  KILN_DEVICE int share_at(std::int64_t position) const {
    const float guess = static_cast<float>(position) * Arch::reciprocal(static_cast<float>(total_));
    const auto nearest = static_cast<int>(guess + 0.5F);
    return nearest * total_ > position ? nearest - 1 : nearest;
  }

  KILN_DEVICE static KeyPart part_of(std::int64_t begin, std::int64_t end, std::int64_t size) {
    const float unit = Arch::reciprocal(static_cast<float>(size));
    const auto fraction = [&](std::int64_t place) {
      return place >= size ? 1.F : clamp_to(static_cast<float>(place) * unit, 0.F, 1.F);
    };
    return {fraction(begin), fraction(end)};
  }

  KILN_DEVICE bool take_balanced(const SequenceHead& sequence, KeyPart& part) {
    const std::int64_t begin = share_ * total_ - position_;
    size_ = std::int64_t{cost_of(sequence)} * shares_;
    position_ += size_;
    next_ = begin + total_ > size_ ? next_ + 1 : params_.call.batch;
    part = part_of(begin, begin + total_, size_);
    return size_ > 0 && begin < size_;
  }

  KILN_DEVICE bool take_own(const SequenceHead& sequence, KeyPart& part) {
    next_ = params_.call.batch;
    size_ = params_.cuts == Cuts::kEven ? shares_
                                        : parts_by_length(stages_of(sequence) * Traits::kStageKeys);
    part = part_of(share_, share_ + 1, size_);
    return share_ < size_;
  }

  const DecodeParams& params_;
  int kv_head_;
  int first_row_block_;
  int share_;
  int shares_;
  int next_ = 0;  // The sequence to look at.
  std::int64_t total_ = 0;
  std::int64_t position_ = 0;  // Where that begins.
  std::int64_t size_ = 0;      // Of the one before: its cost if shares are balanced, or its parts.
};

}  // namespace kiln

// Which parts of which sequences a block of the decode kernel takes.
//
// Balanced shares need no kernel beforehand. Each wave adds up the costs of all sequences, which
// tells it where its block's share begins, and then walks along them until that ends.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_work.hpp"
#include "kiln/tile/lanes.hpp"

namespace kiln {

// The Source is DecodeSequences or SlimSequences.
template <class Traits, class Source>
class DecodeScheduler {
 public:
  using Arch = typename Traits::Arch;

  KILN_DEVICE explicit DecodeScheduler(const DecodeParams& params)
      : params_(params),
        seat_(DecodeSeat::of<Traits>(params)),
        sequences_(params, seat_),
        shares_(params.shares.value()),
        next_(seat_.sequence) {}

  KILN_DEVICE int kv_head() const { return seat_.kv_head; }
  KILN_DEVICE int first_row_block() const { return seat_.first_row_block; }
  KILN_DEVICE const Source& sequences() const { return sequences_; }

  KILN_DEVICE void start() {
    if (params_.cuts == Cuts::kBalanced) find_share();
  }

  KILN_DEVICE bool next(SequenceHead& sequence, KeyPart& part) {
    while (next_ < params_.call.batch) {
      sequence = sequences_.of_wave(next_);
      if (params_.cuts == Cuts::kBalanced ? take_balanced(sequence, part)
                                          : take_own(sequence, part)) {
        return true;
      }
    }
    return false;
  }

  // The latest part's index among the partial states, or kOnlyPart.
  KILN_DEVICE int part_index(const SequenceHead& sequence) const {
    if (params_.cuts == Cuts::kEven) return is_split(params_.call) ? seat_.share : kOnlyPart;
    const PartRange range = range_of(sequence);
    return range.count == 1 ? kOnlyPart : range.first + seat_.share - first_share();
  }

  // The block that has a sequence's first part tells the merge where they all are.
  KILN_DEVICE void announce_parts(const SequenceHead& sequence) const {
    if (params_.cuts != Cuts::kEven && seat_.share == first_share() && seat_.kv_head == 0 &&
        seat_.first_row_block == 0 && Arch::thread_index() == 0) {
      params_.ranges[sequence.sequence] = range_of(sequence);
    }
  }

 private:
  // Of the latest sequence.
  KILN_DEVICE int first_share() const {
    return params_.cuts == Cuts::kBalanced ? share_at(position_ - size_) : 0;
  }
  KILN_DEVICE PartRange range_of(const SequenceHead& sequence) const {
    if (params_.cuts != Cuts::kBalanced)
      return {sequence.sequence * shares_, static_cast<int>(size_)};
    // Parts lie from twice their first share on, which keeps them from the next sequence's.
    return {2 * first_share(), share_at(position_ - 1) - first_share() + 1};
  }

  // Each lane adds up a run of sequences. The walk begins with the run in which the share does.
  KILN_DEVICE void find_share() {
    const int batch = params_.call.batch;
    const int run = ceil_div(batch, int{Arch::kWaveSize});
    std::int64_t own = 0;
    KILN_NO_UNROLL
    for (int i = Arch::lane() * run; i < min_of((Arch::lane() + 1) * run, batch); ++i) {
      own += sequences_.cost_of(sequences_.of_lane(i));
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
    const std::uint64_t reached = Arch::ballot((before + own) * shares_ > seat_.share * total_);
    const int lane = reached == 0 ? 0 : first_lane(reached);
    next_ = reached == 0 ? batch : lane * run;
    position_ = uniform_wide<Arch>(shuffle_wide<Arch>(before, Arch::lane() ^ lane)) * shares_;
  }

  // Costs count `shares_` times, so that share j is exactly from j to j + 1 times the total.
  KILN_DEVICE int share_at(std::int64_t position) const {
    const float guess = static_cast<float>(position) * Arch::reciprocal(static_cast<float>(total_));
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative, and is corrected below.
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
    const std::int64_t begin = seat_.share * total_ - position_;
    size_ = std::int64_t{sequences_.cost_of(sequence)} * shares_;
    position_ += size_;
    next_ = begin + total_ > size_ ? next_ + 1 : params_.call.batch;
    part = part_of(begin, begin + total_, size_);
    return size_ > 0 && begin < size_;
  }

  KILN_DEVICE bool take_own(const SequenceHead& sequence, KeyPart& part) {
    next_ = params_.call.batch;
    size_ = shares_;
    if constexpr (!Traits::kSlim) {
      if (params_.cuts == Cuts::kByLength)
        size_ = parts_by_length(sequences_.stages_of(sequence) * Traits::kStageKeys);
    }
    part = part_of(seat_.share, seat_.share + 1, size_);
    return seat_.share < size_;
  }

  const DecodeParams& params_;
  DecodeSeat seat_;
  Source sequences_;
  int shares_;
  int next_;  // The sequence to look at.
  std::int64_t total_ = 0;
  std::int64_t position_ = 0;  // Where that begins.
  std::int64_t size_ = 0;      // Of the one before: its cost if shares are balanced, or its parts.
};

}  // namespace kiln

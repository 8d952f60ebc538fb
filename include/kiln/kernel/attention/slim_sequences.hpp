// The slim decode kernel's sequences, in place of decode_sequences.hpp's. They differ only in their
// keys' lengths.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/slim_work.hpp"

namespace kiln {

// Each lane reads one length at the start, which earlier kernels may still be writing. If the lanes
// watch all that matter to the block, no other is read, and the block's work stands as long as
// final_length() is first_length().
template <class Arch>
class SlimSequences {
 public:
  KILN_DEVICE SlimSequences(const DecodeParams& params, const DecodeSeat& seat)
      : params_(params),
        kv_head_(seat.kv_head),
        watched_(params.cuts == Cuts::kBalanced ? min_of(Arch::lane(), params.call.batch - 1)
                                                : seat.sequence),
        first_length_(final_length()) {}

  KILN_DEVICE int first_length() const { return first_length_; }
  KILN_DEVICE int final_length() const { return stated_length(watched_); }

  // If it watches all, the index is the lane's own.
  KILN_DEVICE SequenceHead of_lane(int index) const {
    return with_length(index, watches_all_lengths(params_) ? first_length_ : stated_length(index));
  }
  KILN_DEVICE SequenceHead of_wave(int index) const {
    const int watched = Arch::shuffle_xor(first_length_, Arch::lane() ^ index % Arch::kWaveSize);
    return with_length(
        index, Arch::uniform(watches_all_lengths(params_) ? watched : stated_length(index)));
  }

  KILN_DEVICE int cost_of(const SequenceHead& sequence) const {
    constexpr int kOverhead = 8;
    return slim_blocks(params_.call, sequence).count + kOverhead;
  }

 private:
  KILN_DEVICE int stated_length(int index) const {
    const std::int32_t* const lengths = params_.call.keys.lengths;
    return lengths == nullptr ? kMaxLength : lengths[index];
  }

  KILN_DEVICE SequenceHead with_length(int index, int stated) const {
    const ForwardParams& call = params_.call;
    const int room = min_of(call.cache.table_rows, call.keys.max_length);
    const int keys = clamp_to(min_of(stated, kMaxLength) + call.cache.appended, 0, room);
    return {index, index, kv_head_ * call.heads_per_kv, {0, call.queries.max_length}, {0, keys}};
  }

  const DecodeParams& params_;
  int kv_head_;
  int watched_;
  int first_length_;
};

}  // namespace kiln

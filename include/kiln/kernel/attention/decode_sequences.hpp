// A call's sequences as the decode scheduler sees them, for one key head: where each lies, and what
// it costs, in stages.
#pragma once

#include "kiln/kernel/attention/decode_work.hpp"

namespace kiln {

template <class Traits>
class DecodeSequences {
  using Arch = typename Traits::Arch;

 public:
  KILN_DEVICE DecodeSequences(const DecodeParams& params, const DecodeSeat& seat)
      : params_(params), kv_head_(seat.kv_head) {}

  // One that is not this launch's gets no queries.
  KILN_DEVICE SequenceHead of_lane(int index) const {
    const ForwardParams& call = Arch::reloaded(params_.call);
    RowRange queries = RowRange::of<Feature::kDynamic>(call.queries, index);
    if (queries.length <= call.skip_up_to || queries.length > call.skip_over) queries.length = 0;
    return {index, call.queries.starts != nullptr ? 0 : index, kv_head_ * call.heads_per_kv,
            queries, RowRange::of_keys<Feature::kDynamic, Feature::kDynamic>(call, index)};
  }
  KILN_DEVICE SequenceHead of_wave(int index) const { return of_lane(index); }

  KILN_DEVICE int row_blocks_of(const SequenceHead& sequence) const {
    return ceil_div(DecodeWork<Traits>::tiles_of(params_, sequence.queries.length),
                    int{Traits::kTeams});
  }

  KILN_DEVICE int stages_of(const SequenceHead& sequence) const {
    return VisibleBlocks::of<Traits::kStageKeys>(params_.call, sequence, 0,
                                                 sequence.queries.length - 1)
        .count;
  }

  KILN_DEVICE int cost_of(const SequenceHead& sequence) const {
    constexpr int kOverhead = 2;  // The first loads and the epilogue.
    const Divisor& at_once = params_.row_blocks;
    const int turns = at_once.quotient(row_blocks_of(sequence) + at_once.value() - 1);
    return turns * (stages_of(sequence) + kOverhead);
  }

 private:
  const DecodeParams& params_;
  int kv_head_;
};

}  // namespace kiln

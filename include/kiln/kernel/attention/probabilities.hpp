// All that happens to a block between its two products. Every pipeline shares it.
#pragma once

#include <type_traits>

#include "kiln/kernel/attention/dropout.hpp"
#include "kiln/kernel/attention/epilogue.hpp"
#include "kiln/kernel/attention/mask.hpp"
#include "kiln/kernel/attention/scores.hpp"
#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/kernel/attention/variant_tiles.hpp"

namespace kiln {

// For one wave's rows of one tile of work.
template <class Traits>
class WaveProbabilities {
 public:
  using Softmax = typename Epilogue<Traits>::Softmax;
  using Rescale = typename Softmax::Rescale;
  using Tile = typename WaveScores<Traits>::Tile;

  WaveProbabilities() = default;
  KILN_DEVICE WaveProbabilities(const ForwardParams& params, const Work& work, int first_row)
      : first_row_(first_row),
        scores_(params, work),
        mask_(params, work, first_row),
        dropout_(params, work, first_row) {
    dropout_.report(params, work);
  }

  // Turns a block of Q·Kᵀ into unnormalised probabilities.
  KILN_DEVICE Rescale update(const ForwardParams& params, const Work& work, Tile& s, int block) {
    scores_.apply(params, work, first_row_, s, block);
    mask_.apply(params, s, block);
    apply_variant_mask<Traits>(params, work, first_row_, s, block);
    const Rescale rescale = softmax_.update(s, scores_.scale_log2(params));
    dropout_.apply(params, s, block);
    return rescale;
  }

  // A quicker way through most blocks of a call with a soft cap, for a pipeline whose pace the
  // softmax sets. It needs no rescaling. If it gives false, the block is still to be updated.
  KILN_DEVICE bool try_quick_update(const ForwardParams& params, Tile& s, int block) {
    if constexpr (Traits::kSoftCap != Feature::kOff && Traits::kDropout == Feature::kOff &&
                  !Traits::Hooks::kChangesScores && !Traits::Hooks::kMasks) {
      return scores_.has_only_tanh(params) && !mask_.hides_any(block) &&
             scores_.try_cap_in_softmax(params, s, softmax_);
    }
    return false;
  }

  // After the last block.
  KILN_DEVICE Epilogue<Traits> finish(const ForwardParams& params, const Work& work) const {
    auto totals = softmax_.finish(scores_.scale_log2(params));
    const bool first_part = Traits::kSplit == Feature::kOff || work.part == 0;
    if (params.sink_logits != nullptr && first_part)
      totals.add_score(params.sink_logits[work.head]);
    float gain = WaveDropout<Traits>::gain(params);
    if constexpr (Traits::kDescaled) gain *= work.descale(params, params.v_descale);
    return {params, work, first_row_, totals, gain};
  }

 private:
  int first_row_ = 0;
  std::conditional_t<Traits::Hooks::kChangesScores, VariantScores<Traits>, WaveScores<Traits>>
      scores_;
  WaveMask<Traits> mask_;
  Softmax softmax_;
  WaveDropout<Traits> dropout_;
};

}  // namespace kiln

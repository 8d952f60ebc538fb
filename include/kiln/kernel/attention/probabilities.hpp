// All that happens to a block between its two products. Every forward pipeline shares it, but fp32
// inputs take float64_probabilities.hpp.
#pragma once

#include <type_traits>

#include "kiln/kernel/attention/dropout.hpp"
#include "kiln/kernel/attention/epilogue.hpp"
#include "kiln/kernel/attention/fused_cap.hpp"
#include "kiln/kernel/attention/mask.hpp"
#include "kiln/kernel/attention/scores.hpp"
#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/kernel/attention/summing_epilogue.hpp"
#include "kiln/kernel/attention/variant_tiles.hpp"

namespace kiln {

// For one wave's rows of one tile of work.
template <class Traits>
class WaveProbabilities {
 public:
  using Arch = typename Traits::Arch;
  using Softmax = typename Epilogue<Traits>::Softmax;
  using Rescale = typename Softmax::Rescale;
  using Tile = typename WaveScores<Traits>::Tile;

  // Beside Hopper's 8-bit products the softmax sets the pace. So where the descales are all that
  // happens to the scores, they are looked at once in a tile, and most blocks take one branch.
  static constexpr bool kKeepsScale =
      Traits::kQuantized && Traits::kSoftCap == Feature::kOff && Traits::kBias == Feature::kOff &&
      Traits::kAlibi == Feature::kOff && !Traits::Hooks::kChangesScores &&
      requires(float value) { Arch::pin(value); };

  WaveProbabilities() = default;
  KILN_DEVICE WaveProbabilities(const ForwardParams& params, const Work& work, int first_row)
      : first_row_(first_row),
        scores_(params, work),
        mask_(params, work, first_row),
        dropout_(params, work, first_row) {
    dropout_.report(params, work);
    if constexpr (kKeepsScale) {
      must_scale_ = scores_.must_scale(params);
      scale_log2_ = scores_.scale_log2(params);
      Arch::pin(scale_log2_);
    }
  }

  // Turns a block of Q·Kᵀ into unnormalised probabilities. A tile's first block is a little quicker
  // if it is known as such.
  template <bool kFirst = false>
  KILN_DEVICE Rescale update(const ForwardParams& params, const Work& work, Tile& s, int block) {
    RowOffsets<Arch, Traits::kWaveRows> offsets;
    if (!kKeepsScale || (mask_.hides_any(block) | must_scale_)) {
      offsets = scores_.apply(params, work, first_row_, s, block);
      mask_.apply(params, s, block);
    }
    apply_variant_mask<Traits>(params, work, first_row_, s, block);
    const float scale_log2 = kKeepsScale ? scale_log2_ : scores_.scale_log2(params);
    const Rescale rescale = softmax_.template update<kFirst>(s, scale_log2, offsets);
    dropout_.apply(params, s, block);
    return rescale;
  }

  // Where the softmax sets a pipeline's pace, most blocks of a call with a soft cap have a quicker
  // way: Softmax::try_update(). Such a pipeline follows each update() with plan_tries().
  KILN_DEVICE bool tries(const ForwardParams& params) const {
    if constexpr (kFusesCap) return scores_.has_only_tanh(params);
    return false;
  }
  KILN_DEVICE void plan_tries(const ForwardParams& params) {
    if constexpr (kFusesCap) {
      if (tries(params)) cap_.plan(scores_.capping(params), softmax_);
    }
  }
  template <class Keep>
  KILN_DEVICE bool try_update(const ForwardParams& params, const Tile& s, int block, Keep keep) {
    if constexpr (kFusesCap) {
      return !mask_.hides_any(block) && cap_.try_update(scores_.capping(params), s, softmax_, keep);
    }
    return false;
  }

  // For the pieces of a cut tile, which leave their softmax and are joined later.
  KILN_DEVICE typename Softmax::State state() const { return softmax_.state(); }
  KILN_DEVICE typename Softmax::Joined join(const ForwardParams& params,
                                            const typename Softmax::State& piece) {
    return softmax_.join(piece, scores_.scale_log2(params));
  }

  // After the last block, of its keys alone.
  KILN_DEVICE auto totals(const ForwardParams& params) const {
    return softmax_.finish(scores_.scale_log2(params));
  }

  // After the last block. Where P·V sums the rows, nothing reads the softmax's own sums, and so the
  // compiler leaves them out.
  template <bool kSumsInProduct = false>
  KILN_DEVICE auto finish(const ForwardParams& params, const Work& work) const {
    if constexpr (kSumsInProduct) {
      auto sink_weights = Softmax::Rows::filled(0.F);
      if (params.sink_logits != nullptr) {
        sink_weights =
            softmax_.weights_of(params.sink_logits[work.head], scores_.scale_log2(params));
      }
      return SummingEpilogue<Traits>(params, work, first_row_, sink_weights, gain(params, work));
    } else {
      auto totals = softmax_.finish(scores_.scale_log2(params));
      const bool first_part = Traits::kSplit == Feature::kOff || work.part == 0;
      if (params.sink_logits != nullptr && first_part)
        totals.add_score(params.sink_logits[work.head]);
      return Epilogue<Traits>(params, work, first_row_, totals, gain(params, work));
    }
  }

 private:
  static constexpr bool kFusesCap = Traits::kSoftCap != Feature::kOff &&
                                    Traits::kDropout == Feature::kOff &&
                                    !Traits::Hooks::kChangesScores && !Traits::Hooks::kMasks;

  KILN_DEVICE static float gain(const ForwardParams& params, const Work& work) {
    float gain = WaveDropout<Traits>::gain(params);
    if constexpr (Traits::kDescaled) gain *= work.descale(params, params.v_descale);
    if constexpr (Traits::kQuantized) gain *= params.out_scale;
    return gain;
  }

  int first_row_ = 0;
  bool must_scale_ = false;
  float scale_log2_ = 0.F;
  std::conditional_t<Traits::Hooks::kChangesScores, VariantScores<Traits>, WaveScores<Traits>>
      scores_;
  WaveMask<Traits> mask_;
  Softmax softmax_;
  FusedCap<Arch, Tile, Softmax> cap_;
  WaveDropout<Traits> dropout_;
};

}  // namespace kiln

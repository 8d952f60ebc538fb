// The call's variant, bound to one head of one sequence.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/params.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln {

// It is made anew where it is used, so that only what a hook reads takes a register. Hooks may
// index the user's arrays, and so never see a row or a key past the sequence's end: the last one
// stands in, and the result is dropped or hidden later. There must be at least one key.
template <class Traits>
class BoundVariant {
 public:
  using Variant = typename Traits::Variant;
  using Hooks = typename Traits::Hooks;

  template <class Work>
  KILN_DEVICE BoundVariant(const ForwardParams& call, const Work& work)
      : variant_(*reinterpret_cast<const Variant*>(call.variant.data)),
        params_{.impl_mask = {work.diagonal(call, 0), call.window_left, call.window_right,
                              call.sink_tokens, work.keys.length},
                .sm_scale = call.scale * kUnit,
                .logits_soft_cap = 0.F,
                .logits_soft_cap_rcp = 0.F,
                .alibi_slope = 0.F,
                .seqlen_q = static_cast<std::uint32_t>(work.queries.length),
                .seqlen_k = static_cast<std::uint32_t>(work.keys.length),
                .query_start = static_cast<std::uint32_t>(work.queries.start),
                .key_start = static_cast<std::uint32_t>(work.keys.start)},
        batch_(work.sequence),
        head_(work.head),
        kv_head_(head_ / static_cast<std::uint32_t>(call.heads_per_kv)) {
    if constexpr (Hooks::kSoftCap) {
      params_.logits_soft_cap = call.soft_cap.cap * kUnit;
      params_.logits_soft_cap_rcp =
          Traits::Arch::reciprocal(call.soft_cap.cap) * (Hooks::kBase2 ? call.scale : 1.F);
    }
    if constexpr (Hooks::kAlibi) {
      params_.alibi_slope = call.alibi.slopes[batch_ * call.alibi.batch_stride + head_] * kUnit;
    }
  }

  KILN_DEVICE float query(float q) const { return variant_.QueryTransform(params_, q); }

  KILN_DEVICE float score(float product, int row, int key) const {
    const float logits = Hooks::kScalesQueries ? product * params_.sm_scale : product;
    if constexpr (Hooks::kPositional) {
      return variant_.LogitsTransform(params_, logits, batch_, real_row(row), real_key(key), head_,
                                      kv_head_);
    } else {
      return variant_.LogitsTransform(params_, logits, batch_, head_, kv_head_);
    }
  }

  KILN_DEVICE bool shows(int row, int key) const {
    return variant_.LogitsMask(params_, batch_, real_row(row), real_key(key), head_, kv_head_);
  }

  KILN_DEVICE bool shows_with_sinks(int row, int key) const {
    return variant_.LogitsSinkMask(params_, batch_, real_row(row), real_key(key), head_, kv_head_);
  }

  // Of the key blocks from `low` to `high`.
  KILN_DEVICE Visibility classify(int first_row, int rows, int low, int high) const {
    if constexpr (Hooks::kClassifies) {
      const ScoreBlock block{real_row(first_row), real_row(first_row + rows - 1),
                             static_cast<std::uint32_t>(low * Traits::kBlockN),
                             real_key((high + 1) * Traits::kBlockN - 1)};
      return variant_.ClassifyBlock(params_, batch_, block, head_, kv_head_);
    } else {
      return Visibility::kPartial;
    }
  }

  // The first key block on the way from `block` to `end` that is not empty for a tile's rows, or
  // else `end`. The stride doubles over empty ranges, so n empty blocks take O(log n) questions.
  template <int kDirection>
  KILN_DEVICE int skip_empty(int first_row, int block, int end) const {
    KILN_NO_UNROLL
    for (int stride = 1; block != end;) {
      stride = min_of(stride, (end - block) * kDirection);
      const int low = kDirection > 0 ? block : block - stride + 1;
      if (classify(first_row, Traits::kBlockM, low, low + stride - 1) == Visibility::kEmpty) {
        block += stride * kDirection;
        stride *= 2;
      } else if (stride == 1) {
        break;
      } else {
        stride /= 2;
      }
    }
    return block;
  }

 private:
  static constexpr float kUnit = Hooks::kBase2 ? kLog2E : 1.F;

  KILN_DEVICE std::uint32_t real_row(std::uint32_t row) const {
    return min_of(row, params_.seqlen_q - 1);
  }
  KILN_DEVICE std::uint32_t real_key(std::uint32_t key) const {
    return min_of(key, params_.seqlen_k - 1);
  }

  const Variant& variant_;
  VariantParams params_;
  std::uint32_t batch_;
  std::uint32_t head_;
  std::uint32_t kv_head_;
};

}  // namespace kiln

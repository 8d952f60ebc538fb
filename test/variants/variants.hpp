// The variants that the tests build.
#pragma once

#include <cstdint>

#include "../../example/document_mask/document_mask.hpp"
#include "ck_tile/ops/fmha/block/variants.hpp"
#include "kiln/numeric/float16.hpp"

namespace kiln::test {

using Composed = ck_tile::ComposedAttention<ck_tile::CUSTOM_MASK | ck_tile::SLIDING_WINDOW |
                                                ck_tile::LOGITS_SOFT_CAP | ck_tile::ALIBI,
                                            true>;

// Inherits nothing, as upstream's variants do, so every hook really runs. With its defaults it is
// plain attention.
struct Handmade {
  using Index = std::uint32_t;
  static constexpr Index kStripeKeys = 384;  // Whole blocks of every tile.

  bool absolute_queries = false;
  TensorView<const void> bias{};
  Index heads_per_kv = 1;
  int* saw_wrong_index = nullptr;  // Needed with a bias.
  Index hidden_stripes = 0;        // A bit for each.
  bool mask_hides_all = false;

  template <class Params, class T>
  KILN_DEVICE T QueryTransform(const Params& params, T q) const {
    return (absolute_queries ? __builtin_fabsf(q) : q) * params.sm_scale;
  }

  template <class Params, class T>
  KILN_DEVICE T LogitsTransform(const Params& params, T logits, Index batch, Index row, Index key,
                                Index head, Index kv_head) const {
    if (bias.data == nullptr) return logits;
    if (row >= params.seqlen_q || key >= params.seqlen_k || kv_head != head / heads_per_kv) {
      return static_cast<T>(*saw_wrong_index = 1);
    }
    const std::int64_t at = batch * bias.batch_stride + head * bias.head_stride +
                            (params.query_start + row) * bias.row_stride + key;
    return logits + static_cast<const Bf16*>(bias.data)[at].to_float();
  }

  template <class Params>
  KILN_DEVICE bool LogitsMask(const Params& params, Index /*batch*/, Index row, Index key,
                              Index /*head*/, Index /*kv_head*/) const {
    return shows(key) && !params.impl_mask.IsOutOfBound(row, key);
  }

  template <class Params>
  KILN_DEVICE bool LogitsSinkMask(const Params& params, Index /*batch*/, Index row, Index key,
                                  Index /*head*/, Index /*kv_head*/) const {
    return shows(key) && !params.impl_mask.IsOutOfSinkBound(row, key);
  }

  template <class Params>
  KILN_DEVICE Visibility ClassifyBlock(const Params& /*params*/, Index /*batch*/, ScoreBlock block,
                                       Index /*head*/, Index /*kv_head*/) const {
    if (hidden_stripes == 0) return Visibility::kPartial;
    const Index stripes =
        (2U << block.last_key / kStripeKeys) - (1U << block.first_key / kStripeKeys);
    if ((stripes & ~hidden_stripes) == 0) return Visibility::kEmpty;
    return (stripes & hidden_stripes) == 0 ? Visibility::kFull : Visibility::kPartial;
  }

  KILN_HOST_DEVICE bool shows(Index key) const {
    return !mask_hides_all && (hidden_stripes >> key / kStripeKeys & 1) == 0;
  }
};

}  // namespace kiln::test

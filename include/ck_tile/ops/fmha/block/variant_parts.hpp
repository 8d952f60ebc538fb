// What the bits of ComposedAttention's code add to a variant. Members that are left at their
// defaults change nothing.
#pragma once

#include <cstdint>

#include "ck_tile/core/config.hpp"
#include "kiln/attention_variant.hpp"

namespace ck_tile::detail {

// How far a key lies before a row's diagonal. A mask that states no offset is at the top left.
template <class Params>
CK_TILE_DEVICE std::int32_t keys_back(const Params& params, std::uint32_t row, std::uint32_t key) {
  const auto back = static_cast<std::int32_t>(row - key);
  if constexpr (requires { params.impl_mask.offset; }) {
    return back + params.impl_mask.offset;
  } else {
    return back;
  }
}

template <class Base>
struct WithAlibi : Base {
  static constexpr bool use_alibi = true;

  using Base::LogitsTransform;

  template <class Params>
  CK_TILE_DEVICE float LogitsTransform(const Params& params, float logits, std::uint32_t batch_idx,
                                       std::uint32_t qo_idx, std::uint32_t kv_idx,
                                       std::uint32_t qo_head_idx, std::uint32_t kv_head_idx) const {
    const auto steps = static_cast<float>(keys_back(params, qo_idx, kv_idx));
    return Base::LogitsTransform(params, logits, batch_idx, qo_head_idx, kv_head_idx) -
           params.alibi_slope * __builtin_fabsf(steps);
  }
};

template <class Base>
struct WithCustomMask : Base {
  // [sequence, query head, row, key] in either mode. A zero hides its score.
  kiln::TensorView<const std::uint8_t> custom_mask{};

  template <class Params>
  CK_TILE_DEVICE bool LogitsMask(const Params& params, std::uint32_t batch_idx,
                                 std::uint32_t qo_idx, std::uint32_t kv_idx,
                                 std::uint32_t qo_head_idx, std::uint32_t kv_head_idx) const {
    return is_set(batch_idx, qo_head_idx, qo_idx, kv_idx) &&
           Base::LogitsMask(params, batch_idx, qo_idx, kv_idx, qo_head_idx, kv_head_idx);
  }

  template <class Params>
  CK_TILE_DEVICE bool LogitsSinkMask(const Params& params, std::uint32_t batch_idx,
                                     std::uint32_t qo_idx, std::uint32_t kv_idx,
                                     std::uint32_t qo_head_idx, std::uint32_t kv_head_idx) const {
    return is_set(batch_idx, qo_head_idx, qo_idx, kv_idx) &&
           Base::LogitsSinkMask(params, batch_idx, qo_idx, kv_idx, qo_head_idx, kv_head_idx);
  }

 private:
  CK_TILE_DEVICE bool is_set(std::uint32_t batch, std::uint32_t head, std::uint32_t row,
                             std::uint32_t key) const {
    const auto& [data, batch_stride, head_stride, row_stride] = custom_mask;
    return data == nullptr ||
           data[batch * batch_stride + head * head_stride + row * row_stride + key] != 0;
  }
};

template <class Base>
struct WithSlidingWindow : Base {
  std::int32_t window_left = -1;  // As kiln::Mask::left.

  template <class Params>
  CK_TILE_DEVICE bool LogitsMask(const Params& params, std::uint32_t batch_idx,
                                 std::uint32_t qo_idx, std::uint32_t kv_idx,
                                 std::uint32_t qo_head_idx, std::uint32_t kv_head_idx) const {
    return reaches(params, qo_idx, kv_idx) &&
           Base::LogitsMask(params, batch_idx, qo_idx, kv_idx, qo_head_idx, kv_head_idx);
  }

  template <class Params>
  CK_TILE_DEVICE bool LogitsSinkMask(const Params& params, std::uint32_t batch_idx,
                                     std::uint32_t qo_idx, std::uint32_t kv_idx,
                                     std::uint32_t qo_head_idx, std::uint32_t kv_head_idx) const {
    return (reaches(params, qo_idx, kv_idx) || is_sink(params, kv_idx)) &&
           Base::LogitsSinkMask(params, batch_idx, qo_idx, kv_idx, qo_head_idx, kv_head_idx);
  }

  template <class Params>
  CK_TILE_DEVICE kiln::Visibility ClassifyBlock(const Params& params, std::uint32_t /*batch_idx*/,
                                                kiln::ScoreBlock block,
                                                std::uint32_t /*qo_head_idx*/,
                                                std::uint32_t /*kv_head_idx*/) const {
    using enum kiln::Visibility;
    if (reaches(params, block.last_row, block.first_key)) return base_masks() ? kPartial : kFull;
    const bool shows_some =
        reaches(params, block.first_row, block.last_key) || is_sink(params, block.first_key);
    return shows_some ? kPartial : kEmpty;
  }

 private:
  template <class Params>
  CK_TILE_DEVICE bool reaches(const Params& params, std::uint32_t row, std::uint32_t key) const {
    return window_left < 0 || keys_back(params, row, key) <= window_left;
  }

  template <class Params>
  CK_TILE_DEVICE static bool is_sink(const Params& params, std::uint32_t key) {
    if constexpr (requires { params.impl_mask.sink_tokens; }) {
      return static_cast<std::int32_t>(key) < params.impl_mask.sink_tokens;
    } else {
      return false;
    }
  }

  CK_TILE_DEVICE bool base_masks() const {
    if constexpr (requires { this->custom_mask; }) {
      return this->custom_mask.data != nullptr;
    } else {
      return false;
    }
  }
};

}  // namespace ck_tile::detail

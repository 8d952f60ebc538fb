// Composable Kernel's attention variants, on kiln/attention_variant.hpp. See docs/variants.md.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ck_tile/core/config.hpp"
#include "ck_tile/ops/fmha/block/variant_params.hpp"
#include "ck_tile/ops/fmha/block/variant_parts.hpp"
#include "kiln/arch/scalar.hpp"
#include "kiln/attention_variant.hpp"
#include "kiln/tile/functions.hpp"

namespace ck_tile {

struct StandardAttention : kiln::VariantBase {};

template <bool UseExp2 = false>
struct LogitsSoftCap : std::conditional_t<UseExp2, kiln::UnscaledVariantBase, kiln::VariantBase> {
  static constexpr bool use_exp2 = UseExp2;
  static constexpr bool use_logits_soft_cap = true;
  static constexpr auto soft_cap_kind =
      CK_TILE_ATTENTION_LOGITS_SOFT_CAP_DEFAULT == CK_TILE_ATTENTION_LOGITS_SOFT_CAP_TANH
          ? kiln::SoftCap::Kind::kTanh
          : kiln::SoftCap::Kind::kSoftsign;

  template <class Params, class T = float>
  CK_TILE_DEVICE T LogitsTransform(const Params& params, T logits, std::uint32_t /*batch_idx*/,
                                   std::uint32_t /*qo_head_idx*/,
                                   std::uint32_t /*kv_head_idx*/) const {
    using Scalar = std::conditional_t<CK_TILE_ATTENTION_USE_SOFTSIGN_ASM != 0,
                                      kiln::arch::PinnedScalar, kiln::arch::Scalar>;
    const float x = static_cast<float>(logits) * params.logits_soft_cap_rcp;
    if constexpr (soft_cap_kind == kiln::SoftCap::Kind::kTanh) {
      return static_cast<T>(params.logits_soft_cap * kiln::rough_tanh_of<Scalar>(x));
    } else {
      return static_cast<T>(kiln::softsign_of<Scalar>(x, params.logits_soft_cap));
    }
  }
};

inline constexpr std::uint32_t CUSTOM_MASK = 1;      // Adds the member custom_mask.
inline constexpr std::uint32_t SLIDING_WINDOW = 2;   // Adds the member window_left.
inline constexpr std::uint32_t LOGITS_SOFT_CAP = 4;  // Takes the call's soft_cap.
inline constexpr std::uint32_t ALIBI = 8;            // Takes the call's alibi.

namespace detail {

template <std::uint32_t kCode, bool kUseExp2>
struct Composition {
  static_assert(kCode < 2 * ALIBI,
                "the code's bits are CUSTOM_MASK, SLIDING_WINDOW, LOGITS_SOFT_CAP and ALIBI");

  template <std::uint32_t kBit, class With, class Without>
  using If = std::conditional_t<(kCode & kBit) != 0, With, Without>;

  using Capped = If<LOGITS_SOFT_CAP, LogitsSoftCap<kUseExp2>, StandardAttention>;
  using Scores = If<ALIBI, WithAlibi<Capped>, Capped>;
  using Masked = If<CUSTOM_MASK, WithCustomMask<Scores>, Scores>;
  using Type = If<SLIDING_WINDOW, WithSlidingWindow<Masked>, Masked>;
};

}  // namespace detail

template <std::uint32_t VARIANT_CODE, bool UseExp2 = false>
struct ComposedAttention : detail::Composition<VARIANT_CODE, UseExp2>::Type {
  static constexpr bool use_exp2 = UseExp2;
  static constexpr bool use_logits_soft_cap = (VARIANT_CODE & LOGITS_SOFT_CAP) != 0;
};

}  // namespace ck_tile

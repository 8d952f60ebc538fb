// Composable Kernel's parameter records, for those who call a variant's hooks themselves. Kiln's
// kernels pass a kiln::VariantParams, which has the same members.
#pragma once

#include "ck_tile/core/config.hpp"
#include "kiln/numeric/basics.hpp"

namespace ck_tile {

template <class ImplMask>
struct StandardAttentionParams {
  CK_TILE_HOST_DEVICE StandardAttentionParams(const ImplMask& mask, float scale)
      : impl_mask(mask), sm_scale(scale) {}

  const ImplMask& impl_mask;
  float sm_scale;
};

// With UseExp2, the scale already includes log₂e.
template <class ImplMask, bool UseExp2 = false>
struct LogitsSoftCapParams : StandardAttentionParams<ImplMask> {
  CK_TILE_HOST_DEVICE LogitsSoftCapParams(const ImplMask& mask, float scale, float cap)
      : LogitsSoftCapParams(mask, scale, cap, cap > 0 ? 1.F / cap : 0.F) {}

  CK_TILE_HOST_DEVICE LogitsSoftCapParams(const ImplMask& mask, float scale, float cap,
                                          float cap_rcp)
      : StandardAttentionParams<ImplMask>(mask, scale),
        logits_soft_cap(UseExp2 ? cap * kiln::kLog2E : cap),
        logits_soft_cap_rcp(UseExp2 ? cap_rcp * scale * kiln::kLn2 : cap_rcp) {}

  float logits_soft_cap;
  float logits_soft_cap_rcp;
};

}  // namespace ck_tile

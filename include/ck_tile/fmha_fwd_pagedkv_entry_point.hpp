// The definition of fmha_fwd_pagedkv(). Only the generated fmha_fwd_pagedkv_api.cpp includes this
// file.
#pragma once

#include "ck_tile/fmha_fwd_launch.hpp"
#include "fmha_fwd.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
float fmha_fwd_pagedkv(fmha_fwd_pagedkv_traits& traits, fmha_fwd_pagedkv_args& args,
                       const ck_tile::stream_config& config) {
  return kiln::upstream::forward(traits, args, config);
}
// NOLINTEND(misc-definitions-in-headers)

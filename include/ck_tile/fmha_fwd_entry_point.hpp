// The definition of fmha_fwd(). Only the generated fmha_fwd_api.cpp includes this file.
#pragma once

#include "ck_tile/fmha_fwd_launch.hpp"
#include "fmha_fwd.hpp"

// NOLINTBEGIN(misc-definitions-in-headers,performance-unnecessary-value-param)
float fmha_fwd(fmha_fwd_traits traits, fmha_fwd_args args, const ck_tile::stream_config& config) {
  return kiln::upstream::forward(traits, args, config);
}
// NOLINTEND(misc-definitions-in-headers,performance-unnecessary-value-param)

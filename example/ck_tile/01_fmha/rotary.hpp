// How rotary embedding pairs a head's channels.
#pragma once

enum class rope_enum {
  none = 0,
  interleaved = 1,   // 2m with 2m + 1
  half_rotated = 2,  // m with m + rotary_dim / 2
};

// How finely the products of GEMM's warp-specialised pipeline follow a tile's number of tokens.
#pragma once

#include "kiln/gemm_instances.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln {

// A product's width is a multiple of this. Each width is compiled by itself, so the longer loops
// of 8-bit and MX weights have fewer. Routed calls need fewer too, as their many tiles even each
// other out.
constexpr int width_step(const GemmConfig& config) {
  if (config.mx) return 16;
  return (bytes_of(config.a_dtype) == 1 ? 16 : 8) * (config.routed == Feature::kOn ? 2 : 1);
}

}  // namespace kiln

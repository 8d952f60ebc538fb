// Launches an instance of GEMM on AMD's scaled matrix instructions.
#pragma once

#include "kiln/host/launch_gemm_portable.hpp"
#include "kiln/kernel/gemm/scaled.hpp"

namespace kiln {

template <class Instance>
Status launch_gemm_scaled(const GemmParams& call, const Device& device, Stream stream) {
  return launch_gemm_portable<Instance, ScaledGemm<Instance>>(call, device, stream);
}

}  // namespace kiln

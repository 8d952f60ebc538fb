// Launches an instance of the slim GEMM.
#pragma once

#include "kiln/host/gemm_slim_plan.hpp"
#include "kiln/host/launch.hpp"
#include "kiln/kernel/gemm/slim.hpp"

namespace kiln {

template <class Instance>
Status launch_gemm_slim(const GemmParams& call, const Device& device, Stream stream) {
  const SlimGemmShares shares = host::slim_shares(Instance::kConfig, call.weight.n, device);
  const int blocks = tiles_over(call.weight.n, kStripeRows * shares.block_stripes);
  // Blocks that start early would otherwise crowd onto the first units to come free.
  return runtime::launch<SlimGemm<Instance>>({call, shares}, blocks, device, stream,
                                             {.most_per_cu = 1});
}

}  // namespace kiln

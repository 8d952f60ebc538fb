// Launches an instance of GEMM's portable pipeline, and the sum of its parts if they meet in the
// workspace.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/launch.hpp"
#include "kiln/kernel/gemm/portable.hpp"
#include "kiln/kernel/gemm/sum_parts.hpp"

namespace kiln {

// The call that leaves bare sums in the workspace. Scales for blocks of K cannot wait.
inline GemmParams into_partials(GemmParams call) {
  call.c = {DataType::kFp32, call.partials, call.weight.n};
  call.bias = {};
  if (call.a_scales.scaling == Scaling::kPerRow) call.a_scales = {};
  if (call.weight.format.scaling == Scaling::kPerRow) call.weight.format.scaling = Scaling::kNone;
  return call;
}

// Any other kernel that takes a TileWalk is launched in the same way.
template <class Instance, class Kernel = PortableGemm<Instance>>
Status launch_gemm_portable(const GemmParams& call, const Device& device, Stream stream) {
  using Sum = SumParts<typename Kernel::Arch>;
  constexpr GemmConfig kConfig = Instance::kConfig;
  const bool has_parts = call.partials != nullptr;
  const GemmOrder order{.chiplets = chiplets_of(device.target), .parts = call.split_k};
  const std::int64_t tiles = most_gemm_tiles(call, kConfig.block_m, kConfig.block_n, order);
  if (tiles == 0) return {};
  if (tiles > INT32_MAX) return {StatusCode::kUnsupported, "the call has 2^31 tiles or more"};

  const int most_blocks =
      call.persistent ? device.compute_units * kConfig.blocks_per_cu : Kernel::Arch::kMaxBlocks;
  const auto blocks = static_cast<int>(std::min<std::int64_t>(tiles, most_blocks));
  KILN_RETURN_IF_ERROR(runtime::launch<Kernel>(
      {has_parts ? into_partials(call) : call, order, static_cast<unsigned>(blocks)}, blocks,
      device, stream));
  if (!has_parts) return {};
  return runtime::launch_blocks<Sum>(
      call, most_row_tiles(call, 1) * tiles_over(call.weight.n, Sum::kBlockColumns), device,
      stream);
}

}  // namespace kiln

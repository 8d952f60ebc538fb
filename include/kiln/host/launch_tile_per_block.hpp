// Launches a forward kernel that takes a block for each tile.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/launch.hpp"
#include "kiln/host/tile_plan.hpp"

namespace kiln {

template <class Kernel>
Status launch_tile_per_block(const ForwardParams& call, const ForwardConfig& config,
                             const Device& device, Stream stream) {
  constexpr std::int64_t kMaxBlocks = Kernel::Arch::kMaxBlocks;
  const ChipletOrder order = host::chiplet_order(call, config, device);
  const std::int64_t tiles = host::tile_count(call, config);
  for (std::int64_t first = 0; first < tiles; first += kMaxBlocks) {
    KILN_RETURN_IF_ERROR(runtime::launch<Kernel>(
        {call, order, static_cast<unsigned>(first)},
        static_cast<int>(std::min(tiles - first, kMaxBlocks)), device, stream));
  }
  return {};
}

}  // namespace kiln

// Launches an instance of the portable forward pipeline: a block for each tile.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/launch.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/forward_portable.hpp"

namespace kiln {

template <class Instance>
Status launch_forward_portable(const ForwardParams& call, const Device& device, Stream stream) {
  constexpr std::int64_t kMaxBlocks = Instance::Arch::kMaxBlocks;
  const TileOrder order = host::tile_order(call, Instance::kConfig, device);
  const std::int64_t tiles = host::tile_count(call, Instance::kConfig);
  for (std::int64_t first = 0; first < tiles; first += kMaxBlocks) {
    KILN_RETURN_IF_ERROR(runtime::launch<PortableForward<Instance>>(
        {call, order, static_cast<unsigned>(first)},
        static_cast<int>(std::min(tiles - first, kMaxBlocks)), device, stream));
  }
  return {};
}

}  // namespace kiln

// Launches a forward kernel that takes a block for each tile.
#pragma once

#include "kiln/host/launch.hpp"
#include "kiln/host/tile_plan.hpp"

namespace kiln {

template <class Kernel>
Status launch_tile_per_block(const ForwardParams& call, const ForwardConfig& config,
                             const Device& device, Stream stream) {
  return runtime::launch_blocks<Kernel>({call, host::chiplet_order(call, config, device), 0},
                                        host::tile_count(call, config), device, stream);
}

}  // namespace kiln

// Launches an instance of gfx950's own forward pipeline.
#pragma once

#include "kiln/host/launch_tile_per_block.hpp"
#include "kiln/kernel/attention/forward_ping_pong.hpp"

namespace kiln {

template <class Instance>
Status launch_forward_ping_pong(const ForwardParams& call, const Device& device, Stream stream) {
  return launch_tile_per_block<PingPongForward<Instance>>(call, Instance::kConfig, device, stream);
}

}  // namespace kiln

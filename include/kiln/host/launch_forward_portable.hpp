// Launches an instance of the portable forward pipeline.
#pragma once

#include "kiln/host/launch_tile_per_block.hpp"
#include "kiln/kernel/attention/forward_portable.hpp"

namespace kiln {

template <class Instance>
Status launch_forward_portable(const ForwardParams& call, const Device& device, Stream stream) {
  return launch_tile_per_block<PortableForward<Instance>>(call, Instance::kConfig, device, stream);
}

}  // namespace kiln

// Launches a family's merge kernel.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/launch.hpp"
#include "kiln/kernel/attention/merge.hpp"

namespace kiln {

template <class Instance>
Status launch_merge_kernel(const MergeParams& call, const Device& device, Stream stream) {
  using Kernel = Merge<Instance>;
  constexpr std::int64_t kMaxBlocks = Kernel::Arch::kMaxBlocks;
  constexpr int kMaxPartLanes = 16;  // Two lanes of a wave of 32 then still read a whole sector.
  const std::int64_t quads = std::int64_t{call.batch} * call.most_queries() * call.num_heads *
                             ceil_div(call.head_dim, kQuadElements);

  // More lanes share a quad while each has parts to load, and they fit beside the kernel before.
  const int room = 2 * device.compute_units * Kernel::kThreads;
  int part_lanes = 1;
  while (part_lanes < kMaxPartLanes && part_lanes * Kernel::kPartsInFlight < call.num_parts &&
         2 * quads * part_lanes <= room) {
    part_lanes *= 2;
  }
  if (call.batch_invariant) part_lanes = 2;

  const auto blocks = ceil_div<std::int64_t>(quads * part_lanes, Kernel::kThreads);
  for (std::int64_t first = 0; first < blocks; first += kMaxBlocks) {
    KILN_RETURN_IF_ERROR(runtime::launch<Kernel>(
        {call, part_lanes, first}, static_cast<int>(std::min(blocks - first, kMaxBlocks)), device,
        stream));
  }
  return {};
}

}  // namespace kiln

// Launches an instance of the decode kernel, and then the merge if it chose to cut keys into parts.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/decode_plan.hpp"
#include "kiln/host/launch.hpp"
#include "kiln/host/merge_dispatch.hpp"
#include "kiln/kernel/attention/decode.hpp"

namespace kiln {

template <class Instance>
Status launch_forward_decode(const ForwardParams& call, const Device& device, Stream stream) {
  using Kernel = Decode<Instance>;
  DecodeParams params =
      host::decode_params(call, Instance::kConfig, Kernel::Traits::kWaveRows, device);
  const int blocks = params.shares * params.row_blocks.value() * params.kv_heads.value();
  const auto launch = [&](int count) {
    if constexpr (Kernel::kMayRunAlone) {
      const bool alone =
          count <= device.compute_units && host::runs_alone(call, Instance::kConfig, device);
      return runtime::launch<Kernel>(params, count, device, stream, {.alone = alone});
    } else {
      return runtime::launch<Kernel>(params, count, device, stream);
    }
  };
  if (params.cuts == Cuts::kBalanced) {
    KILN_RETURN_IF_ERROR(launch(blocks));
  } else {
    const int at_once = std::clamp(Kernel::Arch::kMaxBlocks / blocks, 1, call.batch);
    for (int left = call.batch; left > 0; left -= at_once) {
      params.first_sequence = call.batch - left;
      KILN_RETURN_IF_ERROR(launch(std::min(left, at_once) * blocks));
    }
  }
  if (is_split(call) || !is_split(params.call)) return {};
  MergeParams merge = host::merge_params(params.call);
  merge.num_parts = params.shares;
  merge.ranges = params.ranges;
  return host::launch_merge(merge, device, stream);
}

}  // namespace kiln

// Launches an instance of the decode kernel, and then the merge if it chose to cut keys into parts.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/decode_plan.hpp"
#include "kiln/host/launch.hpp"
#include "kiln/host/merge_dispatch.hpp"
#include "kiln/host/slim_plan.hpp"
#include "kiln/kernel/attention/decode.hpp"
#include "kiln/kernel/attention/slim_decode.hpp"

namespace kiln {

template <class Kernel>
Status launch_decode_plan(const ForwardParams& call, host::DecodePlan plan, const Device& device,
                          Stream stream) {
  DecodeParams& params = plan.params;
  const int blocks = host::blocks_of_shares(params);
  const auto launch = [&](int count) {
    if constexpr (Kernel::kMayRunAlone) {
      return runtime::launch<Kernel>(
          params, count, device, stream,
          {.cluster = 1 << params.peer_bits, .most_per_cu = plan.most_per_cu});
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
  merge.num_parts = params.shares.value();
  merge.ranges = params.ranges;
  return host::launch_merge(merge, device, stream);
}

template <class Instance>
Status launch_forward_decode(const ForwardParams& call, const Device& device, Stream stream) {
  if constexpr (host::has_slim_kernel(Instance::kConfig)) {
    if (host::is_slim(call)) {
      return launch_decode_plan<SlimDecode<Instance>>(call, host::plan_slim_decode(call, device),
                                                      device, stream);
    }
  }
  constexpr int kWaveRows = DecodeTraits<Instance>::kWaveRows;
  return launch_decode_plan<Decode<Instance>>(
      call, host::plan_decode(call, Instance::kConfig, kWaveRows, device), device, stream);
}

}  // namespace kiln

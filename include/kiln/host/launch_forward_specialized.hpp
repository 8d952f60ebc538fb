// Launches an instance of the warp-specialised forward pipeline: a block for each SM.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/launch.hpp"
#include "kiln/host/sequence_map.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/forward_specialized.hpp"

namespace kiln {

template <class Instance>
Status launch_forward_specialized(const ForwardParams& call, const Device& device, Stream stream) {
  using Kernel = SpecializedForward<Instance>;
  using Stages = typename Kernel::Stages;
  SpecializedParams params{};
  params.call = call;
  params.order = host::tile_order(call, Instance::kConfig, device);

  const int kv_heads = call.num_heads_q / call.heads_per_kv;
  KILN_RETURN_IF_ERROR(host::make_sequence_map(params.q, "q", call.q, call.queries,
                                               {call.batch, call.num_heads_q, call.head_dim_qk},
                                               Stages::QRing::kBoxRows));
  KILN_RETURN_IF_ERROR(host::make_sequence_map(params.k, "k", call.k, call.keys,
                                               {call.batch, kv_heads, call.head_dim_qk},
                                               Stages::KRing::kBoxRows));
  KILN_RETURN_IF_ERROR(host::make_sequence_map(params.v, "v", call.v, call.keys,
                                               {call.batch, kv_heads, call.head_dim_v},
                                               Stages::VRing::kBoxRows));

  const std::int64_t tiles = host::tile_count(call, Instance::kConfig);
  const int workers =
      static_cast<int>(std::min<std::int64_t>(tiles, device.compute_units / Kernel::kCluster));
  // The blocks of a cluster must agree on their tiles, which only the fixed deal ensures.
  if (Kernel::kCluster > 1 || tiles == workers) params.call.tile_counter = nullptr;
  if (std::uint32_t* counter = params.call.tile_counter; counter != nullptr) {
    KILN_RETURN_IF_ERROR(runtime::fill_async(counter, 0, sizeof(*counter), stream));
  }
  return runtime::launch<Kernel>(params, workers * Kernel::kCluster, device, stream);
}

}  // namespace kiln

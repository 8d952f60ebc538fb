// Launches an instance of the warp-specialised backward pipeline: a block for each SM.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/backward_schedule.hpp"
#include "kiln/host/launch.hpp"
#include "kiln/host/tensor_map.hpp"
#include "kiln/kernel/attention/backward_specialized.hpp"

namespace kiln {

template <class Instance>
Status launch_backward_specialized(const BackwardParams& call, const Device& device,
                                   Stream stream) {
  using Kernel = SpecializedBackward<Instance>;
  constexpr BackwardConfig kConfig = Instance::kConfig;
  const ForwardParams& forward = call.forward;
  if (forward.batch == 0 || forward.keys.max_length == 0) return {};
  SpecializedBackwardParams params{};
  params.call = call;
  params.call.deterministic |= host::is_faster_in_order(call, kConfig, device);
  params.staggered = host::staggers(params.call, kConfig.block_n, device);
  params.schedule = host::backward_schedule(params.call, kConfig.block_n, device);

  const auto map = [](arch::TensorMap& into, const char* name, const auto& tensor, int columns,
                      int rows) {
    if (tensor.data == nullptr) return Status{};  // It has no rows.
    const TensorView<const void> rows_only{tensor.data, 0, 0, tensor.row_stride};
    return host::make_tensor_map(into, name, rows_only, columns, bytes_of(Instance::kConfig.dtype),
                                 rows);
  };
  KILN_RETURN_IF_ERROR(map(params.q, "q", forward.q, forward.head_dim_qk, kConfig.block_m));
  KILN_RETURN_IF_ERROR(map(params.k, "k", forward.k, forward.head_dim_qk, kConfig.block_n));
  KILN_RETURN_IF_ERROR(map(params.v, "v", forward.v, forward.head_dim_v, kConfig.block_n));
  KILN_RETURN_IF_ERROR(map(params.d_o, "d_o", call.d_o, forward.head_dim_v, kConfig.block_m));
  constexpr int kBoxRows = Kernel::Stages::Output::kBoxRows;
  KILN_RETURN_IF_ERROR(map(params.dk, "dk", call.dk, forward.head_dim_qk, kBoxRows));
  KILN_RETURN_IF_ERROR(map(params.dv, "dv", call.dv, forward.head_dim_v, kBoxRows));

  const TileOrder& order = params.schedule.order;
  const unsigned most = is_ragged(forward.keys) ? UINT32_MAX : order.heads * order.row_blocks;
  const auto blocks = static_cast<int>(std::min<unsigned>(most, device.compute_units));
  if constexpr (host::cuts_queries(kConfig)) {
    using InParts = SpecializedBackward<Instance, /*kInParts=*/true>;
    if (call.query_parts.count > 1) return runtime::launch<InParts>(params, blocks, device, stream);
  }
  return runtime::launch<Kernel>(params, blocks, device, stream);
}

}  // namespace kiln

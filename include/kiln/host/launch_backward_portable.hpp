// Launches an instance of the portable backward pipeline: its pass over keys, and its pass over
// queries if it has one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/launch.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/backward_chunked_heads.hpp"
#include "kiln/kernel/attention/backward_portable.hpp"
#include "kiln/kernel/attention/backward_whole_heads.hpp"

namespace kiln {

// `grid` counts tiles, and each becomes a block for each slice of the gradients' columns.
template <class Kernel>
Status launch_pass(const BackwardParams& call, host::HeadGrid grid, int columns,
                   const Device& device, Stream stream) {
  using Traits = typename Kernel::Traits;
  const int tiles = grid.row_blocks;
  const int slices = Traits::kSliced ? ceil_div(columns, Traits::kQkColumns) : 1;
  grid.row_blocks *= slices;
  return runtime::launch_blocks<Kernel>(
      {call, host::chiplet_order(call.forward, grid, device), 0, tiles, slices},
      std::int64_t{grid.sequences} * grid.heads * grid.row_blocks, device, stream);
}

template <class Kernel>
Status launch_query_pass(const BackwardParams& call, const Device& device, Stream stream) {
  constexpr int kRows = Kernel::Traits::kRows;
  const ForwardParams& forward = call.forward;
  const host::HeadGrid grid{.sequences = forward.batch,
                            .heads = forward.num_heads_q,
                            .row_blocks = ceil_div(forward.queries.max_length, kRows),
                            .heads_per_source = forward.heads_per_kv,
                            .source_rows = host::rows_in_use(forward, forward.likely_keys, kRows)};
  return launch_pass<Kernel>(call, grid, forward.head_dim_qk, device, stream);
}

template <class Kernel>
Status launch_key_pass(const BackwardParams& call, const Device& device, Stream stream) {
  constexpr int kRows = Kernel::Traits::kRows;
  const ForwardParams& forward = call.forward;
  const bool runs_on = call.total_keys > 0 && forward.batch > 0;
  const int group = call.heads_per_gradient;
  const host::HeadGrid grid{
      .sequences = runs_on ? 1 : forward.batch,
      .heads = forward.num_heads_q / group,
      .row_blocks =
          runs_on ? forward.batch + call.total_keys / kRows : ceil_div(forward.likely_keys, kRows),
      .heads_per_source = 1,
      .source_rows = host::rows_in_use(forward, forward.queries.max_length, kRows) * group};
  return launch_pass<Kernel>(call, grid, std::max(forward.head_dim_qk, forward.head_dim_v), device,
                             stream);
}

template <class Instance, template <class> class Products = WholeHeadProducts>
Status launch_backward_portable(const BackwardParams& call, const Device& device, Stream stream) {
  using Keys = PortableBackward<Instance, Side::kKeys, Products>;
  if constexpr (!Keys::Traits::kAddsDq) {
    KILN_RETURN_IF_ERROR((launch_query_pass<PortableBackward<Instance, Side::kQueries, Products>>(
        call, device, stream)));
  }
  return launch_key_pass<Keys>(call, device, stream);
}

template <class Instance>
Status launch_backward_chunked(const BackwardParams& call, const Device& device, Stream stream) {
  return launch_backward_portable<Instance, ChunkedHeadProducts>(call, device, stream);
}

}  // namespace kiln

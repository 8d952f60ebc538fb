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

template <class Kernel>
Status launch_pass(const BackwardParams& call, const Device& device, Stream stream) {
  using Traits = typename Kernel::Traits;
  const ForwardParams& forward = call.forward;
  const int queries = forward.queries.max_length;
  const int keys = std::min(std::max(forward.likely_keys, 1), forward.keys.max_length);
  const int tiles = ceil_div(Traits::kOfKeys ? keys : queries, Traits::kRows);
  const int columns = std::max(forward.head_dim_qk, Traits::kOfKeys ? forward.head_dim_v : 0);
  const int slices = Traits::kSliced ? ceil_div(columns, Traits::kQkColumns) : 1;
  const int group = call.heads_per_gradient;
  const host::HeadGrid grid =
      Traits::kOfKeys ? host::HeadGrid{forward.num_heads_q / group, tiles * slices, 1,
                                       host::rows_in_use(forward, queries, Traits::kRows) * group}
                      : host::HeadGrid{forward.num_heads_q, tiles * slices, forward.heads_per_kv,
                                       host::rows_in_use(forward, keys, Traits::kRows)};
  return runtime::launch_blocks<Kernel>(
      {call, host::chiplet_order(forward, grid, device), 0, tiles, slices},
      std::int64_t{forward.batch} * grid.heads * grid.row_blocks, device, stream);
}

template <class Instance, template <class> class Products = WholeHeadProducts>
Status launch_backward_portable(const BackwardParams& call, const Device& device, Stream stream) {
  using Keys = PortableBackward<Instance, Side::kKeys, Products>;
  if constexpr (!Keys::Traits::kAddsDq) {
    KILN_RETURN_IF_ERROR(
        (launch_pass<PortableBackward<Instance, Side::kQueries, Products>>(call, device, stream)));
  }
  return launch_pass<Keys>(call, device, stream);
}

template <class Instance>
Status launch_backward_chunked(const BackwardParams& call, const Device& device, Stream stream) {
  return launch_backward_portable<Instance, ChunkedHeadProducts>(call, device, stream);
}

}  // namespace kiln

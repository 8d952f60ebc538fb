// Launches an instance of the chunked forward pipeline, once for each slice of O's columns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kiln/host/launch_tile_per_block.hpp"
#include "kiln/kernel/attention/forward_chunked.hpp"

namespace kiln {

template <class Instance>
Status launch_forward_chunked(const ForwardParams& call, const Device& device, Stream stream) {
  using Kernel = ChunkedForward<Instance>;
  constexpr int kColumns = Kernel::Traits::kHeadDimV;
  ForwardParams slice = call;
  for (int first = 0; first < call.head_dim_v; first += kColumns) {
    slice.head_dim_v = std::min(call.head_dim_v - first, kColumns);
    slice.o.data =
        static_cast<std::byte*>(call.o.data) + std::int64_t{first} * bytes_of(call.out_dtype);
    if (is_split(call)) slice.partials.o.data = call.partials.o.data + first;
    if (call.v.data != nullptr) {
      slice.v.data =
          static_cast<const typename Kernel::Element*>(call.v.data) + first * call.v_column_stride;
    }
    KILN_RETURN_IF_ERROR(launch_tile_per_block<Kernel>(slice, Instance::kConfig, device, stream));
    // Later slices would write the same again.
    slice.lse.data = slice.partials.lse.data = nullptr;
    slice.dropout.random_bytes.data = nullptr;
  }
  return {};
}

}  // namespace kiln

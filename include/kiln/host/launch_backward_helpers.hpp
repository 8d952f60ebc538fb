// Launches the kernels that go before and after backward's main one.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kiln/host/launch.hpp"
#include "kiln/kernel/attention/backward_convert.hpp"
#include "kiln/kernel/attention/backward_dot.hpp"
#include "kiln/kernel/attention/backward_extras.hpp"
#include "kiln/kernel/attention/backward_sum_heads.hpp"

namespace kiln {

template <class Kernel>
Status launch_query_rows(const BackwardParams& call, const Device& device, Stream stream) {
  constexpr int kRows = QueryRowsPerBlock::kRows;
  const ForwardParams& forward = call.forward;
  const int longest = ceil_div(forward.queries.max_length, kRows);
  const std::int64_t padded = std::int64_t{forward.batch} * longest;
  const std::int64_t packed = std::int64_t{forward.batch} + call.total_queries / kRows;
  // A block's search for its sequence pays once most blocks would otherwise have no rows.
  const bool runs_on = call.total_queries > 0 && 4 * packed < padded;
  const std::int64_t blocks = (runs_on ? packed : padded) * forward.num_heads_q;
  if (blocks == 0) return {};
  const auto per_head = static_cast<unsigned>(runs_on ? packed : longest);
  return runtime::launch_blocks<Kernel>(
      {call, 0, per_head, ceil_div(call.zeroed_vectors, blocks), runs_on}, blocks, device, stream);
}

template <class Instance>
Status launch_backward_dot(const BackwardParams& call, const Device& device, Stream stream) {
  return launch_query_rows<BackwardDot<Instance>>(call, device, stream);
}

template <class Instance>
Status launch_backward_convert(const BackwardParams& call, const Device& device, Stream stream) {
  return launch_query_rows<BackwardConvert<Instance>>(call, device, stream);
}

template <class Instance>
Status launch_backward_sum_heads(const BackwardParams& call, const Device& device, Stream stream) {
  using Kernel = SumHeads<Instance>;
  const ForwardParams& forward = call.forward;
  const unsigned per_head = ceil_div(std::max(forward.likely_keys, 1), Kernel::kRows);
  const std::int64_t blocks =
      std::int64_t{forward.batch} * (forward.num_heads_q / call.heads_per_gradient) * per_head;
  return runtime::launch_blocks<Kernel>({call, 0, per_head}, blocks, device, stream);
}

template <class Instance>
Status launch_backward_extras(const BackwardParams& call, const Device& device, Stream stream) {
  const ForwardParams& forward = call.forward;
  if (call.zero_padding) {
    const std::int64_t blocks = (std::int64_t{forward.batch} + 1) * forward.num_heads_q;
    KILN_RETURN_IF_ERROR(
        runtime::launch_blocks<PaddingZeros<Instance>>({call, 0}, blocks, device, stream));
  }
  if (call.d_sink_logits != nullptr) {
    using Kernel = SinkGradients<Instance>;
    const unsigned rows = std::min(forward.queries.max_length, Kernel::kThreads);
    KILN_RETURN_IF_ERROR(runtime::launch_blocks<Kernel>(
        {call, 0, static_cast<int>(std::bit_ceil(rows))}, forward.num_heads_q, device, stream));
  }
  if (forward.dropout.random_bytes.data == nullptr) return {};
  return launch_query_rows<RandomBytes<Instance>>(call, device, stream);
}

}  // namespace kiln

// Launches a family's kernels that go before and after a product.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kiln/host/checks.hpp"
#include "kiln/host/launch.hpp"
#include "kiln/kernel/gemm/combine.hpp"
#include "kiln/kernel/gemm/pack.hpp"
#include "kiln/kernel/gemm/quantize.hpp"
#include "kiln/kernel/gemm/quantize_mx.hpp"
#include "kiln/kernel/gemm/sort.hpp"
#include "kiln/kernel/gemm/spread.hpp"

namespace kiln {

template <class Kernel>
Status launch_threads(const typename Kernel::Params& params, std::int64_t threads,
                      const Device& device, Stream stream) {
  return runtime::launch_blocks<Kernel>(params, ceil_div<std::int64_t>(threads, Kernel::kThreads),
                                        device, stream);
}

template <class Instance, class Data>
Status launch_move(const Packing<Data>& packing, const Device& device, Stream stream) {
  if (packing.packed.format.scaling == Scaling::kMx) {
    using Move = MovePieces<Instance, MxPacking, Data>;
    const auto blocks = MxPacking<Data>::of(packing.plain, packing.packed);
    return launch_threads<Move>({blocks}, Move::threads(blocks), device, stream);
  }
  using Move = MovePieces<Instance, Packing, Data>;
  return launch_threads<Move>({packing}, Move::threads(packing), device, stream);
}

template <class Instance>
Status launch_pack(const Packing<const void>& packing, const Device& device, Stream stream) {
  using Find = FindScales<Instance>;
  if (packing.uses_scales()) {
    KILN_RETURN_IF_ERROR(launch_threads<Find>({packing}, Find::threads(packing), device, stream));
  }
  return launch_move<Instance>(packing, device, stream);
}

template <class Instance>
Status launch_unpack(const Packing<void>& packing, const Device& device, Stream stream) {
  return launch_move<Instance>(packing, device, stream);
}

template <class Kernel>
Status launch_teams(const QuantizeArgs& call, const Device& device, Stream stream) {
  const bool whole_rows = call.scales.scaling == Scaling::kPerRow;
  const int columns = whole_rows ? call.k : kScaleBlock;
  const int row_segments = whole_rows ? 1 : ceil_div(call.k, kScaleBlock);
  const unsigned team = std::bit_ceil<unsigned>(
      std::min(ceil_div(columns, Kernel::kPieces * kVectorElements), Kernel::kThreads));
  return launch_threads<Kernel>({call, columns, row_segments, std::countr_zero(team)},
                                std::int64_t{call.m} * row_segments * team, device, stream);
}

template <class Instance>
Status launch_quantize(const QuantizeArgs& call, const Device& device, Stream stream) {
  if (call.scales.scaling == Scaling::kMx) {
    using Kernel = QuantizeMx<Instance>;
    return launch_threads<Kernel>({call}, Kernel::threads(call), device, stream);
  }
  const auto has_whole_pieces = [&](const auto& matrix) {
    const int alignment = std::min<int>(kVectorElements * bytes_of(matrix.dtype), sizeof(Vector));
    return host::is_aligned(matrix.data, alignment) && matrix.row_stride % kVectorElements == 0 &&
           call.k % kVectorElements == 0;
  };
  return has_whole_pieces(call.source) && has_whole_pieces(call.values)
             ? launch_teams<Quantize<Instance, true>>(call, device, stream)
             : launch_teams<Quantize<Instance, false>>(call, device, stream);
}

template <class Instance>
Status launch_sort(const SortParams& params, const Device& device, Stream stream) {
  if (params.chunks > 1) {
    KILN_RETURN_IF_ERROR(
        runtime::launch<CountRoutes<Instance>>(params, params.chunks, device, stream));
  }
  return runtime::launch<PlaceRoutes<Instance>>(params, params.chunks, device, stream);
}

template <class Instance>
Status launch_spread(const SpreadParams& params, const Device& device, Stream stream) {
  const std::int64_t vectors = std::int64_t{params.tokens} * params.row_vectors;
  return launch_threads<Spread<Instance>>(params, vectors, device, stream);
}

template <class Instance>
Status launch_mark(const MarkParams& params, const Device& device, Stream stream) {
  return launch_threads<MarkRoutes<Instance>>(params, params.sorted.capacity, device, stream);
}

template <class Instance>
Status launch_combine(const CombineParams& params, const Device& device, Stream stream) {
  const std::int64_t pieces =
      std::int64_t{params.tokens} * ceil_div(params.columns, kVectorElements);
  return launch_threads<Combine<Instance>>(params, pieces, device, stream);
}

}  // namespace kiln

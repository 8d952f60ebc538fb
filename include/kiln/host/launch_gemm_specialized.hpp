// Launches an instance of GEMM's warp-specialised pipeline.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/host/gemm_specialized_plan.hpp"
#include "kiln/host/launch.hpp"
#include "kiln/host/tensor_map.hpp"
#include "kiln/kernel/gemm/specialized.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {
namespace host {

// [group][piece][stripe][the piece's bytes], so that a box is one step of one slab. A stripe has
// kRows channels, and kPieces of it are a step.
template <class Stages, int kRows, int kPieces>
arch::TensorMapSpec striped_map_spec(const void* data, const PackedWeight& weight,
                                     std::uint64_t pieces, std::uint32_t piece_bytes) {
  const std::uint64_t stripes = tiles_over(weight.n, kRows);
  return {.address = reinterpret_cast<std::uintptr_t>(data),
          .extents = {piece_bytes / 2, stripes, pieces, static_cast<std::uint64_t>(weight.groups)},
          .stride_bytes = {pieces * piece_bytes, piece_bytes, stripes * pieces * piece_bytes},
          .box = {piece_bytes / 2, Stages::kSlabChannels / kRows, kPieces, 1},
          .swizzled = false};
}

template <class Stages>
arch::TensorMapSpec weight_map_spec(const PackedWeight& weight) {
  const PackedLayout layout = PackedLayout::of(weight);
  return striped_map_spec<Stages, Stages::kStripeRows, Stages::kStepVectors>(
      weight.data, weight, layout.columns / layout.vector_elements,
      Stages::kStripeRows * Stages::kVectorBytes);
}

template <class Stages>
arch::TensorMapSpec scale_map_spec(const PackedWeight& weight) {
  constexpr int kRows = MxScaleOffsets::kTileRows;
  return striped_map_spec<Stages, kRows, Stages::kStepQuads>(
      weight.mx_scales, weight, tiles_over(weight.k, Stages::kQuadColumns),
      kRows * sizeof(std::uint32_t));
}

inline arch::TensorMapSpec token_map_spec(const GemmParams& call, int box_rows) {
  const std::uint64_t bytes = bytes_of(call.a.dtype);
  const std::uint64_t pitch = call.a.row_stride * bytes;
  return {.address = reinterpret_cast<std::uintptr_t>(call.a.data),
          .extents = {call.weight.k * bytes / 2, static_cast<std::uint64_t>(most_rows(call)), 1, 1},
          .stride_bytes = {pitch, pitch, pitch},
          .box = {64, static_cast<std::uint32_t>(box_rows), 1, 1}};
}

}  // namespace host

template <class Instance>
Status launch_gemm_specialized(const GemmParams& call, const Device& device, Stream stream) {
  using Kernel = SpecializedGemm<Instance>;
  using Stages = typename Kernel::Stages;
  constexpr GemmConfig kConfig = Instance::kConfig;
  SpecializedGemmParams params{};
  params.call = call;
  params.cluster = {call.sharing == Sharing::kNothing ? 1 : 2, Divisor(call.split_k)};
  params.order = host::order_of(call);
  std::int64_t clusters = most_gemm_tiles(call, Stages::kTokens, Stages::kChannels, params.order);
  if (clusters == 0) return {};
  if (call.is_dense()) {
    params.dense = {call, Stages::kTokens, Stages::kChannels, Stages::kWidthStep, params.order};
  }
  params.box_rows = Divisor(host::box_rows_of(kConfig, call));
  params.end_box = host::end_box_of(kConfig, call);
  params.streams_weights = host::streams_weights(kConfig, call);

  KILN_RETURN_IF_ERROR(
      host::make_tensor_map(params.w, "weight", host::weight_map_spec<Stages>(call.weight)));
  if constexpr (Stages::kMx) {
    KILN_RETURN_IF_ERROR(host::make_tensor_map(params.w_scales, "weight.mx_scales",
                                               host::scale_map_spec<Stages>(call.weight)));
  }
  if (!Stages::gathers_rows(call)) {
    KILN_RETURN_IF_ERROR(
        host::make_tensor_map(params.a, "a", host::token_map_spec(call, params.box_rows.value())));
  }
  if (params.end_box.rows > 0) {
    KILN_RETURN_IF_ERROR(
        host::make_tensor_map(params.a_end, "a", host::token_map_spec(call, params.end_box.rows)));
  }
  if constexpr (!Stages::kRouted) {
    KILN_RETURN_IF_ERROR(
        host::make_tensor_map(params.c, "c",
                              MappedMatrix::map_spec(call.c.data, call.weight.n,
                                                     call.c.row_stride * 2, Stages::kChunkTokens)));
  }

  const int cluster = params.cluster.blocks();
  if (call.persistent) {
    const int resident = std::max(device.compute_units * kConfig.blocks_per_cu / cluster, 1);
    clusters = std::min<std::int64_t>(clusters, resident);
  }
  return runtime::launch<Kernel>(params, static_cast<int>(clusters * cluster), device, stream,
                                 {.cluster = cluster});
}

}  // namespace kiln

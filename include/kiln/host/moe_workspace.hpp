// How a mixture of experts cuts up its work, and what it keeps in a workspace. Each layout is of a
// call whose types and sizes are valid. If the workspace is null, only bytes() means anything.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kiln/host/gemm_validation.hpp"
#include "kiln/host/moe_row_order.hpp"
#include "kiln/kernel/gemm/helper_params.hpp"

namespace kiln::host {

// Hands out a workspace's bytes, from its start.
class WorkspaceParts {
 public:
  explicit WorkspaceParts(void* data) : start_(reinterpret_cast<std::uintptr_t>(data)) {}

  Workspace take(std::size_t bytes) {
    const std::uintptr_t address = start_ + bytes_;
    bytes_ += round_up(bytes, kAlignment);
    return {reinterpret_cast<void*>(address), bytes};
  }

  template <class T>
  T* take_array(std::int64_t count) {
    return static_cast<T*>(take(count * sizeof(T)).data);
  }

  // Its rows are whole 16-byte vectors, and whole pieces.
  MatrixView<void> take_matrix(DataType dtype, std::int64_t rows, std::int64_t columns) {
    const std::int64_t stride = round_up<std::int64_t>(columns, bits_of(dtype) < 8 ? 64 : 16);
    return {dtype, take(bytes_for(rows * stride, bits_of(dtype))).data, stride};
  }

  // The next part, which is at least so large, starts within the bytes last taken.
  void overlap(std::size_t bytes) { bytes_ -= bytes / kAlignment * kAlignment; }

  std::size_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kAlignment = 256;

  std::uintptr_t start_;
  std::size_t bytes_ = 0;
};

inline MatrixView<const void> as_input(const MatrixView<void>& matrix) {
  return {matrix.dtype, matrix.data, matrix.row_stride};
}

template <class Routed>
std::int64_t count_routes(const Routed& routed) {
  return std::int64_t{routed.tokens} * routed.top_k;
}

// One block sorts few routes sooner than a second kernel starts. Every block reads every chunk's
// counts, so there must not be too many.
inline int sort_chunks(const Routes& routes) {
  constexpr std::int64_t kChunkRoutes = 1024;
  constexpr std::int64_t kMaxChunks = 128;
  const std::int64_t count = count_routes(routes);
  return count <= kChunkRoutes
             ? 1
             : static_cast<int>(std::min(ceil_div(count, kChunkRoutes), kMaxChunks));
}

inline std::size_t sort_bytes(const Routes& routes, int num_experts) {
  const int chunks = sort_chunks(routes);
  return chunks == 1 ? 0 : sizeof(std::int32_t) * chunks * num_experts;
}

// Without a workspace, one block does it all.
inline SortParams sort_params(const MoeSortArgs& args) {
  const int chunks = args.workspace.bytes > 0 ? sort_chunks(args.routes) : 1;
  const auto routes = static_cast<int>(count_routes(args.routes));
  return {.routes = args.routes,
          .num_experts = args.num_experts,
          .sorted = args.sorted,
          .chunks = chunks,
          .chunk_routes = round_up(ceil_div(routes, chunks), kSortThreads),
          .counts = static_cast<std::int32_t*>(args.workspace.data),
          .top_k = Divisor(args.routes.top_k)};
}

// MoeStage::kDown's: each route's term of its token's sum, and whether it has one.
struct DownLayout {
  MatrixView<void> terms;
  std::uint8_t* taken;
  std::size_t bytes;

  DownLayout(void* workspace, std::int64_t routes, DataType dtype, int columns) {
    WorkspaceParts parts(workspace);
    terms = parts.take_matrix(dtype, routes, columns);
    taken = parts.take_array<std::uint8_t>(routes);
    bytes = parts.bytes();
  }
};

// The activations between a layer's products are of a type that `down` takes, or else quantised.
inline DataType hidden_type(const FusedMoeArgs& args) {
  if (bytes_of(args.down.format.dtype) == 2) return args.down.format.dtype;
  return bytes_of(args.x.dtype) == 2 ? args.x.dtype : DataType::kBf16;
}

inline bool has_mx_hidden(const FusedMoeArgs& args) {
  return args.x_scales.scaling == Scaling::kMx && is_mx(args.down);
}

inline bool quantizes_hidden(const FusedMoeArgs& args) {
  if (is_mx(args.down)) return has_mx_hidden(args);
  return bytes_of(args.x.dtype) == 1 && bytes_of(args.down.format.dtype) == 1;
}

struct LayerLayout {
  SortedRoutes<std::int32_t, float> sorted;
  std::int32_t* ends;  // Of each expert's sorted rows. With them, a tile may start at any block.
  Workspace for_sort;
  SortedMatrices has_room;  // For every sorted row.
  MatrixView<void> hidden;
  QuantizeArgs quantized{};  // From `hidden`, if the layer quantises it.
  std::int32_t* places = nullptr;
  MatrixView<void> sorted_x{};  // It has been read before the terms in `for_down` overwrite it.
  Workspace for_down;
  std::size_t bytes;

  explicit LayerLayout(const FusedMoeArgs& args) : has_room(may_be_sorted(args)) {
    const std::int64_t routes = count_routes(args.routes);
    const std::int64_t capacity = sorted_capacity(routes, args.down.groups, kSortBlockUnit);
    const int columns = args.down.k;
    WorkspaceParts parts(args.workspace.data);
    sorted = {.block = kSortBlockUnit,
              .capacity = static_cast<std::int32_t>(capacity),
              .rows = parts.take_array<std::int32_t>(capacity),
              .experts = parts.take_array<std::int32_t>(capacity / kSortBlockUnit),
              .used_rows = parts.take_array<std::int32_t>(1),
              .weights = parts.take_array<float>(capacity)};
    ends = parts.take_array<std::int32_t>(args.down.groups);
    for_sort = parts.take(sort_bytes(args.routes, args.down.groups));
    hidden = parts.take_matrix(hidden_type(args), has_room.hidden ? capacity : routes, columns);
    if (quantizes_hidden(args)) {
      quantized = {.m = static_cast<std::int32_t>(routes),
                   .k = columns,
                   .source = as_input(hidden),
                   .values = parts.take_matrix(quantized_type(args), routes, columns),
                   .scales = take_scales(parts, routes, args.down),
                   .scale_rule = args.scale_rule};
    }
    if (has_room.x) {
      places = parts.take_array<std::int32_t>(routes);
      sorted_x = parts.take_matrix(args.x.dtype, capacity, args.gate_up.k);
      parts.overlap(std::min(capacity * args.gate_up.k * bytes_of(args.x.dtype),
                             routes * args.down.n * bytes_of(args.out.dtype)));
    }
    for_down = parts.take(DownLayout(nullptr, routes, args.out.dtype, args.down.n).bytes);
    bytes = parts.bytes();
  }

 private:
  static SortedMatrices may_be_sorted(const FusedMoeArgs& args) {
    const bool x = may_gain_by_sorted_rows(args, args.x.dtype, args.gate_up);
    return {.x = x,
            .hidden = x && !quantizes_hidden(args) &&
                      may_gain_by_sorted_rows(args, hidden_type(args), args.down)};
  }

  static DataType quantized_type(const FusedMoeArgs& args) {
    const DataType down = args.down.format.dtype;
    return has_mx_hidden(args) && mx_types_pair(args.x.dtype, down) ? args.x.dtype : down;
  }

  static ActivationScales<float> take_scales(WorkspaceParts& parts, std::int64_t rows,
                                             const PackedWeight& down) {
    if (is_mx(down)) {
      const int stride = round_up(down.k / kMxBlock, 4);  // Each row starts at a whole word.
      return {Scaling::kMx, nullptr, stride, 1, parts.take_array<std::uint8_t>(rows * stride)};
    }
    if (down.format.scaling != Scaling::kPerBlock) {
      return {Scaling::kPerRow, parts.take_array<float>(rows), 1, 0};
    }
    const int blocks = ceil_div(down.k, kScaleBlock);
    return {Scaling::kPerBlock, parts.take_array<float>(rows * blocks), blocks, 1};
  }
};

}  // namespace kiln::host

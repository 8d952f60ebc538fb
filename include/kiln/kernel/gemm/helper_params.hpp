// What the kernels that go before and after a product are told.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/kernel/gemm/sorted_row.hpp"
#include "kiln/moe.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/divisor.hpp"

namespace kiln {

inline constexpr int kSortBlockUnit = 16;  // SortedRoutes::block is a multiple of it.
inline constexpr int kSortThreads = 256;

// The routes are cut into chunks, one for each block.
struct SortParams {
  Routes routes{};
  std::int32_t num_experts = 0;
  SortedRoutes<std::int32_t, float> sorted{};
  std::int32_t chunks = 1;
  std::int32_t chunk_routes = 0;   // A multiple of kSortThreads.
  std::int32_t* counts = nullptr;  // [chunks, num_experts], if there are several chunks.
  std::uint8_t* taken = nullptr;   // [routes]: whether each has an expert. Optional.
  std::int32_t* places = nullptr;  // [routes]: the sorted row of each that has one. Optional.
  std::int32_t* ends = nullptr;    // [num_experts]: where each one's padding ends. Optional.
  Divisor top_k{};
};

// Copies each token's row to the sorted rows of its routes. Rows are whole, aligned vectors.
struct SpreadParams {
  std::int32_t tokens = 0;
  std::int32_t top_k = 0;
  std::int32_t row_vectors = 0;
  const Vector* source = nullptr;
  std::int64_t source_stride = 0;  // In vectors, like the next.
  std::int64_t sorted_stride = 0;
  Vector* sorted = nullptr;
  const std::uint8_t* taken = nullptr;  // These two are the sort's.
  const std::int32_t* places = nullptr;
  std::int64_t first_block = 0;
};

// Sets the bytes of `taken` whose routes a product will compute.
struct MarkParams {
  SortedRoutes<const std::int32_t, const float> sorted{};
  std::int32_t tokens = 0;
  std::int32_t top_k = 0;
  std::int32_t num_experts = 0;
  std::uint8_t* taken = nullptr;
  std::int64_t first_block = 0;
};

// With a top_k of 0 it writes zeros.
struct CombineParams {
  std::int32_t tokens = 0;
  std::int32_t top_k = 0;
  std::int32_t columns = 0;
  MatrixView<const void> terms{};  // A row for each route, of out's type and of whole pieces.
  const std::uint8_t* taken = nullptr;
  MatrixView<void> out{};
  std::int64_t first_block = 0;
};

template <class Data>
struct Packing;

struct Device;

// One family's kernels. Each serves every type and size.
struct GemmHelpers {
  template <class Params>
  struct Instance {
    const char* name;
    Status (*launch)(const Params&, const Device&, Stream);
  };

  Family family;
  Instance<Packing<const void>> pack;
  Instance<Packing<void>> unpack;
  Instance<QuantizeArgs> quantize;
  Instance<SortParams> sort;
  Instance<SpreadParams> spread;
  Instance<MarkParams> mark;
  Instance<CombineParams> combine;
};

std::span<const GemmHelpers> gemm_helpers();

}  // namespace kiln

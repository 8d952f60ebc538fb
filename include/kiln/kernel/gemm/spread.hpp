// Copies the tokens' rows to the order of their sorted routes, before a layer's first product.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/helper_kernel.hpp"

namespace kiln {

// A thread reads one vector of one token, and writes it once for each route. Padding is left alone.
template <class Instance>
struct Spread : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;
  using Params = SpreadParams;

  KILN_DEVICE static void run(const Params& params) {
    constexpr int kSlotsInFlight = 4;
    const std::int64_t index = Spread::thread_number(params.first_block);
    const std::int64_t token = index / params.row_vectors;
    const std::int64_t column = index % params.row_vectors;
    join_stream<Arch>();
    if (token >= params.tokens) return;
    const Vector vector =
        Arch::load_if(params.source + token * params.source_stride + column, true);
    KILN_NO_UNROLL
    for (int first = 0; first < params.top_k; first += kSlotsInFlight) {
      Array<int, kSlotsInFlight> rows;
      KILN_UNROLL
      for (int i = 0; i < kSlotsInFlight; ++i) {
        const std::int64_t route = token * params.top_k + min_of(first + i, params.top_k - 1);
        const int place = params.places[route];
        rows[i] = params.taken[route] != 0 ? place : -1;
      }
      KILN_UNROLL
      for (int i = 0; i < kSlotsInFlight; ++i) {
        if (rows[i] < 0 || first + i >= params.top_k) continue;
        Arch::store_global(params.sorted + rows[i] * params.sorted_stride + column, vector);
      }
    }
  }
};

}  // namespace kiln

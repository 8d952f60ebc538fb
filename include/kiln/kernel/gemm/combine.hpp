// Adds up each token's routes after the second product of a mixture of experts, on any target.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/helper_kernel.hpp"
#include "kiln/tile/piece.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln {

// A thread looks at one sorted row, and passes over the same ones as a product.
template <class Instance>
struct MarkRoutes : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;
  using Params = MarkParams;

  KILN_DEVICE static void run(const Params& params) {
    const auto& sorted = params.sorted;
    const std::int64_t row = MarkRoutes::thread_number(params.first_block);
    join_stream<Arch>();
    if (row >= min_of(*sorted.used_rows, sorted.capacity)) return;
    const auto [token, slot] = SortedRow::of(sorted.rows[row]);
    const int expert = sorted.experts[static_cast<int>(row) / sorted.block];
    if (token < params.tokens && slot < params.top_k && expert >= 0 &&
        expert < params.num_experts) {
      params.taken[std::int64_t{token} * params.top_k + slot] = 1;
    }
  }
};

// A thread adds up one piece of one token, as floats and in the order of the slots. The row of a
// route that was not taken is never read.
template <class Instance>
struct Combine : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;
  using Params = CombineParams;

  static constexpr int kBlocksPerCu = 6;

  KILN_DEVICE static void run(const Params& params) {
    const std::int64_t piece = Combine::thread_number(params.first_block);
    const int row_pieces = ceil_div(params.columns, kVectorElements);
    const std::int64_t token = piece / row_pieces;
    const int column = static_cast<int>(piece % row_pieces) * kVectorElements;
    join_stream<Arch>();
    if (token >= params.tokens) return;
    visit_element<Bf16, Fp16, Fp32>(params.out.dtype, [&](auto zero) {
      using T = decltype(zero);
      const auto quads = bit_cast<Array<Quad, 2>>(sum<T>(params, token, column));
      const Array<QuadOf<T>, 2> rounded{round_quad<Arch, T>(quads[0]),
                                        round_quad<Arch, T>(quads[1])};
      T* out = static_cast<T*>(params.out.data) + token * params.out.row_stride;
      store_piece(row_at(out, params.columns), column, bit_cast<Piece<T>>(rounded));
    });
  }

 private:
  template <class T>
  KILN_DEVICE static PieceValues sum(const Params& params, std::int64_t token, int column) {
    constexpr int kSlotsInFlight = 4 * sizeof(Vector) / sizeof(Piece<T>);
    const std::int64_t first_route = token * params.top_k;
    PieceValues sums{};
    KILN_NO_UNROLL
    for (int first = 0; first < params.top_k; first += kSlotsInFlight) {
      Array<bool, kSlotsInFlight> taken;
      KILN_UNROLL
      for (int i = 0; i < kSlotsInFlight; ++i) {
        const bool has_expert =
            params.taken[first_route + min_of(first + i, params.top_k - 1)] != 0;
        taken[i] = has_expert && first + i < params.top_k;
      }
      Array<Piece<T>, kSlotsInFlight> terms;
      KILN_UNROLL
      for (int i = 0; i < kSlotsInFlight; ++i) {
        const T* row = static_cast<const T*>(params.terms.data) +
                       (first_route + first + i) * params.terms.row_stride;
        terms[i] =
            GlobalTile<const T>{row, 0, taken[i] ? 1 : 0, params.columns, true}.load(0, column);
      }
      KILN_UNROLL
      for (int i = 0; i < kSlotsInFlight; ++i) {
        const PieceValues values = values_of<Arch, T>(terms[i]);
        KILN_UNROLL
        for (int j = 0; j < kVectorElements; ++j) sums[j] += values[j];
      }
    }
    return sums;
  }
};

}  // namespace kiln

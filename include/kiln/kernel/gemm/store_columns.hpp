// Rounds adjacent results to C's type, which is known only at run time, and writes them.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/params.hpp"
#include "kiln/tile/piece.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln {

// Those past C's last column are dropped. MoeStage::kDown with only_slot adds to what is there.
template <class Arch>
KILN_DEVICE void store_columns(const GemmParams& call, std::int64_t row, unsigned column,
                               const PieceValues& values) {
  const auto columns = static_cast<int>(call.c_columns() - column);
  const bool adds = call.routed.only_slot >= 0;
  visit_element<Bf16, Fp16, Fp32>(call.c.dtype, [&](auto element) {
    using T = decltype(element);
    T* const address = static_cast<T*>(call.c.data) + (row * call.c.row_stride + column);
    if (columns >= kVectorElements &&
        reinterpret_cast<std::uintptr_t>(address) % sizeof(Vector) == 0) {
      auto quads = bit_cast<Array<Quad, 2>>(values);
      if (adds) {
        KILN_UNROLL
        for (int half = 0; half < 2; ++half) {
          const Quad before = widen_quad<Arch>(reinterpret_cast<const QuadOf<T>*>(address)[half]);
          KILN_UNROLL
          for (int i = 0; i < kQuadElements; ++i) quads[half][i] += before[i];
        }
      }
      constexpr int kVectors = sizeof(T) / 2;
      const auto vectors = bit_cast<Array<Vector, kVectors>>(
          Array<QuadOf<T>, 2>{round_quad<Arch, T>(quads[0]), round_quad<Arch, T>(quads[1])});
      KILN_UNROLL
      for (int i = 0; i < kVectors; ++i)
        Arch::store_global(address + i * kQuadElements, vectors[i]);
      return;
    }
    // The values move down, as registers cannot be indexed.
    PieceValues rest = values;
    KILN_NO_UNROLL
    for (int i = 0; i < min_of(columns, int{kVectorElements}); ++i) {
      address[i] = output_of<Arch, T>(adds ? rest[0] + float_of<Arch>(address[i]) : rest[0]);
      KILN_UNROLL
      for (int j = 1; j < kVectorElements; ++j) rest[j - 1] = rest[j];
    }
  });
}

}  // namespace kiln

// Adds up the parts of a product's sums, first to last, and finishes them. A block stays in one
// row, and a thread takes eight adjacent columns.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/epilogue.hpp"
#include "kiln/kernel/gemm/row_tiles.hpp"
#include "kiln/kernel/gemm/store_columns.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

template <class TargetArch>
struct SumParts {
  using Arch = TargetArch;
  using Params = GemmParams;

  static constexpr const char* kName = "flatmm_sum";
  static constexpr int kThreads = 64;
  static constexpr int kBlocksPerCu = 8;
  static constexpr int kSharedBytes = 0;
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;
  static constexpr int kBlockColumns = kThreads * kVectorElements;

  KILN_DEVICE static void run(const GemmParams& call) {
    const int n = call.weight.n;
    const std::int64_t block = call.first_block + Arch::block_index();
    const auto index = static_cast<int>(block / tiles_over(n, kBlockColumns));
    const auto column =
        static_cast<unsigned>(block % tiles_over(n, kBlockColumns)) * kBlockColumns +
        Arch::thread_index() * kVectorElements;
    const auto columns = static_cast<int>(n - column);
    join_stream<Arch>();
    const RowTiles<Arch, 1> rows(call);
    if (index >= rows.count()) return;
    const RowTile row = rows[index];
    if (row.count == 0 || columns <= 0) return;

    const float* const first = call.partials + (row.first * n + column);
    PieceValues sums =
        columns >= kVectorElements && n % kQuadElements == 0
            ? sum_of<4>(call, first,
                        [](const float* from) {
                          const auto* const quads = reinterpret_cast<const QuadOf<float>*>(from);
                          return bit_cast<PieceValues>(Array<QuadOf<float>, 2>{quads[0], quads[1]});
                        })
            : sum_of<1>(call, first, [&](const float* from) {
                PieceValues values;
                KILN_UNROLL
                for (int i = 0; i < kVectorElements; ++i) values[i] = from[min_of(i, columns - 1)];
                return values;
              });
    const float row_scale = RowTerms::of(call, row, 0).scale;
    KILN_UNROLL
    for (int i = 0; i < kVectorElements; ++i)
      sums[i] = ChannelTerms::of<Arch>(call, row.group, column + i)
                    .template apply<Arch>(sums[i], row_scale);
    store_columns<Arch>(call, row.first, column, sums);
  }

 private:
  template <int kInFlight, class Load>
  KILN_DEVICE static PieceValues sum_of(const GemmParams& call, const float* first, Load load) {
    const std::int64_t stride = call.c_rows() * call.weight.n;
    PieceValues sums{};
    KILN_NO_UNROLL
    for (int part = 0; part < call.split_k; part += kInFlight) {
      // Past the end the last part is read again, which is quicker than a branch.
      PieceValues parts[kInFlight];
      KILN_UNROLL
      for (int i = 0; i < kInFlight; ++i)
        parts[i] = load(first + min_of(part + i, call.split_k - 1) * stride);
      KILN_UNROLL
      for (int i = 0; i < kInFlight * kVectorElements; ++i) {
        if (part + i / kVectorElements < call.split_k)
          sums[i % kVectorElements] += parts[i / kVectorElements][i % kVectorElements];
      }
    }
    return sums;
  }
};

}  // namespace kiln

// Packs and unpacks weights, on any target and for every type and layout. packing.hpp and
// mx_packing.hpp do the work; these kernels share it out.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/gemm/helper_kernel.hpp"
#include "kiln/kernel/gemm/mx_packing.hpp"
#include "kiln/tile/lanes.hpp"

namespace kiln {

template <class AnyPacking>
struct PackingParams {
  AnyPacking packing;
  std::int64_t first_block = 0;
};

// A wave sets one scale.
template <class Instance>
struct FindScales : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;
  using Params = PackingParams<Packing<const void>>;

  static std::int64_t threads(const Packing<const void>& packing) {
    return packing.packed.groups * packing.scales.group_scales() * Arch::kWaveSize;
  }

  KILN_DEVICE static void run(const Params& params) {
    const auto& packing = params.packing;
    const std::int64_t scale = FindScales::thread_number(params.first_block) / Arch::kWaveSize;
    join_stream<Arch>();
    if (scale >= packing.packed.groups * packing.scales.group_scales()) return;
    const float largest = max_of_lanes<Arch>(
        packing.largest_magnitude(packing.region(scale), Arch::lane(), Arch::kWaveSize),
        Arch::kWaveSize);
    if (Arch::lane() == 0) {
      packing.packed.scales[scale] = scale_for(largest, packing.packed.format.dtype);
    }
  }
};

// A thread moves one piece. A wave takes a few pieces of each of several rows, and so touches whole
// sectors of both the plain and the packed weight.
template <class Instance, template <class> class Kind, class Data>
struct MovePieces : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;
  using Params = PackingParams<Kind<Data>>;

  static constexpr int kBlocksPerCu = Kind<Data>::kPieceElements > kVectorElements ? 2 : 4;
  static constexpr int kTileRows = 16;
  static constexpr int kTilePieces = 4;
  static constexpr int kTileColumns = kTilePieces * Kind<Data>::kPieceElements;

  static std::int64_t threads(const Kind<Data>& packing) {
    return packing.packed.groups * packing.rows() * tiles_across(packing) * kTilePieces;
  }

  KILN_DEVICE static void run(const Params& params) {
    const auto& packing = params.packing;
    std::int64_t rest = MovePieces::thread_number(params.first_block);
    const auto take = [&](std::int64_t count) {
      const auto index = static_cast<int>(rest % count);
      rest /= count;
      return index;
    };
    int column = take(kTilePieces) * Kind<Data>::kPieceElements;
    int row = take(kTileRows);
    column += take(tiles_across(packing)) * kTileColumns;
    row += take(packing.rows() / kTileRows) * kTileRows;

    join_stream<Arch>();
    if (rest >= packing.packed.groups || column >= packing.columns()) return;
    if constexpr (std::is_const_v<Data>) {
      packing.pack({static_cast<int>(rest), row, column});
    } else {
      packing.unpack({static_cast<int>(rest), row, column});
    }
  }

 private:
  KILN_HOST_DEVICE static std::int64_t tiles_across(const Kind<Data>& packing) {
    return ceil_div<std::int64_t>(packing.columns(), kTileColumns);
  }
};

}  // namespace kiln

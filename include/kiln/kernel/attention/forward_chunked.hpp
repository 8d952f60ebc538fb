// Forward attention for any type and head size, on any target. It stands in where the tiles of
// PortableForward would not fit: for heads of more than 256, and for fp32, which it computes in
// float64.
//
// Q·Kᵀ goes along the head in chunks, and P·V across V in chunks. A launch gives as many columns of
// O as the registers hold, and the host repeats it for wider heads.
#pragma once

#include <type_traits>

#include "kiln/kernel/attention/float64_probabilities.hpp"
#include "kiln/kernel/attention/inputs.hpp"
#include "kiln/kernel/attention/probabilities.hpp"
#include "kiln/kernel/attention/tile_per_block.hpp"
#include "kiln/tile/chunked_mma.hpp"
#include "kiln/tile/float64_mma.hpp"

namespace kiln {

template <class Instance>
struct ChunkedTraits : ForwardTraits<Instance> {
  using Whole = ForwardTraits<Instance>;
  static constexpr int kHeadDimV = sizeof(typename Whole::Element) == 2 ? 256 : 128;  // A launch's.
};

template <class Instance>
struct ChunkedForward {
  using Traits = ChunkedTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Real = std::conditional_t<Traits::kFp32, double, float>;
  using Products = std::conditional_t<
      Traits::kFp32,
      Float64Products<Arch, Traits::kBlockM, Traits::kBlockN, Traits::kHeadDimV, Traits::kWaves>,
      ChunkedProducts<Arch, Element, Traits::kBlockM, Traits::kBlockN, Traits::kWaves>>;
  using Probabilities =
      std::conditional_t<Traits::kFp32, Float64Probabilities<Traits>, WaveProbabilities<Traits>>;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = Traits::kWaves * Arch::kWaveSize;
  static constexpr int kBlocksPerCu = Traits::kBlocksPerCu;
  static constexpr int kSharedBytes = Products::kSharedBytes;
  static_assert(kSharedBytes <= Arch::kMaxSharedBytes, "the chunks do not fit: lower block_m");

  using Params = TilePerBlock;

  KILN_DEVICE static void run(const Params& params) {
    Work work;
    if (params.locate<Traits>(work)) attend(params.call, work);
  }

 private:
  static_assert(Traits::kPaged != Feature::kOn, "its copies are not announced");

  KILN_DEVICE static void attend(const ForwardParams& params, const Work& work) {
    const int wave_row = Arch::uniform(Arch::thread_index() / Arch::kWaveSize) * Traits::kWaveRows;
    const Inputs<Traits> inputs(params, work);
    Probabilities probabilities(params, work, work.first_row + wave_row);
    AccumulatorTile<Arch, Traits::kWaveRows, Traits::kHeadDimV, Real> o;
    o.clear();

    KILN_NO_UNROLL
    for (int block = work.last_block; block >= 0;
         block = work.visible_block_after<Traits>(params, block)) {
      auto s = Products::abt(inputs.queries(), inputs.keys(block), wave_row, [&](const auto& rows) {
        return transformed_queries<Traits>(params, work, rows);
      });
      probabilities.update(params, work, s, block).apply(o);
      Products::add_ab(o, s, inputs.values(block));
    }
    probabilities.finish(params, work).store(o);
  }
};

}  // namespace kiln

// A variant's hooks, applied to one wave's queries and scores.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/kernel/attention/variant.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/register_tile.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

// Takes an OperandTile.
template <class Traits, class Queries>
KILN_DEVICE void transform_queries(const ForwardParams& params, const Work& work, Queries& q) {
  if constexpr (Traits::Hooks::kTransformsQueries) {
    using Arch = typename Traits::Arch;
    using Element = typename Traits::Element;
    const BoundVariant<Traits> variant(params, work);
    constexpr int kWords = Queries::kFragmentWords;
    KILN_UNROLL
    for (int i = 0; i < Queries::kStrips * Queries::kSteps * kWords; ++i) {
      const int fragment = i / kWords;
      std::uint32_t& word =
          q.fragments[fragment / Queries::kSteps][fragment % Queries::kSteps][i % kWords];
      const auto pair = bit_cast<Array<Element, 2>>(word);
      word = Arch::template pack<Element>(variant.query(Arch::to_float(pair[0])),
                                          variant.query(Arch::to_float(pair[1])));
    }
  }
}

// The same for a SharedOperand, which stays in shared memory unless there is something to do.
template <class Traits, class Tile>
KILN_DEVICE auto transformed_queries(const ForwardParams& params, const Work& work,
                                     const SharedOperand<typename Traits::Arch, Tile>& shared) {
  if constexpr (Traits::Hooks::kTransformsQueries) {
    OperandTile<typename Traits::Arch, typename Traits::Element, Traits::kWaveRows, Tile::kColumns>
        held;
    held.load(shared);
    transform_queries<Traits>(params, work, held);
    return held;
  } else {
    return shared;
  }
}

// Takes WaveScores' place if the variant changes the scores.
template <class Traits>
class VariantScores {
 public:
  using Arch = typename Traits::Arch;
  using Tile = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN>;

  VariantScores() = default;
  KILN_DEVICE VariantScores(const ForwardParams& /*params*/, const Work& /*work*/) {}

  KILN_DEVICE float scale_log2(const ForwardParams& /*params*/) const {
    return Traits::Hooks::kBase2 ? 1.F : kLog2E;
  }

  KILN_DEVICE RowOffsets<Arch, Traits::kWaveRows> apply(const ForwardParams& params,
                                                        const Work& work, int first_row, Tile& s,
                                                        int block) const {
    if (work.keys.length == 0) return {};
    const BoundVariant<Traits> variant(params, work);
    const int lane_key = block * Traits::kBlockN + Arch::Lanes::lane_column(Arch::lane());
    s.for_each([&](float& score, int slot, int column) {
      score = variant.score(score, first_row + Tile::Rows::row(slot), lane_key + column);
    });
    return {};
  }
};

// Each wave classes its own rows, so only those on an edge of the mask ask about every score.
template <class Traits, class Tile>
KILN_DEVICE void apply_variant_mask(const ForwardParams& params, const Work& work, int first_row,
                                    Tile& s, int block) {
  using Arch = typename Traits::Arch;
  using Hooks = typename Traits::Hooks;
  if constexpr (Hooks::kMasks || Hooks::kClassifies) {
    if (work.keys.length == 0) return;
    const BoundVariant<Traits> variant(params, work);
    const Visibility visibility = variant.classify(first_row, Traits::kWaveRows, block, block);
    if (visibility == Visibility::kFull) return;

    const int lane_key = block * Traits::kBlockN + Arch::Lanes::lane_column(Arch::lane());
    const auto hide_unless = [&](auto shows) {
      s.for_each([&](float& score, int slot, int column) {
        if (!shows(first_row + Tile::Rows::row(slot), lane_key + column)) score = -kInfinity;
      });
    };
    if (visibility == Visibility::kEmpty) {
      hide_unless([](int, int) { return false; });
    } else if (Hooks::kTakesSinkTokens && params.sink_tokens > 0) {
      hide_unless([&](int row, int key) { return variant.shows_with_sinks(row, key); });
    } else {
      hide_unless([&](int row, int key) { return variant.shows(row, key); });
    }
  }
}

}  // namespace kiln

// A key block's part of dQ in the portable pipeline: dQᵀ += Kᵀ·dSᵀ, over all of the block's keys.
//
// The waves pass dS to one another through shared memory, and each then takes some channels of some
// queries. Computing the transpose puts adjacent channels in adjacent lanes, for the atomic adds.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/backward_pass.hpp"
#include "kiln/tile/add_tile.hpp"
#include "kiln/tile/mma.hpp"
#include "kiln/tile/resident_operand.hpp"
#include "kiln/tile/two_way_tile.hpp"

namespace kiln {

struct NoDqSums {
  static constexpr int kSharedBytes = 0;
  static constexpr int kPassingBytes = 0;
};

template <class Traits>
class DqSums {
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using DsTile = SharedTile<Arch, Element, Traits::kStep, Traits::kRows>;
  using KTile = TransposableTile<Arch, Element, Traits::kRows, Traits::kQkColumns>;
  using SharedKeys = TransposedOperand<Arch, KTile>;

  // A wave's share.
  static constexpr int kChannels =
      round_up(ceil_div(Traits::kQkColumns, Traits::kWaves), Arch::Lanes::kRows);
  static constexpr int kWavesDown = Traits::kQkColumns / kChannels;
  static constexpr int kQueries =
      max_of(Traits::kStep / (Traits::kWaves / kWavesDown), Arch::kMmaN);
  static constexpr int kBusyWaves = kWavesDown * (Traits::kStep / kQueries);
  static_assert(Traits::kQkColumns % kChannels == 0 && Traits::kStep % kQueries == 0,
                "the waves cannot share dQ evenly: change the waves");

  // Kᵀ is read from K's own tile, at the start of shared memory, if there is one that allows it.
  static constexpr bool kHoldsKeys = Traits::kHeld > 1 || !Arch::kTransposingLoads;

 public:
  static constexpr int kSharedBytes = DsTile::kBytes;
  static constexpr int kPassingBytes = kHoldsKeys ? KTile::kBytes : 0;

  KILN_DEVICE void prepare(const GlobalTile<const Element>& keys, std::uint32_t base,
                           std::uint32_t passage, int wave_row, int first_column) {
    ds_ = {base};
    wave_ = wave_row / Traits::kWaveRows;
    if constexpr (kHoldsKeys) {
      const KTile tile{passage};
      pass_through<Arch, Traits::kThreads>(keys.from_column(first_column), tile, keys_,
                                           SharedKeys{tile, first_channel()});
    } else {
      keys_ = {{Arch::shared_base() + KTile::origin_offset(0, first_column)}, first_channel()};
    }
  }

  // A barrier must follow, and another one add_to().
  template <class Rounded>
  KILN_DEVICE void share(const Rounded& ds) const {
    store_transposed(ds_, wave_ * Traits::kWaveRows, ds);
  }

  KILN_DEVICE void add_to(const GlobalTile<float>& sums) const {
    if (kBusyWaves < Traits::kWaves && wave_ >= kBusyWaves) return;
    const int first_query = kQueries < Traits::kStep ? wave_ / kWavesDown * kQueries : 0;
    AccumulatorTile<Arch, kChannels, kQueries> dq{};
    accumulate_products<Element, Traits::kRows>(
        dq, keys_, [&](int k, int n) { return Arch::load_b(ds_, first_query + n, k); });
    add_transposed(sums.from_row(first_query).from_column(first_channel()), dq);
  }

 private:
  KILN_DEVICE int first_channel() const { return wave_ % kWavesDown * kChannels; }

  std::conditional_t<kHoldsKeys, OperandTile<Arch, Element, kChannels, Traits::kRows>, SharedKeys>
      keys_;
  DsTile ds_;
  int wave_;
};

}  // namespace kiln

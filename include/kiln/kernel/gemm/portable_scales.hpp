// Scales for blocks of K. A thread brings those of one row of A or of W to shared memory, beside
// the step's A. Each chunk is one block: it is summed by itself, scaled, and added to the rest.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/portable_traits.hpp"
#include "kiln/kernel/gemm/row_map.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

template <class Traits, bool kPresent = Traits::kBlockScales>
class BlockScales {
  using Arch = typename Traits::Arch;
  using Lanes = typename Traits::Lanes;
  using Strip = Array<Array<float, Traits::kSumsPerLane>, Traits::kStripes>;

  // In a general instance, a stripe of up values may lie across two blocks of channels.
  static constexpr int kChannelsPerEntry = Traits::kGeneral ? 1 : kStripeRows;
  static constexpr int kEntries = Traits::kBlockM + Traits::kBlockN / kChannelsPerEntry;
  static constexpr int kFloat = sizeof(float);
  static_assert(kEntries <= Traits::kThreads, "too few waves for the scales");

 public:
  static constexpr int kBytes = round_up(Traits::kChunks * kEntries * kFloat, 128);

  KILN_DEVICE BlockScales(const GemmParams& call, const GemmTile& tile, int first_step)
      : source_(static_cast<const float*>(call.weight.data)),
        last_block_(tiles_over(call.weight.k, kScaleBlock) - 1) {
    const int entry = own_entry();
    if (entry < Traits::kBlockM) {
      const ActivationScales<const float>& scales = call.a_scales;
      if (scales.scaling == Scaling::kPerBlock) {
        aim_at(scales.data + MappedRow::of(call, tile.rows, entry).a * scales.row_stride,
               scales.block_stride);
      }
    } else if (call.weight.format.scaling == Scaling::kPerBlock) {
      const int channel =
          tile.channel<Traits::kBlockN>(call, (entry - Traits::kBlockM) * kChannelsPerEntry);
      aim_at(call.weight.scales + ScaleLayout::of(call.weight).index(tile.rows.group, channel, 0),
             1);
    }
    source_ += stride_ * first_step * Traits::kChunks;
  }

  // For one step after another. Past the end of K the last block's are read again.
  KILN_DEVICE void start(int step) {
    KILN_UNROLL
    for (int chunk = 0; chunk < Traits::kChunks; ++chunk) {
      staged_[chunk] = *source_;
      source_ += step * Traits::kChunks + chunk < last_block_ ? stride_ : 0;
    }
  }

  KILN_DEVICE void finish(std::uint32_t table) const {
    if (Arch::thread_index() >= kEntries) return;
    KILN_UNROLL
    for (int chunk = 0; chunk < Traits::kChunks; ++chunk) {
      Arch::store_shared_scalar(table + (chunk * kEntries + own_entry()) * kFloat,
                                bit_cast<std::uint32_t>(given_ ? staged_[chunk] : 1.F));
    }
  }

  // One chunk's, for the lane's sums.
  class Factors {
   public:
    KILN_DEVICE Factors(std::uint32_t table, int chunk, int first_stripe) {
      const auto read = [&](int entry) {
        return bit_cast<float>(
            Arch::template load_shared<1>(table + (chunk * kEntries + entry) * kFloat));
      };
      KILN_UNROLL
      for (int slot = 0; slot < Traits::kStrips * Lanes::kRowsPerLane; ++slot)
        rows_[slot] = read(Lanes::row(Arch::lane(), slot));
      KILN_UNROLL
      for (int i = 0; i < Traits::kStripes * kPerStripe; ++i) {
        const int own = Lanes::lane_column(Arch::lane()) + Lanes::element_column(i % kPerStripe);
        const int stripe = first_stripe + i / kPerStripe;
        channels_[i] =
            read(Traits::kBlockM + (Traits::kGeneral ? stripe * kStripeRows + own : stripe));
      }
    }

    KILN_DEVICE void add_scaled(Strip& sums, const Strip& block, int strip) const {
      KILN_UNROLL
      for (int stripe = 0; stripe < Traits::kStripes; ++stripe) {
        KILN_UNROLL
        for (int i = 0; i < Traits::kSumsPerLane; ++i) {
          const float scale = rows_[strip * Lanes::kRowsPerLane + Lanes::slot_of(i)] *
                              channels_[stripe * kPerStripe + i % kPerStripe];
          sums[stripe][i] = Arch::fma(block[stripe][i], scale, sums[stripe][i]);
        }
      }
    }

   private:
    static constexpr int kPerStripe = Traits::kGeneral ? Traits::kSumsPerLane : 1;
    float rows_[Traits::kStrips * Lanes::kRowsPerLane];
    float channels_[Traits::kStripes * kPerStripe];
  };

 private:
  KILN_DEVICE static int own_entry() { return min_of(Arch::thread_index(), kEntries - 1); }

  KILN_DEVICE void aim_at(const float* source, std::int64_t stride) {
    source_ = source;
    stride_ = stride;
    given_ = true;
  }

  // A thread with no scales reads W in their place, which is quicker than a branch.
  const float* source_;
  std::int64_t stride_ = 0;
  bool given_ = false;
  int last_block_;
  float staged_[Traits::kChunks];
};

template <class Traits>
class BlockScales<Traits, false> {
 public:
  static constexpr int kBytes = 0;
  struct Factors {
    KILN_DEVICE Factors(std::uint32_t /*table*/, int /*chunk*/, int /*first_stripe*/) {}
  };

  KILN_DEVICE BlockScales(const GemmParams& /*call*/, const GemmTile& /*tile*/,
                          int /*first_step*/) {}
  KILN_DEVICE void start(int /*step*/) {}
  KILN_DEVICE void finish(std::uint32_t /*table*/) const {}
};

}  // namespace kiln

// Turns a tile's sums into C. A few rows at a time pass through shared memory, from where a thread
// takes eight adjacent channels of each half of the tile: in a gated tile, gates and their up
// values. So rows leave in whole vectors, and one copy of the epilogue serves all of a lane's sums.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/epilogue.hpp"
#include "kiln/kernel/gemm/portable_traits.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/kernel/gemm/store_columns.hpp"

namespace kiln {

template <class Traits>
class PortableOutput {
  using Arch = typename Traits::Arch;
  using Lanes = typename Traits::Lanes;

  static constexpr unsigned kHalf = Traits::kBlockN / 2;
  static constexpr unsigned kAcross = kHalf / kVectorElements;  // Threads of a row.
  static constexpr int kPassRows = min_of<int>(Traits::kThreads / kAcross, Traits::kBlockM);
  static_assert(kPassRows % kStripeRows == 0 && Traits::kBlockM <= Traits::kThreads,
                "too few waves for the tile");

  // Shared memory: a pass of sums, a row of scales, a row of biases, and each row's terms.
  static constexpr int kRowBytes = Traits::kBlockN * sizeof(float);
  static constexpr int kScales = kPassRows * kRowBytes;
  static constexpr int kBiases = kScales + kRowBytes;
  static constexpr int kRowTerms = kBiases + kRowBytes;

 public:
  static constexpr int kBytes = kRowTerms + Traits::kBlockM * sizeof(RowTerms);

  // The loads of a row's and a channel's terms have the whole main loop to arrive.
  KILN_DEVICE PortableOutput(const GemmParams& call, const GemmTile& tile)
      : row_(RowTerms::of(call, tile.rows, Arch::thread_index())),
        channel_(ChannelTerms::of<Arch>(
            call, tile.rows.group,
            tile.channel<Traits::kBlockN>(call, Arch::thread_index() % Traits::kBlockN))) {}

  // It begins with a barrier, and leaves shared memory in use.
  KILN_DEVICE void store(const GemmParams& call, const GemmTile& tile,
                         const typename Traits::Sums& sums, std::uint32_t base) const {
    const unsigned thread = Arch::unhoisted_thread_index();
    Arch::sync_block();
    if (thread < Traits::kBlockM)
      Arch::store_shared(base + kRowTerms + thread * sizeof(RowTerms), bit_cast<Vector>(row_));
    if (thread < Traits::kBlockN) {
      const std::uint32_t address = base + offset_of<1>(0, thread);
      Arch::store_shared_scalar(address + kScales, bit_cast<std::uint32_t>(channel_.scale));
      Arch::store_shared_scalar(address + kBiases, bit_cast<std::uint32_t>(channel_.bias));
    }

    KILN_NO_UNROLL
    for (int first_row = 0; first_row < tile.rows.count; first_row += kPassRows) {
      if (first_row > 0) Arch::sync_block();
      KILN_UNROLL
      for (int strip = 0; strip < Traits::kStrips; ++strip) {
        if (strip * kStripeRows / kPassRows * kPassRows == first_row)
          stage(base, thread, sums, strip);
      }
      Arch::sync_block();
      if (thread < kPassRows * kAcross) finish(call, tile, base, thread, first_row);
    }
  }

 private:
  // Which piece of a row's half lies at a place, and the reverse. Threads thus read in order, while
  // lanes that write the same channels of several rows meet different banks.
  KILN_DEVICE static unsigned swizzled(unsigned row, unsigned piece) {
    return piece ^ (stripe_swizzle(row) ^ (row / 8 % 2 * 9)) % kAcross;
  }

  // Four planes, for the two quads of a piece in the two halves.
  template <int kRows>
  KILN_DEVICE static std::uint32_t offset_of(unsigned row, unsigned channel) {
    const unsigned quad = channel / kQuadElements % 2;
    const unsigned plane = channel / kHalf * 2 + quad;
    const unsigned piece = channel % kHalf / kVectorElements;
    const unsigned place = swizzled(row, piece) ^ quad * (kRows == 1 && kAcross > 4 ? 4 : 2);
    return ((plane * kRows + row) * kAcross + place) * kVectorBytes +
           channel % kQuadElements * sizeof(float);
  }

  KILN_DEVICE static void stage(std::uint32_t base, unsigned thread,
                                const typename Traits::Sums& sums, int strip) {
    constexpr int kWords = min_of(Lanes::kRun, int{kQuadElements});
    const int lane = static_cast<int>(thread % Arch::kWaveSize);
    const unsigned first_channel =
        thread / Arch::kWaveSize * Traits::kStripes * kStripeRows + Lanes::lane_column(lane);
    const std::uint32_t origin = base + strip * kStripeRows % kPassRows * kAcross * kVectorBytes;
    KILN_UNROLL
    for (int stripe = 0; stripe < Traits::kStripes; ++stripe) {
      KILN_UNROLL
      for (int first = 0; first < Traits::kSumsPerLane; first += kWords) {
        const std::uint32_t address =
            origin + offset_of<kPassRows>(
                         Lanes::row(lane, Lanes::slot_of(first)),
                         first_channel + stripe * kStripeRows + Lanes::element_column(first));
        Words<kWords> run;
        KILN_UNROLL
        for (int i = 0; i < kWords; ++i)
          run[i] = bit_cast<std::uint32_t>(sums[strip][stripe][first + i]);
        if constexpr (kWords == 2) {
          Arch::store_shared_pair(address, run);
        } else {
          Arch::store_shared(address, run);
        }
      }
    }
  }

  template <int kRows>
  KILN_DEVICE static PieceValues load_piece(std::uint32_t address, unsigned row, unsigned channel) {
    return bit_cast<PieceValues>(Array<Vector, 2>{
        Arch::template load_shared<4>(address + offset_of<kRows>(row, channel)),
        Arch::template load_shared<4>(address + offset_of<kRows>(row, channel + kQuadElements))});
  }

  KILN_DEVICE static void finish(const GemmParams& call, const GemmTile& tile, std::uint32_t base,
                                 unsigned thread, int first_row) {
    const unsigned own_row = thread / kAcross;
    const unsigned channel = swizzled(own_row, thread % kAcross) * kVectorElements;
    const auto row = bit_cast<RowTerms>(
        Arch::template load_shared<4>(base + kRowTerms + (first_row + own_row) * sizeof(RowTerms)));
    const auto y_of = [&](unsigned first) {
      PieceValues y = load_piece<kPassRows>(base, own_row, first);
      const PieceValues scales = load_piece<1>(base + kScales, 0, first);
      const PieceValues biases = load_piece<1>(base + kBiases, 0, first);
      KILN_UNROLL
      for (int i = 0; i < kVectorElements; ++i)
        y[i] = ChannelTerms{scales[i], biases[i]}.apply<Arch>(y[i], row.scale) * row.weight;
      return y;
    };
    KILN_NO_UNROLL
    for (unsigned first = channel; first < (call.is_gated() ? kHalf : 2 * kHalf); first += kHalf) {
      PieceValues y = y_of(first);
      if (call.is_activated()) {
        const PieceValues up =
            call.is_gated() ? y_of(first + kHalf) : PieceValues{1, 1, 1, 1, 1, 1, 1, 1};
        visit_activation<Arch>(call.routed.activation, [&](auto function) {
          KILN_UNROLL
          for (int i = 0; i < kVectorElements; ++i) y[i] = function(y[i], up[i]);
        });
      }
      if (row.c >= 0)
        store_columns<Arch>(call, row.c + tile.part * call.c_rows(), tile.first_column + first, y);
    }
  }

  RowTerms row_;
  ChannelTerms channel_;
};

}  // namespace kiln

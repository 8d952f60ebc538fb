// Forward's dropout, on backward's tiles of either side.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/kernel/attention/dropout.hpp"

namespace kiln {

// What WaveDropout needs to know of tiles whose rows are queries.
template <class TileArch, Feature kFeature, int kRows, int kColumns>
struct DropoutTraits {
  using Arch = TileArch;
  static constexpr Feature kDropout = kFeature;
  static constexpr int kWaveRows = kRows;
  static constexpr int kBlockN = kColumns;
};

// For tiles whose rows are keys. A draw's bytes lie along such a row, so the lanes of a row make
// one draw each, and pass on a bit for each byte.
template <class Arch, int kRows, int kColumns>
class TransposedDropout {
 public:
  using Tile = AccumulatorTile<Arch, kRows, kColumns>;

  TransposedDropout() = default;
  KILN_DEVICE TransposedDropout(const ForwardParams& params, const SequenceHead& head,
                                int first_key)
      : stream_(params, head), first_key_(first_key) {}

  // Calls visit(slot, column, kept) for the lane's elements of a block of queries. All bits of
  // `kept` are set, or none: on AMD, each bool would hold scalar registers.
  template <class Visit>
  KILN_DEVICE void for_each(const ForwardParams& params, int block, Visit visit) const {
    static_assert(kColumns % kSide == 0, "dropout needs a block_m that is a multiple of 32");
    const std::uint32_t threshold = DropoutStream<Arch>::threshold(params);
    KILN_UNROLL
    for (int square = 0; square < kColumns / kSide; ++square) {
      KILN_UNROLL
      for (int strip = 0; strip < Tile::kStrips; ++strip) {
        const Kept kept = draw(block * (kColumns / kSide) + square, strip, threshold);
        KILN_UNROLL
        for (int element = 0; element < kSide * Lanes::kRows / Arch::kWaveSize; ++element) {
          const int slot = Lanes::slot_of(element);
          const int column = Lanes::element_column(element);
          visit(strip * Lanes::kRowsPerLane + slot, square * kSide + column,
                static_cast<std::int32_t>(kept[slot] << (31 - column)) >> 31);
        }
      }
    }
  }

 private:
  using Lanes = typename Arch::Lanes;
  using Kept = Words<Lanes::kRowsPerLane>;  // A bit for each query, from the lane's first.
  static constexpr int kSide = DropoutStream<Arch>::kSide;
  static_assert(Lanes::kLanesPerRow == 2 * Lanes::kRowsPerLane, "a lane for each half of a row");

  // A bit for each of four bytes, set if the byte is at most the threshold. Subtracted from 256
  // more than that, such a byte leaves the ninth bit standing.
  KILN_DEVICE static std::uint32_t kept_of(std::uint32_t bytes, std::uint32_t threshold) {
    const std::uint32_t limits = (threshold + 0x100U) * 0x10001U;
    const std::uint32_t even = (limits - (bytes & 0xff00ffU)) >> 8 & 0x10001U;
    const std::uint32_t odd = (limits - (bytes >> 8 & 0xff00ffU)) >> 7 & 0x20002U;
    return ((even | odd) | (even | odd) >> 14) & 0xfU;
  }

  KILN_DEVICE Kept draw(int query_square, int strip, std::uint32_t threshold) const {
    const int member = Lanes::member(Arch::lane());
    const int half = member % 2;
    const unsigned key = first_key_ + strip * Lanes::kRows + Lanes::row(Arch::lane(), member / 2);
    const Words<4> bytes = stream_.draw(query_square, key / kSide, half * kSide + key % kSide);
    std::uint32_t own = 0;
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) own |= kept_of(bytes[i], threshold) << (i / 2 * 16 + i % 2 * 4);
    own <<= half * 8;
    own |= Arch::shuffle_xor(own, Lanes::kLaneStep);

    const int lane_column = Lanes::lane_column(Arch::lane());
    if constexpr (Lanes::kRowsPerLane == 1) {
      return {own >> lane_column};
    } else {
      const std::uint32_t other = Arch::shuffle_xor(own, 2 * Lanes::kLaneStep);
      return {(member < 2 ? own : other) >> lane_column, (member < 2 ? other : own) >> lane_column};
    }
  }

  DropoutStream<Arch> stream_;
  int first_key_ = 0;
};

}  // namespace kiln

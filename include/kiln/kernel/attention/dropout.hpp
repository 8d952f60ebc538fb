// Dropout with Composable Kernel's random bytes.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/sequence.hpp"
#include "kiln/numeric/philox.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// The bytes of one head. Scores lie in squares of 32 queries and 32 keys. One draw gives sixteen
// bytes for one key of a square: the eight queries from 8 · half, then the eight from
// 16 + 8 · half.
template <class Arch>
class DropoutStream {
 public:
  static constexpr int kSide = 32;

  // The largest byte that is kept.
  KILN_DEVICE static std::uint32_t threshold(const ForwardParams& params) {
    return static_cast<std::uint32_t>(255.F * (1.F - params.dropout.probability));
  }

  DropoutStream() = default;
  KILN_DEVICE DropoutStream(const ForwardParams& params, const SequenceHead& head) {
    const Dropout& dropout = params.dropout;
    seed_ = dropout.device_seed != nullptr ? *dropout.device_seed : dropout.seed;
    offset_ = dropout.device_offset != nullptr ? *dropout.device_offset : dropout.offset;
    offset_ += (static_cast<std::uint64_t>(head.sequence) * params.num_heads_q + head.head) * 64;
  }

  // `place` is the key's within the square, plus kSide · half.
  KILN_DEVICE Words<4> draw(int query_square, int key_square, int place) const {
    const std::uint64_t index = offset_ + place;
    return philox<7>(
        {static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(index >> 32),
         static_cast<std::uint32_t>(query_square), static_cast<std::uint32_t>(key_square)},
        Arch::unhoisted(seed_));
  }

 private:
  std::uint64_t seed_ = 0;
  std::uint64_t offset_ = 0;
};

// For tiles whose rows are queries. A lane's scores lie along a row, and a draw's bytes across the
// rows. So lanes draw for one key each, and a vote turns a row's 32 bytes into one word.
template <class Traits, class Probability = float>
class WaveDropout {
 public:
  using Arch = typename Traits::Arch;
  using Tile = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN, Probability>;

  // What the kept probabilities still lack.
  KILN_DEVICE static float gain(const ForwardParams& params) {
    return has_dropout<Traits>(params) ? 1.F / (1.F - params.dropout.probability) : 1.F;
  }

  WaveDropout() = default;
  KILN_DEVICE WaveDropout(const ForwardParams& params, const SequenceHead& head, int first_row)
      : first_row_(first_row) {
    if (has_dropout<Traits>(params)) stream_ = {params, head};
  }

  // Writes the bytes of the wave's rows, if the call asks for them.
  KILN_DEVICE void report(const ForwardParams& params, const SequenceHead& head) const {
    const TensorView<std::uint8_t>& bytes = params.dropout.random_bytes;
    if (has_dropout<Traits>(params) && bytes.data != nullptr) store_bytes(bytes, head);
  }

  KILN_DEVICE void apply(const ForwardParams& params, Tile& p, int block) const {
    if (!has_dropout<Traits>(params)) return;
    const std::uint32_t threshold = DropoutStream<Arch>::threshold(params);
    KILN_UNROLL
    for (int square = 0; square < Traits::kBlockN / kSide; ++square) {
      const Kept kept = vote(block * (Traits::kBlockN / kSide) + square, threshold);
      p.for_each([&](Probability& probability, int slot, int column) {
        if (column / kSide == square && (kept[slot] >> (column % kSide) & 1U) == 0)
          probability = 0.F;
      });
    }
  }

 private:
  using Rows = typename Tile::Rows;
  using Kept = Words<Rows::kSlots>;  // A bit for each key, from the lane's first.
  static constexpr int kSide = DropoutStream<Arch>::kSide;
  static constexpr int kHalvesAtOnce = Arch::kWaveSize / kSide;
  static constexpr bool kWritesLanes = requires { &Arch::write_lane; };
  static_assert(Traits::kDropout == Feature::kOff || Traits::kBlockN % kSide == 0,
                "dropout needs a block_n that is a multiple of 32");

  // Calls visit(row, byte) with the bytes of the lane's key in a square. `row` is a constant and
  // counts from the wave's first; the upper lanes of a wave of 64 get the row eight further on.
  template <class Visit>
  KILN_DEVICE void for_each_byte(int square, Visit visit) const {
    KILN_UNROLL
    for (int top = 0; top < Traits::kWaveRows; top += kSide) {
      KILN_UNROLL
      for (int half = 0; half < 2; half += kHalvesAtOnce) {
        Words<4> bytes =
            stream_.draw((first_row_ + top) / kSide, square, half * kSide + Arch::lane());
        // A wave of sixteen rows has half a square.
        if (Traits::kWaveRows < kSide && first_row_ % kSide != 0) bytes = {bytes[2], bytes[3]};
        KILN_UNROLL
        for (int i = 0; i < min_of(Traits::kWaveRows, kSide) / 2; ++i) {
          visit(top + i / 8 * 16 + half * 8 + i % 8, bytes[i / 4] >> (i % 4 * 8) & 0xffU);
        }
      }
    }
  }

  // On AMD a comparison for each row would take two scalar registers for the whole loop. There the
  // word is written to the first of the row's two lanes, and vote() passes it on.
  KILN_DEVICE static void give_to_row(Kept& kept, int row, std::uint32_t word) {
    const int slot = row / Arch::Lanes::kRowsPerSlot;
    if constexpr (kWritesLanes) {
      static_assert(Arch::Lanes::kLanesPerRow == 2 && Arch::Lanes::kLaneStep > 1);
      Arch::write_lane(kept[slot], row % Arch::Lanes::kRowsPerSlot, word);
    } else if (Rows::row(slot) == row) {
      kept[slot] = word;
    }
  }

  KILN_DEVICE Kept vote(int square, std::uint32_t threshold) const {
    Kept kept{};
    for_each_byte(square, [&](int row, std::uint32_t byte) {
      const std::uint64_t votes = Arch::ballot(byte <= threshold);
      give_to_row(kept, row, static_cast<std::uint32_t>(votes));
      if (kHalvesAtOnce == 2)
        give_to_row(kept, row + 8, static_cast<std::uint32_t>(votes >> kSide));
    });
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      if constexpr (kWritesLanes)
        kept[slot] |= Arch::shuffle_xor(kept[slot], Arch::Lanes::kLaneStep);
      kept[slot] >>= Arch::Lanes::lane_column(Arch::lane());
    }
    return kept;
  }

  KILN_DEVICE void store_bytes(const TensorView<std::uint8_t>& tensor,
                               const SequenceHead& work) const {
    std::uint8_t* const bytes = tensor.data + work.offset(tensor, work.head, work.queries);
    const int lane_row = first_row_ + Arch::lane() / kSide * 8;
    KILN_NO_UNROLL
    for (int square = 0; square * kSide < work.keys.length; ++square) {
      const int key = square * kSide + Arch::lane() % kSide;
      const int rows = key < work.keys.length ? work.queries.length - lane_row : 0;
      const auto stride = static_cast<std::int64_t>(Arch::unhoisted(tensor.row_stride));
      const std::int64_t first = lane_row * stride + key;
      for_each_byte(square, [&](int row, std::uint32_t byte) {
        if (row < rows) bytes[first + row * stride] = static_cast<std::uint8_t>(byte);
      });
    }
  }

  DropoutStream<Arch> stream_;
  int first_row_ = 0;
};

}  // namespace kiln

// WeightStream for MX. A chunk is one block of each of a lane's rows, with its scale.
//
// Past the end of K the last block is read again. It meets zeros of A, and if it is not finite
// neither is the sum. So no load has a branch, and the scales' padding is never read.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/portable_mx_scales.hpp"
#include "kiln/kernel/gemm/portable_traits.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/packed_layout.hpp"
#include "kiln/tile/mx_block_decode.hpp"

namespace kiln {

template <class Traits>
class MxWeightStream {
 public:
  using Arch = typename Traits::Arch;
  using Lanes = typename Traits::Lanes;
  using Chunk = Array<StripeFragment<Arch, Traits::kChunkTurns>, Traits::kStripes>;

  KILN_DEVICE MxWeightStream(const GemmParams& call, const GemmTile& tile, int end)
      : last_block_(end / kMxBlock - 1),
        type_(call.weight.format.dtype),
        paired_(call.weight.layout == WeightLayout::kStripes16Paired),
        scale_offsets_(scale_tiles(call.weight)) {
    const PackedLayout layout = PackedLayout::of_mx(call.weight);
    const MxScaleOffsets offsets = scale_tiles(call.weight);
    const int first_row = Traits::first_stripe() * kStripeRows;
    KILN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int row = tile.channel<Traits::kBlockN>(call, first_row + Lanes::row(Arch::lane(), i));
      const std::int64_t first = tile.rows.group * layout.group_elements() + layout.row_offset(row);
      rows_[i] = static_cast<const char*>(call.weight.data) + (first >> 3) * Block::bits(type_);
      scales_[i] = call.weight.mx_scales + tile.rows.group * offsets.tile_bytes(call.weight.n) +
                   offsets.row_offset(row);
    }
  }

  KILN_DEVICE void load(int step, int chunk) {
    const unsigned block = min_of<unsigned>(
        (step * Traits::kChunks + chunk) * Lanes::kLanesPerRow + Lanes::member(Arch::lane()),
        last_block_);
    const unsigned stripe_bytes = kStripeRows * kMxBlock / 8 * Block::bits(type_);
    const unsigned scale = scale_offsets_[block];
    KILN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      load_words(loaded_[chunk][i].words, rows_[i] + std::uint64_t{block} * stripe_bytes);
      loaded_[chunk][i].scale = scales_[i][scale];
    }
  }

  KILN_DEVICE Chunk operands(int chunk) const {
    const auto blocks =
        decode_blocks<Arch, typename Traits::Operand>(loaded_[chunk], type_, paired_);
    Chunk wide;
    KILN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      KILN_UNROLL
      for (int turn = 0; turn < Traits::kChunkTurns; ++turn)
        wide[i / kSlots][turn * kSlots + i % kSlots] = blocks[i][turn];
    }
    return wide;
  }

 private:
  using Block = LoadedBlock<Traits::kWType>;
  static constexpr int kSlots = Lanes::kRowsPerLane;
  static constexpr int kRows = Traits::kStripes * kSlots;
  // The two vectors of a block of FP8 are a stripe's vectors apart.
  static constexpr int kSecondVector = kStripeRows * kVectorBytes;

  // A weight's scales always lie in tiles. Saying so lets the compiler drop the strided layout.
  KILN_DEVICE static MxScaleOffsets scale_tiles(const PackedWeight& weight) {
    MxScaleOffsets offsets = MxScaleOffsets::of(weight);
    if (offsets.layout != MxScaleLayout::kTiles8) offsets.layout = MxScaleLayout::kTiles4;
    return offsets;
  }

  KILN_DEVICE void load_words(Words<Block::kMostBits>& words, const char* source) const {
    if constexpr (Traits::kWType == DataType::kE2m1) {
      words = Arch::load_if(source, true);
    } else if constexpr (Traits::kWType == DataType::kE4m3) {
      words = bit_cast<Words<8>>(Array<Vector, 2>{Arch::load_if(source, true),
                                                  Arch::load_if(source + kSecondVector, true)});
    } else {
      // FP6 is aligned to 8 bytes. What a format does not have, it reads from its own start.
      struct alignas(sizeof(Words<2>)) Piece : Words<2> {};
      const int bits = Block::bits(type_);
      const int offsets[] = {0, 8, bits == 8 ? kSecondVector : (bits == 6 ? 16 : 0),
                             bits == 8 ? kSecondVector + 8 : 0};
      KILN_UNROLL
      for (int i = 0; i < Block::kMostBits / 2; ++i) {
        const Piece piece = *reinterpret_cast<const Piece*>(source + offsets[i]);
        words[2 * i] = piece[0];
        words[2 * i + 1] = piece[1];
      }
    }
  }

  unsigned last_block_;
  DataType type_;
  bool paired_;
  MxBlockOffsets<unsigned> scale_offsets_;
  const char* rows_[kRows];
  const std::uint8_t* scales_[kRows];
  Array<Block, kRows> loaded_[Traits::kChunks];
};

}  // namespace kiln

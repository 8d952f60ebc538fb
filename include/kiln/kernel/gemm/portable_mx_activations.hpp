// ActivationCopy for MX. A thread takes whole blocks, and decodes them on their way to shared
// memory. Past the end of K it reads the last block again, and makes zeros of its elements.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/portable_mx_scales.hpp"
#include "kiln/kernel/gemm/portable_traits.hpp"
#include "kiln/kernel/gemm/row_map.hpp"
#include "kiln/packed_layout.hpp"
#include "kiln/tile/mx_block_decode.hpp"

namespace kiln {

template <class Traits>
class MxActivationCopy {
 public:
  using Arch = typename Traits::Arch;
  using Tile = typename Traits::ATile;

  KILN_DEVICE MxActivationCopy(const GemmParams& call, const RowTile& tile, int end)
      : last_block_(end / kMxBlock - 1),
        type_(call.a.dtype),
        scale_offsets_(MxScaleOffsets::of(call.a_scales, call.weight.k)) {
    const MxScaleOffsets offsets = MxScaleOffsets::of(call.a_scales, call.weight.k);
    KILN_UNROLL
    for (int pass = 0; pass < kRowPasses; ++pass) {
      const std::int64_t row = MappedRow::of(call, tile, own_row() + pass * kPassRows).a;
      rows_[pass] = static_cast<const std::uint8_t*>(call.a.data) +
                    bytes_for(row * call.a.row_stride, Block::bits(type_));
      scales_[pass] = call.a_scales.mx_data + offsets.row_offset(row);
    }
  }

  KILN_DEVICE void start(Tile /*tile*/, int step) {
    step_ = step;
    for_each_block([&](int pass, int first_block, Block& staged) {
      const unsigned block = min_of(block_of(first_block), last_block_);
      load_words(staged.words, rows_[pass] + block * (kMxBlock / 8 * Block::bits(type_)));
      staged.scale = scales_[pass][scale_offsets_[block]];
    });
  }

  KILN_DEVICE void finish(Tile tile) {
    settle();
    for_each_block([&](int pass, int first_block, Block& staged) {
      const bool is_past = block_of(first_block) > last_block_;
      KILN_UNROLL
      for (int i = 0; i < Block::kMostBits; ++i) staged.words[i] = is_past ? 0 : staged.words[i];
      const DecodedBlock block =
          decode_blocks<Arch, Bf16>(Array<Block, 1>{staged}, type_, false)[0];
      KILN_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        Arch::store_shared(tile.address(own_row(), own_block() * kVectors, pass * kPassRows,
                                        first_block * kVectors + i),
                           block[i]);
      }
    });
  }

  KILN_DEVICE static void settle() { Arch::keep_strict_order(); }

 private:
  using Block = LoadedBlock<Traits::kAType>;
  static constexpr int kVectors = kMxBlock / kVectorElements;
  static constexpr int kStepBlocks = Traits::kBlockK / kMxBlock;

  // Threads go across four blocks, then down the rows, and then on to the next four.
  static constexpr int kAcross = 4;
  static constexpr int kPassRows = min_of(Traits::kThreads / kAcross, Traits::kBlockM);
  static constexpr int kPassBlocks = Traits::kThreads / kPassRows;
  static constexpr int kRowPasses = Traits::kBlockM / kPassRows;
  static constexpr int kBlockPasses = kStepBlocks / kPassBlocks;
  static_assert(kStepBlocks % kPassBlocks == 0,
                "all threads must have as much of A to copy: raise block_k");

  // Sixteen lanes take the rows 0, 1, 8 and 9, which meet different banks even if there are 64.
  KILN_DEVICE static unsigned own_row() {
    const unsigned turn = static_cast<unsigned>(Arch::thread_index()) / kAcross % kPassRows;
    return (turn & ~10U) | (turn & 2) << 2 | (turn & 8) >> 2;
  }
  KILN_DEVICE static unsigned own_block() {
    const unsigned thread = Arch::thread_index();
    return thread % kAcross + thread / (kAcross * kPassRows) * kAcross % kPassBlocks;
  }
  KILN_DEVICE unsigned block_of(int first_block) const {
    return step_ * kStepBlocks + first_block + own_block();
  }

  template <class Visit>
  KILN_DEVICE void for_each_block(Visit visit) {
    KILN_UNROLL
    for (int i = 0; i < kRowPasses * kBlockPasses; ++i)
      visit(i / kBlockPasses, i % kBlockPasses * kPassBlocks, staged_[i]);
  }

  KILN_DEVICE void load_words(Words<Block::kMostBits>& words, const std::uint8_t* source) const {
    if constexpr (Traits::kGeneral) {
      // What a format does not have, it reads from its last word.
      const int last = Block::bits(type_) - 1;
      const bool is_aligned = reinterpret_cast<std::uintptr_t>(source) % 4 == 0;
      const auto fill = [&](auto word_at) {
        KILN_UNROLL
        for (int i = 0; i < Block::kMostBits; ++i)
          words[i] = word_at(source + 4 * (i < 4 ? i : min_of(i, last)));
      };
      if (is_aligned) {
        fill([](const std::uint8_t* at) { return *reinterpret_cast<const std::uint32_t*>(at); });
      } else {
        fill([](const std::uint8_t* at) {
          return at[0] | at[1] << 8 | at[2] << 16 | std::uint32_t{at[3]} << 24;
        });
      }
    } else {
      struct alignas(Block::kMostBits == 6 ? 8 : kVectorBytes) Aligned : Words<Block::kMostBits> {};
      const Aligned whole = *reinterpret_cast<const Aligned*>(source);
      words = whole;
    }
  }

  unsigned last_block_;
  unsigned step_ = 0;
  DataType type_;
  MxBlockOffsets<std::int64_t> scale_offsets_;
  const std::uint8_t* rows_[kRowPasses];
  const std::uint8_t* scales_[kRowPasses];
  Block staged_[kRowPasses * kBlockPasses];
};

}  // namespace kiln

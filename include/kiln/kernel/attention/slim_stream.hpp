// One wave's keys and values on their way from a cache to its own ring in shared memory.
//
// The block's waves take turns at a work's blocks of 16 keys, none of which spans two pages. K and
// V are committed apart, and each is started anew as soon as it has been read. So nearly all of the
// ring is in flight. Each lane finds the rows of one of the next 32 turns. 8-bit elements stay as
// they are, in pairs.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/slim_work.hpp"
#include "kiln/tile/lanes.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

template <class Traits>
class SlimStream {
  using Arch = typename Traits::Arch;
  using Element = typename Traits::KvElement;
  static constexpr int kPerColumn = 2 / sizeof(Element);

 public:
  using Tile =
      SharedTile<Arch, typename Traits::Element, kSlimKeys, Traits::kHeadDimQk / kPerColumn>;
  static constexpr int kBytes = 2 * Traits::kStages * Tile::kBytes;

  KILN_DEVICE SlimStream(const ForwardParams& call, const SlimWork& work, int wave)
      : call_(call),
        work_(work),
        first_block_(work.first_block + wave),
        ring_(Arch::shared_base() + wave * kBytes),
        entry_(look_up(0)) {
    find_rows();
  }

  // The wave's block of keys in each turn.
  KILN_DEVICE int block(int turn) const { return first_block_ + turn * Traits::kWaves; }
  KILN_DEVICE bool exists(int turn) const { return block(turn) < work_.end_block; }
  // In about the time that a launch takes.
  KILN_DEVICE bool ends_soon(int turn) const { return !exists(turn + 2 * Traits::kStages); }

  // The lane's page or slot, as the stream found it at first, and as global memory has it now.
  KILN_DEVICE int first_entry() const { return entry_; }
  KILN_DEVICE int final_entry() const { return look_up(0); }

  // Brings all of a short stream as far as L2. It is harmless if the work is wrong.
  KILN_DEVICE void prefetch() const {
    const int row = Arch::lane() % Tile::kRows;
    const int channel = Arch::lane() / Tile::kRows * Tile::kPanelColumns * kPerColumn;
    KILN_NO_UNROLL
    for (int turn = 0; exists(turn); ++turn) {
      KILN_UNROLL
      for (int which = 0; which < 2; ++which) {
        const char* const line = source(which, turn, row, channel);
        if (row < keys_at(turn) && channel < call_.head_dim_qk) Arch::prefetch(line);
      }
    }
  }

  KILN_DEVICE void start_first() {
    KILN_NO_UNROLL
    for (; turn_ < Traits::kStages; ++turn_) {
      start(0);
      start(1);
    }
  }

  // Waits for the wave's copies that were committed before start_first().
  KILN_DEVICE static void wait_earlier() {
    Arch::template wait_earlier_copies<2 * Traits::kStages>();
  }

  // These four go round in this order.
  KILN_DEVICE Tile wait_k() const { return wait(0); }
  KILN_DEVICE void start_k() const { start(0); }
  KILN_DEVICE Tile wait_v() const { return wait(1); }
  KILN_DEVICE void start_v() {
    start(1);
    ++turn_;
    // Loads return in order, so the entries take as long as a whole ring.
    if ((turn_ + Traits::kStages) % Arch::kWaveSize == 0) entry_ = look_up(turn_ + Traits::kStages);
    if (turn_ % Arch::kWaveSize == 0) find_rows();
  }

 private:
  static constexpr int kAcross = Tile::kPanelColumns / kVectorElements;
  static constexpr int kPassRows = Arch::kWaveSize / kAcross;

  KILN_DEVICE const TensorView<const void>& tensor(int which) const {
    return which == 0 ? call_.k : call_.v;
  }
  KILN_DEVICE unsigned pitch_bytes(int which) const {
    return static_cast<unsigned>(tensor(which).row_stride) * sizeof(Element);
  }
  KILN_DEVICE Tile tile(int which) const {
    return {ring_ + (turn_ % Traits::kStages * 2 + which) * Tile::kBytes};
  }

  KILN_DEVICE int look_up(int first_turn) const {
    const CacheMap& cache = call_.cache;
    const int turn = first_turn + Arch::lane();
    const std::int64_t index = cache.paged()
                                   ? cache.table_index(work_.sequence, block(turn) * Tile::kRows)
                                   : work_.sequence;
    const std::int32_t* const entries = cache.paged() ? cache.block_table : cache.slots;
    return entries != nullptr && exists(turn) ? entries[index] : work_.sequence;
  }

  KILN_DEVICE void find_rows() {
    // With no pages their size is zero, and the row stays as it is.
    const CachePlace place =
        call_.cache.place_in_page(block(turn_ + Arch::lane()) * Tile::kRows, entry_);
    KILN_UNROLL
    for (int which = 0; which < 2; ++which) {
      offsets_[which] = place.offset(tensor(which), work_.kv_head) * std::int64_t{sizeof(Element)};
    }
  }

  KILN_DEVICE int keys_at(int turn) const { return work_.keys.length - block(turn) * Tile::kRows; }

  KILN_DEVICE const char* source(int which, unsigned turn, unsigned row, unsigned channel) const {
    const unsigned within = row * pitch_bytes(which) + channel * unsigned{sizeof(Element)};
    return static_cast<const char*>(tensor(which).data) + within +
           shuffle_wide<Arch>(offsets_[which], Arch::lane() ^ turn % Arch::kWaveSize);
  }

  KILN_DEVICE Tile wait(int which) const {
    Arch::template wait_earlier_copies<2 * Traits::kStages - 1>();
    Arch::sync_wave();
    return tile(which);
  }

  KILN_DEVICE void start(int which) const {
    Arch::sync_wave();  // No lane still reads the tile.
    if (exists(turn_)) {
      const int own_row = Arch::lane() / kAcross;
      const int own_column = Arch::lane() % kAcross * kVectorElements;
      const int channels = which == 0 ? call_.head_dim_qk : call_.head_dim_v;
      const int rows = keys_at(turn_) - own_row;
      const char* row = source(which, turn_, own_row, own_column * kPerColumn);
      std::uint32_t targets[2];
      KILN_UNROLL
      for (int odd = 0; odd < 2; ++odd) {
        targets[odd] =
            Arch::lane_address(tile(which).address(own_row + odd * kPassRows, own_column, 0, 0));
      }
      KILN_UNROLL
      for (int pass = 0; pass < Tile::kRows / kPassRows; ++pass) {
        KILN_UNROLL
        for (int column = 0; column < Tile::kColumns; column += Tile::kPanelColumns) {
          Arch::copy_once_async(
              targets[pass % 2] + Tile::origin_offset(pass / 2 * 8, column),
              row + column * kPerColumn * sizeof(Element),
              pass * kPassRows < rows && (column + own_column) * kPerColumn < channels);
        }
        row += kPassRows * pitch_bytes(which);
      }
    }
    Arch::commit_copies();
  }

  const ForwardParams& call_;
  const SlimWork& work_;
  int first_block_;
  std::uint32_t ring_;
  unsigned turn_ = 0;        // The next to be started.
  int entry_;                // The page or slot of the lane's turn.
  std::int64_t offsets_[2];  // Of K and V in that turn, in bytes.
};

}  // namespace kiln

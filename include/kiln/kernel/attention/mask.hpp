// Hides the scores of keys outside a row's window or past the end of the sequence.
#pragma once

#include "kiln/kernel/attention/wave_rows.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// The mask of one wave's rows. A block that they all see whole costs two comparisons, so one main
// loop serves edge and interior blocks alike.
template <class Traits, class Score = float>
class WaveMask {
 public:
  using Arch = typename Traits::Arch;
  using Scores = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN, Score>;

  WaveMask() = default;
  KILN_DEVICE WaveMask(const ForwardParams& params, const Work& work, int first_row)
      : first_key_(work.first_key(params, first_row)),
        end_key_(work.end_key(params, first_row)),
        key_count_(work.keys.length) {}

  KILN_DEVICE bool hides_any(int block) const { return cuts_end(block) || cuts_start(block); }

  KILN_DEVICE void apply(const ForwardParams& params, Scores& s, int block) const {
    const int block_key = block * Traits::kBlockN;
    const int lane_key = block_key + Arch::Lanes::lane_column(Arch::lane());
    if (!hides_any(block)) return;
    if (cuts_end(block)) {
      hide_unless(params, s, [&](int row, int column) { return column < end_key(row) - lane_key; });
    }
    if (cuts_start(block)) {
      const int sinks = params.sink_tokens - lane_key;
      if (block_key < params.sink_tokens) {
        hide_unless(params, s, [&](int row, int column) {
          // One test for the gap. AMD's compiler would hoist any that the other branch shares.
          const unsigned gap = max_of(first_key_ + row - params.sink_tokens, 0);
          return static_cast<unsigned>(column - sinks) >= gap;
        });
      } else {
        hide_unless(params, s,
                    [&](int row, int column) { return column >= first_key_ + row - lane_key; });
      }
    }
  }

 private:
  static constexpr bool kWindowed = Traits::kMask != Feature::kOff;

  KILN_DEVICE bool cuts_end(int block) const { return (block + 1) * Traits::kBlockN > end_key(0); }
  KILN_DEVICE bool cuts_start(int block) const {
    return kWindowed && block * Traits::kBlockN < first_key_ + Traits::kWaveRows - 1;
  }

  template <class Visible>
  KILN_DEVICE static void hide_unless(const ForwardParams& params, Scores& s, Visible visible) {
    s.for_each([&](Score& score, int slot, int column) {
      // On AMD each comparison that runs ahead holds scalar registers.
      if (column % 16 == 0) Arch::keep_strict_order();
      score = visible(WaveRows<Traits>::query(params, slot), column) ? score : -kInfinity;
    });
  }

  KILN_DEVICE int end_key(int row) const {
    return kWindowed ? min_of(end_key_ + row, key_count_) : key_count_;
  }

  // The window of the wave's first row. Each later row's lies one key further on.
  int first_key_ = 0;
  int end_key_ = 0;
  int key_count_ = 0;
};

}  // namespace kiln

// The shared memory of gfx950's forward pipeline, and the copies that fill it.
#pragma once

#include "kiln/kernel/attention/inputs.hpp"
#include "kiln/tile/direct_copy.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

// The K and V tiles of the current step, and of the two that are on their way.
template <class Traits>
class PingPongStages {
 public:
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using KTile = SharedTile<Arch, Element, Traits::kBlockN, Traits::kHeadDimQk>;
  using VTile = SharedTile<Arch, Element, Traits::kBlockN, Traits::kHeadDimV>;
  static constexpr int kStageBytes = KTile::kBytes + VTile::kBytes;
  static constexpr int kBytes = Traits::kStages * kStageBytes;
  static_assert(Traits::kStages == 3);

  KILN_DEVICE PingPongStages(const ForwardParams& params, const Work& work, int wave)
      : keys_(Inputs<Traits>(params, work).keys(0), wave),
        values_(Inputs<Traits>(params, work).values(0), wave),
        block_(work.last_block),
        next_block_(work.visible_block_after<Traits>(params, block_)) {
    announce(block_, kNoBlock);
    start(0, block_, kNoBlock);
    announce(next_block_, block_);
    start(1, next_block_, block_);
    wait_for_older();
    look_ahead(params, work);
  }

  // The current step's key block: negative in the last, which has only a V.
  KILN_DEVICE int block() const { return block_; }
  KILN_DEVICE KTile k() const { return k_in(stage_); }
  KILN_DEVICE VTile v() const { return v_in(stage_); }

  // Refills the previous step's stage, which no wave may still read, and waits for the wave's own
  // share of the next one.
  KILN_DEVICE void advance(const ForwardParams& params, const Work& work) {
    start(stage_ == 0 ? 2 : stage_ - 1, later_block_, next_block_);
    wait_for_older();
    stage_ = stage_ == 2 ? 0 : stage_ + 1;
    block_ = next_block_;
    next_block_ = later_block_;
    look_ahead(params, work);
  }

  // A block must not give up its shared memory with a copy in flight.
  KILN_DEVICE static void drain() { Arch::template wait_direct_copies<0>(); }

 private:
  using KCopy = DirectCopy<Arch, KTile, Traits::kWaves, typename Inputs<Traits>::KvMatrix>;
  using VCopy = DirectCopy<Arch, VTile, Traits::kWaves, typename Inputs<Traits>::KvMatrix>;
  static_assert(Traits::kPaged != Feature::kDynamic);
  // Its tile is filled with zeros, so that every stage takes the same number of instructions.
  static constexpr int kNoBlock = -1;

  KILN_DEVICE static KTile k_in(int stage) { return {Arch::shared_base() + stage * kStageBytes}; }
  KILN_DEVICE static VTile v_in(int stage) { return {k_in(stage).base + KTile::kBytes}; }

  // Only after a wait: loads between a stage's copies and their wait would upset its count.
  KILN_DEVICE void look_ahead(const ForwardParams& params, const Work& work) {
    later_block_ =
        next_block_ < 0 ? kNoBlock : work.visible_block_after<Traits>(params, next_block_);
    announce(later_block_, next_block_);
  }
  KILN_DEVICE void announce(int k_block, int v_block) {
    keys_.announce(k_block);
    values_.announce(v_block);
  }
  KILN_DEVICE void start(int stage, int k_block, int v_block) const {
    keys_.start(k_in(stage), k_block);
    values_.start(v_in(stage), v_block);
  }
  KILN_DEVICE static void wait_for_older() {
    Arch::template wait_direct_copies<KCopy::kInstructions + VCopy::kInstructions>();
  }

  KCopy keys_;
  VCopy values_;
  int stage_ = 0;
  int block_;
  int next_block_;
  int later_block_ = kNoBlock;
};

}  // namespace kiln

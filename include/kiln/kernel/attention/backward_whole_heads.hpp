// The portable backward pipeline's products, where whole heads of 16-bit elements fit.
//
// Shared memory holds those of the block's own two tiles that registers do not, then the stages of
// the other side's tiles, then dS if the pass adds to dQ. The next step's tiles arrive during this
// step: in the other stage, or in registers on a target with no asynchronous copies.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/backward_dq_sums.hpp"
#include "kiln/tile/mma.hpp"
#include "kiln/tile/resident_operand.hpp"
#include "kiln/tile/tile_copy.hpp"
#include "kiln/tile/two_way_tile.hpp"

namespace kiln {

template <class Traits>
class WholeHeadProducts {
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Scores = typename Traits::Scores;
  using Rounded = OperandTile<Arch, Element, Traits::kWaveRows, Traits::kStep>;
  template <int kColumns, bool kHeld>
  using Own = ResidentOperand<Arch, SharedTile<Arch, Element, Traits::kRows, kColumns>,
                              Traits::kWaveRows, kHeld>;
  using OwnQk = Own<Traits::kHeadDimQk, (Traits::kHeld > 1)>;
  using OwnV = Own<Traits::kHeadDimV, (Traits::kHeld > 0)>;
  using QkTile = TwoWayTile<Arch, Element, Traits::kStep, Traits::kHeadDimQk, Traits::kQkColumns>;
  using VTile = TwoWayTile<Arch, Element, Traits::kStep, Traits::kHeadDimV,
                           Traits::kOfKeys ? Traits::kVColumns : 0>;
  using Sums = std::conditional_t<Traits::kAddsDq, DqSums<Traits>, NoDqSums>;
  template <class Tile>
  using Copy = TileCopy<Arch, Tile, Traits::kThreads>;

  static constexpr int kOwnBytes = OwnQk::kKeptBytes + OwnV::kKeptBytes;
  static constexpr int kStageBytes = QkTile::kBytes + VTile::kBytes;
  static constexpr int kSumsOffset = kOwnBytes + Traits::kStages * kStageBytes;
  // Whether a copy may start while its tile's place is still being read.
  static constexpr bool kCopiesAhead = !Arch::kAsyncCopies || Traits::kStages == 2;
  static_assert(Traits::kStages == 1 || (Traits::kStages == 2 && Arch::kAsyncCopies));

 public:
  static constexpr int kSharedBytes = kSumsOffset + Sums::kSharedBytes;
  // What passes through on its way to registers may need more, before the first step.
  static constexpr int kStartBytes =
      kOwnBytes + max_of(max_of(OwnQk::kPassingBytes, OwnV::kPassingBytes), Sums::kPassingBytes);

  KILN_DEVICE WholeHeadProducts(const SideRows<Traits>& own, int wave_row, int first_column)
      : first_column_(first_column), qk_copy_(qk_tile(0)), v_copy_(v_tile(0)) {
    const std::uint32_t passage = base_ + kOwnBytes;
    own_qk_.template fill<Traits::kThreads>(own.qk, base_, passage, wave_row);
    own_v_.template fill<Traits::kThreads>(own.v, base_ + OwnQk::kKeptBytes, passage, wave_row);
    if constexpr (Traits::kAddsDq) {
      sums_.prepare(own.qk, base_ + kSumsOffset, passage, wave_row, first_column);
    }
  }

  // Brings the first step's tiles.
  KILN_DEVICE void start(const Walk<Traits>& walk) {
    start_copies(walk);
    if constexpr (!Arch::kAsyncCopies) finish_copies();
  }

  // It starts with a barrier.
  KILN_DEVICE ScoreProducts<Traits> multiply(const Step<Traits>& /*step*/,
                                             const Walk<Traits>& next) {
    if constexpr (Arch::kAsyncCopies) finish_copies();
    Arch::sync_block();  // The step's tiles are in, and no wave is still in the last step.
    stage_ ^= Traits::kStages - 1;
    if constexpr (kCopiesAhead) start_copies(next);
    ScoreProducts<Traits> products{};
    mma_abt(products.s, own_qk_.rows(), qk_tile(stage_).plain());
    mma_abt(products.dp, own_v_.rows(), v_tile(stage_).plain());
    return products;
  }

  template <class Gradient>
  KILN_DEVICE void add_dv(Gradient& dv, const Scores& p, const Step<Traits>& /*step*/) const {
    Rounded rounded;
    rounded.convert(p);
    mma_ab(dv, rounded, v_tile(stage_).slice());
  }

  template <class Gradient>
  KILN_DEVICE void add_dqk(Gradient& d_qk, const Scores& ds, const Step<Traits>& /*step*/) const {
    Rounded rounded;
    rounded.convert(ds);
    if constexpr (Traits::kAddsDq) sums_.share(rounded);
    mma_ab(d_qk, rounded, qk_tile(stage_).slice());
  }

  KILN_DEVICE void end_step(const Step<Traits>& step, const Walk<Traits>& next) {
    // All of dS is in, and no wave still reads the step's tiles.
    if constexpr (Traits::kAddsDq || Traits::kStages == 1) Arch::sync_block();
    if constexpr (!kCopiesAhead) start_copies(next);
    // Later, the wait for these loads would also be one for the atomic adds.
    if constexpr (!Arch::kAsyncCopies) finish_copies();
    if constexpr (Traits::kAddsDq) sums_.add_to(step.dq_sums.from_column(first_column_));
  }

 private:
  KILN_DEVICE void start_copies(const Walk<Traits>& walk) {
    if constexpr (Traits::kStages == 2) {
      qk_copy_.aim_at(qk_tile(stage_ ^ 1));
      v_copy_.aim_at(v_tile(stage_ ^ 1));
    }
    qk_copy_.start_if(!walk.has_ended(), walk.rows().qk);
    v_copy_.start_if(!walk.has_ended(), walk.rows().v);
  }

  KILN_DEVICE void finish_copies() {
    qk_copy_.finish();
    v_copy_.finish();
  }

  KILN_DEVICE QkTile qk_tile(int stage) const {
    return {base_ + kOwnBytes + stage * kStageBytes, first_column_};
  }
  KILN_DEVICE VTile v_tile(int stage) const {
    return {qk_tile(stage).base + QkTile::kBytes, first_column_};
  }

  std::uint32_t base_ = Arch::shared_base();
  int first_column_;
  int stage_ = 0;
  OwnQk own_qk_;
  OwnV own_v_;
  Copy<QkTile> qk_copy_;
  Copy<VTile> v_copy_;
  Sums sums_;
};

}  // namespace kiln

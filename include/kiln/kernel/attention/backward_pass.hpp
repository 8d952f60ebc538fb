// A pass of the portable backward pipeline, in terms that fit both of its sides.
//
// A block owns some rows of one side, and steps along the other. Each side has a tensor for S and
// one for dP: K and V for the keys, Q and dO for the queries.
#pragma once

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/kernel/attention/tile_order.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

template <class Instance, Side kOwnSide>
struct PassTraits : BackwardTraits<Instance> {
  using Call = BackwardTraits<Instance>;
  static constexpr Side kSide = kOwnSide;
  static constexpr bool kOfKeys = kSide == Side::kKeys;
  static constexpr int kRows = Call::kBlockN;
  static constexpr int kStep = Call::kBlockM;
  static constexpr int kWaveRows = kRows / Call::kWaves;
  static constexpr int kThreads = Call::kWaves * Call::Arch::kWaveSize;
  static constexpr bool kAddsDq = kOfKeys && Call::kDeterministic == Feature::kOff;
  // A block's columns of dK or dQ, and of dV. Wider gradients take several blocks.
  static constexpr int kQkColumns = min_of(Call::kHeadDimQk, Call::kColumns*(kOfKeys ? 1 : 2));
  static constexpr int kVColumns = min_of(Call::kHeadDimV, Call::kColumns);
  static constexpr bool kSliced = kQkColumns < Call::kHeadDimQk;

  template <int kWidth>
  using Accumulator = AccumulatorTile<typename Call::Arch, kWaveRows, kWidth>;
  using Scores = Accumulator<kStep>;
};

// The parameters of its launch. A head's row blocks in `order` are its tiles, slice by slice. With
// total_keys, those of the keys run on through all sequences.
struct PassParams {
  BackwardParams call;
  ChipletOrder order;
  unsigned first_block;
  int tiles;
  int slices;
};

// Some rows of one side's two tensors.
template <class Traits>
struct SideRows {
  GlobalTile<const typename Traits::Element> qk;
  GlobalTile<const typename Traits::Element> v;

  KILN_DEVICE static SideRows of(Side side, const HeadTensors<Traits>& tensors) {
    if (side == Side::kKeys) return {tensors.k(), tensors.v()};
    return {tensors.q(), tensors.d_o()};
  }
  KILN_DEVICE SideRows from_row(int row) const { return {qk.from_row(row), v.from_row(row)}; }
};

template <class Traits>
struct ScoreProducts {
  typename Traits::Scores s;
  typename Traits::Scores dp;
};

// A block of the other side, in one query head.
template <class Traits>
struct Step {
  SequenceHead head;
  int block;
  SideRows<Traits> rows;
  GlobalTile<float> dq_sums;
};

// Goes through the blocks of each head that the own rows serve. There is at least one.
template <class Traits>
class Walk {
 public:
  KILN_DEVICE Walk(const HeadTensors<Traits>& own, const BlockRange& blocks)
      : head_(own.head),
        blocks_(blocks),
        later_heads_(Traits::kOfKeys ? own.params.heads_per_gradient - 1 : 0),
        tensors_(SideRows<Traits>::of(Traits::kOfKeys ? Side::kQueries : Side::kKeys, own)),
        lse_(own.lse()),
        delta_(own.delta()),
        dq_sums_(own.dq_sums()) {}

  // Once it has ended it still lies within the tensors.
  KILN_DEVICE void advance(const BackwardParams& call) {
    if (++index_ < blocks_.count()) return;
    index_ = 0;
    if (--later_heads_ < 0 || !Traits::kOfKeys) return;
    const BackwardParams& params = Traits::Arch::reloaded(call);
    ++head_.head;
    tensors_.qk.data += params.forward.q.head_stride;
    tensors_.v.data += params.d_o.head_stride;
    lse_ += params.forward.lse.head_stride;
    delta_ += params.delta.head_stride;
    dq_sums_.data += params.dq_sums.head_stride;
  }

  KILN_DEVICE bool has_ended() const { return later_heads_ < 0; }
  KILN_DEVICE bool starts_head() const { return index_ == 0; }
  KILN_DEVICE const SequenceHead& head() const { return head_; }

  KILN_DEVICE Step<Traits> step() const {
    return {head_, blocks_[index_], rows(), dq_sums_.from_row(first_row())};
  }
  KILN_DEVICE SideRows<Traits> rows() const { return tensors_.from_row(first_row()); }
  KILN_DEVICE const float* lse() const { return lse_ + first_row(); }
  KILN_DEVICE const float* delta() const { return delta_ + first_row(); }

 private:
  KILN_DEVICE int first_row() const { return blocks_[index_] * Traits::kStep; }

  SequenceHead head_;
  BlockRange blocks_;
  int later_heads_;
  int index_ = 0;
  // From the head's first row.
  SideRows<Traits> tensors_;
  const float* lse_;
  const float* delta_;
  GlobalTile<float> dq_sums_;
};

}  // namespace kiln

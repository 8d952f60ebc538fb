// Backward's first kernel: each query's delta, (1 − probability) · Σ dO∘O. Each block also zeroes
// an equal share of the workspace's sums, whatever their layout.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/kernel/launch_overlap.hpp"
#include "kiln/tile/functions.hpp"
#include "kiln/tile/lanes.hpp"

namespace kiln {

template <class Instance>
struct BackwardDot {
  using Traits = BackwardTraits<Instance>;
  using Arch = typename Traits::Arch;
  using Params = QueryRowsPerBlock;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerCu = 4;
  static constexpr int kSharedBytes = 0;
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;

  KILN_DEVICE static void run(const Params& params) {
    join_stream<Arch>();
    SequenceHead head;
    int first_row = 0;
    if (params.locate<Arch, Traits::kGroupMode>(head, first_row)) {
      if (params.call.dot_zeroes_dq) zero_unseen_dq(params.call, head, first_row);
      store_deltas(params.call, head, first_row);
    }
    const std::int64_t first = (params.first_block + Arch::block_index()) * params.zeroed_per_block;
    const std::int64_t end = min_of(first + params.zeroed_per_block, params.call.zeroed_vectors);
    for (std::int64_t i = first + Arch::thread_index(); i < end; i += kThreads) {
      Arch::store_global(params.call.zeroed + i, {});
    }
  }

 private:
  using Element = typename Traits::Element;
  using Input = GlobalTile<const Element>;
  static constexpr int kLanesPerRow = Traits::kHeadDimV % 64 == 0 ? 8 : 4;
  static constexpr int kSpan = kLanesPerRow * kVectorElements;
  static constexpr int kRowsAtOnce = kThreads / kLanesPerRow;
  static constexpr int kPasses = Params::kRows / kRowsAtOnce;
  // So many columns are read before any is used.
  static constexpr int kChunk = Traits::kGeneral ? kSpan : Traits::kHeadDimV;

  KILN_DEVICE static void store_deltas(const BackwardParams& params, const SequenceHead& head,
                                       int first_row) {
    const HeadTensors<Traits> tensors{params, head};
    const Input o = tensors.o().from_row(first_row);
    const Input d_o = tensors.d_o().from_row(first_row);
    const int own_row = Arch::thread_index() / kLanesPerRow;
    const int member = Arch::thread_index() % kLanesPerRow;
    float sums[kPasses]{};
    KILN_NO_UNROLL
    for (int first = 0; first < o.columns; first += kChunk) {
      constexpr int kPieces = kPasses * kChunk / kSpan;
      Piece<const Element> pieces[kPieces][2];
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        const int row = own_row + i % kPasses * kRowsAtOnce;
        const int column = first + i / kPasses * kSpan + member * kVectorElements;
        pieces[i][0] = o.vectors ? o.load(row, column) : o.gather(row, column);
        pieces[i][1] = d_o.vectors ? d_o.load(row, column) : d_o.gather(row, column);
      }
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i) sums[i % kPasses] += dot(pieces[i][0], pieces[i][1]);
    }
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const float sum = sum_of_lanes<Arch, kLanesPerRow>(sums[pass]);
      const int row = own_row + pass * kRowsAtOnce;
      if (member == 0 && row < o.rows) {
        tensors.delta()[first_row + row] = sum * (1.F - params.forward.dropout.probability);
      }
    }
  }

  // dQ has `vectors` here.
  KILN_DEVICE static void zero_unseen_dq(const BackwardParams& params, const SequenceHead& head,
                                         int first_row) {
    if (key_blocks_of<Traits, Params::kRows, 1>(params.forward, head, first_row).count() > 0)
      return;
    const auto dq = HeadTensors<Traits>{params, head}.dq().from_row(first_row);
    for (int row = Arch::thread_index() / kLanesPerRow; row < min_of(dq.rows, Params::kRows);
         row += kRowsAtOnce) {
      for (int column = Arch::thread_index() % kLanesPerRow * kVectorElements; column < dq.columns;
           column += kSpan) {
        Arch::store_global(dq.from_row(row).data + column, {});
      }
    }
  }

  KILN_DEVICE static float dot(const Piece<Element>& a, const Piece<Element>& b) {
    using Elements = Array<Element, kVectorElements>;
    float sum = 0.F;
    KILN_UNROLL
    for (int i = 0; i < kVectorElements; ++i) {
      sum = Arch::fma(float_of<Arch>(bit_cast<Elements>(a)[i]),
                      float_of<Arch>(bit_cast<Elements>(b)[i]), sum);
    }
    return sum;
  }
};

}  // namespace kiln

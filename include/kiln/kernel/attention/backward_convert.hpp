// Scales and rounds the float sums of dQ, after a main kernel that adds them up but does not write
// dQ itself. Such a kernel always has 16-bit elements in whole vectors.
#pragma once

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/kernel/launch_overlap.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

template <class Instance>
struct BackwardConvert {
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
    if (!params.locate<Arch, Traits::kGroupMode>(head, first_row)) return;
    const HeadTensors<Traits> tensors{params.call, head};
    const auto sums = tensors.dq_sums().from_row(first_row).template as<const Fp32>();
    const auto dq = tensors.dq().from_row(first_row);
    const int splits = params.call.dq_split_stride == 0
                           ? 1
                           : ceil_div(head.keys.length, params.call.dq_split_keys);
    KILN_NO_UNROLL
    for (int first = 0; first < dq.columns; first += kChunk) {
      convert(params.call, dq.from_column(first), sums.from_column(first), splits);
    }
  }

 private:
  using Element = typename Traits::Element;
  // So many columns are read before any is written.
  static constexpr int kChunk = min_of(Traits::kHeadDimQk, 128);
  static constexpr int kAcross = kChunk / kVectorElements;
  static constexpr int kPieces = Params::kRows * kAcross / kThreads;

  KILN_DEVICE static void convert(const BackwardParams& params, const GlobalTile<Element>& dq,
                                  GlobalTile<const Fp32> sums, int splits) {
    const auto row_of = [](int i) { return (i * kThreads + Arch::thread_index()) / kAcross; };
    const auto column_of = [](int i) {
      return (i * kThreads + Arch::thread_index()) % kAcross * kVectorElements;
    };
    using Floats = Array<float, kVectorElements>;
    Floats totals[kPieces]{};
    KILN_NO_UNROLL
    for (int split = 0; split < splits; ++split, sums.data += params.dq_split_stride) {
      Floats terms[kPieces];
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i)
        terms[i] = bit_cast<Floats>(sums.load(row_of(i), column_of(i)));
      KILN_UNROLL
      for (int i = 0; i < kPieces * kVectorElements; ++i) {
        totals[i / kVectorElements][i % kVectorElements] +=
            terms[i / kVectorElements][i % kVectorElements];
      }
    }
    KILN_UNROLL
    for (int i = 0; i < kPieces; ++i) {
      Vector vector;
      KILN_UNROLL
      for (int word = 0; word < 4; ++word) {
        vector[word] = pack_output<Arch, Element>(totals[i][2 * word] * params.qk_gain,
                                                  totals[i][2 * word + 1] * params.qk_gain);
      }
      store_vector<Arch, Params::kRows>(dq, row_of(i), column_of(i), vector);
    }
  }
};

}  // namespace kiln

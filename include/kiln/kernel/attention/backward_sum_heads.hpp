// Adds up the parts of dK and dV in a fixed order, after a main kernel that shared a group of query
// heads, or their rows, among several blocks. It serves both 16-bit types, in whole vectors.
#pragma once

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/kernel/launch_overlap.hpp"
#include "kiln/tile/functions.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

template <class Instance>
struct SumHeads {
  using Arch = typename Instance::Arch;
  struct Params {
    BackwardParams call;
    unsigned first_block;
    unsigned blocks_per_head;
  };

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerCu = 3;
  static constexpr int kSharedBytes = 0;
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;
  static constexpr int kRows = 16;  // That a block takes at a time.

  KILN_DEVICE static void run(const Params& params) {
    join_stream<Arch>();
    const BackwardParams& call = params.call;
    const unsigned block = params.first_block + Arch::block_index();
    const auto index = static_cast<int>(block / params.blocks_per_head);
    const int heads = call.forward.num_heads_q / call.heads_per_gradient;
    SequenceHead head;
    if (!locate_head<Feature::kDynamic>(call.forward, index / heads, index % heads, head)) return;
    const int own_row = Arch::thread_index() / kLanesPerRow;
    for (int row = static_cast<int>(block % params.blocks_per_head) * kRows + own_row;
         row < head.keys.length; row += static_cast<int>(params.blocks_per_head) * kRows) {
      if (call.forward.out_dtype == DataType::kFp16) {
        sum_rows<Fp16>(call, head, row);
      } else {
        sum_rows<Bf16>(call, head, row);
      }
    }
  }

 private:
  static constexpr int kLanesPerRow = kThreads / kRows;

  template <class T>
  KILN_DEVICE static void sum_rows(const BackwardParams& call, const SequenceHead& head, int row) {
    const auto sum = [&]<class Part>(Part, const GradientParts& parts, int count) {
      sum_row<T, Part>(call.dk, parts.dk, count, head, row, call.forward.head_dim_qk);
      sum_row<T, Part>(call.dv, parts.dv, count, head, row, call.forward.head_dim_v);
    };
    if (call.query_parts.count > 1) {
      sum(Fp32{}, call.query_parts, call.heads_per_gradient * call.query_parts.count);
    } else {
      sum(T{}, call.head_parts, call.head_parts.count);
    }
  }

  template <class T, class Part>
  KILN_DEVICE static void sum_row(const TensorView<void>& gradient, const TensorView<void>& parts,
                                  int count, const SequenceHead& head, int row, int columns) {
    T* const sum = head.slice<T>(gradient, head.head, head.keys, columns, true).from_row(row).data;
    for (int column = Arch::thread_index() % kLanesPerRow * kVectorElements; column < columns;
         column += kLanesPerRow * kVectorElements) {
      float sums[kVectorElements]{};
      for (int part = 0; part < count; ++part) {
        const auto source =
            head.slice<Part>(parts, head.head * count + part, head.keys, columns, true);
        const auto terms =
            bit_cast<Array<Part, kVectorElements>>(source.from_row(row).load(0, column));
        KILN_UNROLL
        for (int i = 0; i < kVectorElements; ++i) sums[i] += float_of<Arch>(terms[i]);
      }
      Vector vector;
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) vector[i] = pack_output<Arch, T>(sums[2 * i], sums[2 * i + 1]);
      Arch::store_global(sum + column, vector);
    }
  }
};

}  // namespace kiln

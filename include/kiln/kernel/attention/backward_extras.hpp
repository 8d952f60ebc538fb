// Three small kernels that only some backward calls need: zeros for padding, the sink logits'
// gradients, and dropout's random bytes. They serve every data type.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_dropout.hpp"
#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/tile/functions.hpp"
#include "kiln/tile/lanes.hpp"

namespace kiln {

// Zeroes the gradients of what belongs to no sequence. A block takes the gap behind one sequence,
// in one head. After the sequences comes the gap ahead of the first.
template <class Instance>
struct PaddingZeros {
  using Arch = typename Instance::Arch;
  struct Params {
    BackwardParams call;
    unsigned first_block;
  };

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerCu = 4;
  static constexpr int kSharedBytes = 0;

  KILN_DEVICE static void run(const Params& params) {
    const BackwardParams& call = params.call;
    const ForwardParams& forward = call.forward;
    const unsigned block = params.first_block + Arch::block_index();
    const auto gap = static_cast<int>(block / forward.num_heads_q);
    const auto head = static_cast<int>(block % forward.num_heads_q);
    const int batch = forward.queries.starts != nullptr ? 0 : gap;

    const RowRange queries = rows_of_gap(forward.queries, gap, forward.batch, call.total_queries);
    zero(call, call.dq, batch, head, queries, 0, forward.head_dim_qk);
    if (head < forward.num_heads_q / call.heads_per_gradient) {
      const RowRange keys = rows_of_gap(forward.keys, gap, forward.batch, call.total_keys);
      zero(call, call.dk, batch, head, keys, 0, forward.head_dim_qk);
      zero(call, call.dv, batch, head, keys, 0, forward.head_dim_v);
    }
    if (call.dbias.data == nullptr) return;
    zero(call, call.dbias, batch, head, queries, 0, forward.keys.max_length);
    SequenceHead own;
    if (gap < forward.batch && locate_head<Feature::kDynamic>(forward, gap, head, own)) {
      zero(call, call.dbias, batch, head, own.queries, own.keys.length, forward.keys.max_length);
    }
  }

 private:
  KILN_DEVICE static RowRange rows_of_gap(const Sequences& sequences, int gap, int batch,
                                          int total) {
    const bool packed = sequences.starts != nullptr;
    if (gap == batch)
      return {0, !packed ? 0 : batch == 0 ? total : min_of(sequences.starts[0], total)};
    const RowRange rows = RowRange::of<Feature::kDynamic>(sequences, gap);
    int end = sequences.max_length;
    if (packed) end = gap + 1 == batch ? total : min_of(sequences.starts[gap + 1], total);
    return {rows.start + rows.length, end - rows.start - rows.length};
  }

  // A wave takes a row at a time, in pieces of two bytes.
  KILN_DEVICE static void zero(const BackwardParams& call, const TensorView<void>& tensor,
                               int batch, int head, RowRange rows, int first_column,
                               int end_column) {
    const int pieces = call.forward.out_dtype == DataType::kFp32 ? 2 : 1;
    for (int row = Arch::thread_index() / Arch::kWaveSize; row < rows.length;
         row += kThreads / Arch::kWaveSize) {
      auto* const line = static_cast<std::uint16_t*>(tensor.data) +
                         pieces * (batch * tensor.batch_stride + head * tensor.head_stride +
                                   (rows.start + row) * tensor.row_stride);
      for (int i = first_column * pieces + Arch::lane(); i < end_column * pieces;
           i += Arch::kWaveSize) {
        line[i] = 0;
      }
    }
  }
};

// A sink logit's gradient is −Σ exp(logit − LSE) · D over its head's rows. A block sums one head's,
// always in the same order.
template <class Instance>
struct SinkGradients {
  using Arch = typename Instance::Arch;
  struct Params {
    BackwardParams call;
    unsigned first_block;
    int threads_per_sequence;  // A power of two.
  };

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = 512;
  static constexpr int kBlocksPerCu = 1;
  static constexpr int kWaves = kThreads / Arch::kWaveSize;
  static constexpr int kSharedBytes = kWaves * sizeof(float);

  KILN_DEVICE static void run(const Params& params) {
    const auto head = static_cast<int>(params.first_block + Arch::block_index());
    const float sum = sum_of_lanes<Arch, Arch::kWaveSize>(own_sum(params, head));
    if (Arch::lane() == 0) {
      Arch::store_shared_scalar(place_of(Arch::thread_index() / Arch::kWaveSize),
                                bit_cast<std::uint32_t>(sum));
    }
    Arch::sync_block();
    const float total = sum_of_lanes<Arch, kWaves>(
        bit_cast<float>(Arch::template load_shared<1>(place_of(Arch::lane() % kWaves))));
    if (Arch::thread_index() == 0) params.call.d_sink_logits[head] = total * params.call.v_gain;
  }

 private:
  KILN_DEVICE static std::uint32_t place_of(int wave) {
    return Arch::shared_base() + wave * sizeof(float);
  }

  KILN_DEVICE static float own_sum(const Params& params, int index) {
    const ForwardParams& forward = params.call.forward;
    const int team = params.threads_per_sequence;
    float sum = 0.F;
    for (int sequence = Arch::thread_index() / team; sequence < forward.batch;
         sequence += kThreads / team) {
      SequenceHead head;
      if (!locate_head<Feature::kDynamic>(forward, sequence, index, head)) continue;
      const HeadTensors<BackwardTraits<Instance>> tensors{params.call, head};
      for (int row = Arch::thread_index() % team; row < head.queries.length; row += team) {
        const float lse = tensors.lse()[row];
        const float term =
            times_exp_of_difference<Arch>(tensors.delta()[row], forward.sink_logits[index], lse);
        sum -= lse == -kInfinity ? 0.F : term;
      }
    }
    return sum;
  }
};

// Writes dropout's random bytes, as forward does.
template <class Instance>
struct RandomBytes {
  using Arch = typename Instance::Arch;
  using Params = QueryRowsPerBlock;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kWaveRows = DropoutStream<Arch>::kSide;
  static constexpr int kThreads = Params::kRows / kWaveRows * Arch::kWaveSize;
  static constexpr int kBlocksPerCu = 4;
  static constexpr int kSharedBytes = 0;

  KILN_DEVICE static void run(const Params& params) {
    SequenceHead head;
    int first_row = 0;
    if (!params.locate<Arch, Feature::kDynamic>(head, first_row)) return;
    first_row += Arch::uniform(Arch::thread_index() / Arch::kWaveSize) * kWaveRows;
    using Dropout = WaveDropout<DropoutTraits<Arch, Feature::kOn, kWaveRows, kWaveRows>>;
    Dropout(params.call.forward, head, first_row).report(params.call.forward, head);
  }
};

}  // namespace kiln

// Forward attention in float64, and the rule that says whether a kernel's answer is right
// (docs/testing.md). Link kiln_reference.
//
// Both functions take a valid call whose pointers are ALL to host memory, even device_seed:
//
//   const auto expected = reference::attention_forward(host_args, reference::Processor::kDevice);
//   ... run the kernel, and copy its outputs to where host_args points ...
//   const auto verdict = reference::compare(expected, host_args, arithmetic);
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/attention.hpp"
#include "kiln/reference/verdict.hpp"

namespace kiln::reference {

// Where the arithmetic runs. In an emulator build the device is the CPU.
enum class Processor { kCpu, kDevice };

// One sequence's queries or keys.
struct Extent {
  std::int32_t batch;  // Steps by batch_stride: 0 in group mode.
  std::int32_t first_row;
  std::int32_t length;
};

Extent extent_of(const Sequences& sequences, int batch);

// Calls visit(sequence, its extent, head, row), in the order of a result's rows.
template <class Visit>
void for_each_row(const Sequences& side, int batch, int heads, const Visit& visit) {
  for (int sequence = 0; sequence < batch; ++sequence) {
    const Extent extent = extent_of(side, sequence);
    for (int head = 0; head < heads; ++head) {
      for (int row = 0; row < extent.length; ++row) visit(sequence, extent, head, row);
    }
  }
}

// One sequence's keys in a cache.
struct Keys {
  KvCache cache;
  int sequence;
  Extent extent;  // As if its rows were not paged.

  Extent row(int key) const;
};

Keys keys_of(const Sequences& keys, const KvCache& cache, int sequence);

inline DataType cache_type(const AttentionArgs& args) { return args.kv_dtype.value_or(args.dtype); }

// The byte that decides whether dropout keeps this score.
int random_byte(const AttentionArgs& args, int sequence, int head, int query, int key);

// The sizes that a row's rounding errors are proportional to.
struct RowSizes {
  std::int32_t keys;  // That it sees.
  double products;    // No |scale| · Σ|q·k| is larger.
  double agreeing;    // Nor any |scale| · (Σq·k)² / Σ|q·k|. Only for 8-bit keys.
  double addends;     // The mean of |bias| + |ALiBi| and of |sink logit|, weighted by the softmax.
  double values;      // No |v| is larger, after its descale and dropout's gain.
};

// A row is one query of one head. Rows are ordered by sequence, head and query, without padding.
// Those of skipped sequences are here too.
struct AttentionResult {
  std::vector<double> o;    // [row, head_dim_v]; saturated if the output has 8 bits.
  std::vector<double> lse;  // [row]; −∞ where the softmax is empty.
  std::vector<RowSizes> sizes;
  // 16 and 32 bits. The largest error of plain attention, which rounds after each step to the input
  // type, as PyTorch's eager attention does, but never overflows.
  double plain_error = 0;
  double o_bound = 0;  // Twice that, plus one unit in the last place of the largest output.
  // 8-bit keys and values. [row, head_dim_v]: what O would be with |V| for V.
  std::vector<double> o_sizes;
};

// Ignores the outputs in args. Throws std::runtime_error if the device fails.
AttentionResult attention_forward(const AttentionArgs& args, Processor processor = Processor::kCpu);

// Judges args.o, and the LSE, the random bytes and the partial states if they are given. However
// the keys were cut, the states must merge into O and the LSE. A row with an empty softmax must be
// exactly 0 and −∞. Skipped sequences are not looked at.
Verdict compare(const AttentionResult& expected, const AttentionArgs& args,
                Arithmetic arithmetic = {});

}  // namespace kiln::reference

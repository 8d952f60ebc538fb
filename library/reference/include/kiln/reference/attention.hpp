// Forward attention in float64, and the rule that says whether a kernel's answer is right
// (docs/testing.md). Link kiln_reference.
//
// Both functions take a valid call whose pointers, the length arrays' too, are all to HOST memory:
//
//   const auto expected = reference::attention_forward(host_args, reference::Processor::kDevice);
//   ... run the kernel, and copy its O and LSE to host_args.o and host_args.lse ...
//   const auto verdict = reference::compare(expected, host_args);
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/attention.hpp"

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

// A row is one query of one head. Rows are ordered by sequence, head and query, without padding.
struct AttentionResult {
  std::vector<double> o;          // [row, head_dim_v]
  std::vector<double> lse;        // [row]; −∞ where the row sees no key.
  std::vector<double> lse_bound;  // [row]; what float32 arithmetic can lose.
  // The largest error of plain attention, which rounds Q·Kᵀ, the scores, the probabilities and the
  // output to the input type, as PyTorch's eager attention does, but never overflows.
  double plain_error = 0;
  double o_bound = 0;  // Twice that, plus one unit in the last place of the largest output.
};

// Ignores args.o and args.lse. Throws std::runtime_error if the device fails.
AttentionResult attention_forward(const AttentionArgs& args, Processor processor = Processor::kCpu);

struct Verdict {
  double o_error = 0;    // The largest; infinite if an output is NaN.
  double o_ratio = 0;    // o_error over its bound.
  double lse_ratio = 0;  // The largest of the rows' errors over their bounds.
  std::string failure;   // How many values are wrong, and the first of them.

  bool ok() const { return failure.empty(); }
};

// Judges args.o, and args.lse if it is given. A row with no key must be exactly 0 and −∞.
Verdict compare(const AttentionResult& expected, const AttentionArgs& args);

}  // namespace kiln::reference

// The gradients of attention in float64, and the rule that says whether a kernel's are right
// (docs/testing.md). As in attention.hpp, calls are valid and ALL their pointers are to host
// memory.
#pragma once

#include <vector>

#include "kiln/attention_backward.hpp"
#include "kiln/reference/attention.hpp"

namespace kiln::reference {

// Rows are ordered by sequence, head and row, without padding. Those of skipped sequences are here
// too. A gradient that the call does not ask for is empty.
template <class T>
struct PerGradient {
  T dq{};     // [query row, head_dim_qk]
  T dk{};     // [key row, head_dim_qk]
  T dv{};     // [key row, head_dim_v]
  T dbias{};  // [query row, the keys of its own sequence]
  T dsink{};  // [num_heads_q]
};

struct Gradient {
  std::vector<double> values{};
  std::vector<bool> masked{};  // No visible score reaches these values, so they are exactly 0.
  // The largest error of PyTorch's autograd on plain attention, which rounds after each step to the
  // input type, but never overflows.
  double plain_error = 0;
  double bound = 0;  // Three times that, plus one unit in the last place of the largest value.
};

using GradientResult = PerGradient<Gradient>;

// Reads neither O nor the LSE. Throws std::runtime_error if the device fails.
GradientResult attention_gradients(const AttentionBackwardArgs& args,
                                   Processor processor = Processor::kCpu);

enum class Rule {
  kThreeTimes,
  // An element may be further off by what the roundings of a fused kernel can explain. That is for
  // calls on which plain attention is exact by luck: with one key, its dS is exactly 0.
  kThreeTimesOrRoundings,
};

// Judges the gradients, and `delta` and the random bytes if they are given. Skipped sequences are
// not looked at. A sink logit's gradient is a single number, so it always has the wider rule.
Verdict compare(const GradientResult& expected, const AttentionBackwardArgs& args, Rule rule,
                Arithmetic arithmetic = {}, Processor processor = Processor::kCpu);

}  // namespace kiln::reference

// A backward call as two forward problems over the same rows.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/reference/gradients.hpp"
#include "problem.hpp"

namespace kiln::reference {

// A row of dK and dV: one key, and the rows that add to it.
struct Column {
  std::int64_t first_row;
  std::int64_t end_row;
  std::int32_t key;
};

// One row's Σ dO·O, from the O that the call holds, and how far a sum in float32 can be from it.
struct Delta {
  double value;
  double error;
};

// What a kernel knows of a row only roughly.
struct RowDoubts {
  Delta delta;
  double score_error;        // Of a score, or of the LSE.
  double probability_error;  // Relative; with its rounding, and that of the sums that it joins.
};

struct GradientProblem {
  Problem scores{};
  // dO stands for Q, V for K and K for V. So its first product is dO·Vᵀ, and its second dS·K.
  Problem mirror{};
  std::vector<Column> columns{};           // In the order of their rows.
  std::vector<std::int64_t> dbias_rows{};  // Where each row starts, then the end. Or empty.
  std::vector<RowDoubts> doubts{};         // For Companion::kSizes, which then bounds the errors.
};

using Gradients = PerGradient<std::vector<double>>;

// dK and dV are not yet rounded, and dsink has a term for each row.
struct GradientSolution {
  Gradients exact;
  Gradients companion;
};

GradientSolution evaluate(const GradientProblem& problem, Processor processor);

// How far the roundings of a fused kernel can move each value. It reads the call's O.
Gradients rounding_errors(const AttentionBackwardArgs& args, Arithmetic arithmetic,
                          Processor processor);

Delta delta_of(const AttentionBackwardArgs& args, const Extent& queries, int head, int query);

inline bool is_skipped(const AttentionArgs& args, int sequence) {
  return args.skip_up_to > 0 && extent_of(args.queries, sequence).length <= args.skip_up_to;
}

inline int key_gradient_heads(const AttentionBackwardArgs& args) {
  return args.gradients_per_query_head ? args.forward.num_heads_q : args.forward.num_heads_kv;
}

}  // namespace kiln::reference

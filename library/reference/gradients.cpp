// Gathers a backward call into a GradientProblem, and turns its solution into the result.
#include "kiln/reference/gradients.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "functions.hpp"
#include "gradient_problem.hpp"
#include "kiln/reference/bounds.hpp"

namespace kiln::reference {
namespace {

// Appends the transpose of a matrix [depth, width], and returns where that starts.
std::int64_t add_transpose(const float* matrix, int depth, int width, std::vector<float>& to) {
  const std::int64_t first = std::ssize(to);
  to.resize(first + width * whole_strips(depth));
  for (int i = 0; i < depth; ++i) {
    for (int j = 0; j < width; ++j) {
      to[first + strip_index(width, j, i)] = matrix[strip_index(depth, i, j)];
    }
  }
  return first;
}

Problem mirror_of(const Problem& scores, const AttentionBackwardArgs& args) {
  const AttentionArgs& forward = args.forward;
  Problem mirror{.settings = scores.settings, .max_seqlen_k = scores.max_seqlen_k};
  std::swap(mirror.settings.head_dim_qk, mirror.settings.head_dim_v);
  const int ratio = forward.num_heads_q / forward.num_heads_kv;
  std::int64_t k_offset = 0;
  std::int64_t v_offset = 0;
  const auto add_row = [&](int, const Extent& queries, int head, int query) {
    Row& row = mirror.rows.emplace_back(scores.rows[mirror.rows.size()]);
    if (query == 0 && head % ratio == 0) {
      k_offset =
          add_transpose(scores.v.data() + row.v_offset, row.seqlen_k, forward.head_dim_v, mirror.k);
      v_offset = add_transpose(scores.k.data() + row.k_offset, forward.head_dim_qk, row.seqlen_k,
                               mirror.v);
    }
    row.k_offset = k_offset;
    row.v_offset = v_offset;
    const std::int64_t first = row_offset(args.d_o, queries, head, query);
    for (int c = 0; c < forward.head_dim_v; ++c) {
      mirror.q.push_back(value_at(forward.dtype, args.d_o.data, first + c));
    }
  };
  for_each_row(forward.queries, forward.batch, forward.num_heads_q, add_row);
  return mirror;
}

std::vector<Column> columns_of(const AttentionBackwardArgs& args) {
  const AttentionArgs& forward = args.forward;
  const int heads = key_gradient_heads(args);
  std::vector<Column> columns;
  std::int64_t first_row = 0;
  for (int sequence = 0; sequence < forward.batch; ++sequence) {
    const std::int64_t queries = extent_of(forward.queries, sequence).length;
    const std::int64_t rows = queries * (forward.num_heads_q / heads);
    const int keys = extent_of(forward.keys, sequence).length;
    for (int head = 0; head < heads; ++head, first_row += rows) {
      for (int key = 0; key < keys; ++key) columns.push_back({first_row, first_row + rows, key});
    }
  }
  return columns;
}

GradientProblem gather_gradients(const AttentionBackwardArgs& args) {
  GradientProblem problem{.scores = gather(args.forward), .columns = columns_of(args)};
  problem.mirror = mirror_of(problem.scores, args);
  for (Problem* each : {&problem.scores, &problem.mirror}) each->q.resize(each->q.size() + kStrip);
  if (args.dbias.data == nullptr) return problem;
  problem.dbias_rows = {0};
  for (const Row& row : problem.scores.rows) {
    problem.dbias_rows.push_back(problem.dbias_rows.back() + row.seqlen_k);
  }
  return problem;
}

void sum_sink_terms(const AttentionBackwardArgs& args, Gradients& gradients) {
  const AttentionArgs& forward = args.forward;
  std::vector<double> sums(forward.num_heads_q);
  auto term = gradients.dsink.begin();
  for_each_row(forward.queries, forward.batch, forward.num_heads_q,
               [&](int sequence, const Extent&, int head, int) {
                 if (!is_skipped(forward, sequence)) sums[head] += *term;
                 ++term;
               });
  gradients.dsink = args.d_sink_logits != nullptr ? sums : std::vector<double>{};
}

GradientSolution solve(const GradientProblem& problem, const AttentionBackwardArgs& args,
                       Processor processor) {
  GradientSolution solution = evaluate(problem, processor);
  sum_sink_terms(args, solution.exact);
  sum_sink_terms(args, solution.companion);
  return solution;
}

Gradient measured(std::vector<double> exact, const std::vector<double>& plain, DataType type) {
  const Format format = format_of(type);
  Gradient gradient{.masked = std::vector<bool>(exact.size())};
  double largest = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    largest = std::max(largest, std::abs(exact[i]));
    gradient.plain_error =
        std::max(gradient.plain_error, std::abs(round_to(format, plain[i]) - exact[i]));
  }
  gradient.bound = 3 * gradient.plain_error + unit_in_last_place(type, largest);
  gradient.values = std::move(exact);
  return gradient;
}

bool sees(const Row& row, int key) {
  return key < row.sink_end || (key >= row.window_start && key < row.end_key);
}

void mark_masked(const GradientProblem& problem, GradientResult& result) {
  const auto mark = [](Gradient& gradient, std::int64_t index, int width) {
    std::fill_n(gradient.masked.begin() + index * width, width, true);
  };
  const Settings& settings = problem.scores.settings;
  const std::vector<Row>& rows = problem.scores.rows;
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    const Row& row = rows[i];
    if (row.sink_end == 0 && row.window_start == row.end_key) {
      mark(result.dq, i, settings.head_dim_qk);
    }
    for (int key = 0; !problem.dbias_rows.empty() && key < row.seqlen_k; ++key) {
      if (!sees(row, key)) mark(result.dbias, problem.dbias_rows[i] + key, 1);
    }
  }
  for (std::int64_t j = 0; j < std::ssize(problem.columns); ++j) {
    const Column& column = problem.columns[j];
    if (std::none_of(rows.begin() + column.first_row, rows.begin() + column.end_row,
                     [&](const Row& row) { return sees(row, column.key); })) {
      mark(result.dk, j, settings.head_dim_qk);
      mark(result.dv, j, settings.head_dim_v);
    }
  }
}

}  // namespace

GradientResult attention_gradients(const AttentionBackwardArgs& args, Processor processor) {
  const GradientProblem problem = gather_gradients(args);
  auto [exact, plain] = solve(problem, args, processor);
  const DataType type = args.forward.dtype;
  GradientResult result{measured(std::move(exact.dq), plain.dq, type),
                        measured(std::move(exact.dk), plain.dk, type),
                        measured(std::move(exact.dv), plain.dv, type),
                        measured(std::move(exact.dbias), plain.dbias, type),
                        measured(std::move(exact.dsink), plain.dsink, type)};
  mark_masked(problem, result);
  return result;
}

Delta delta_of(const AttentionBackwardArgs& args, const Extent& queries, int head, int query) {
  const AttentionArgs& forward = args.forward;
  const std::int64_t o = row_offset(forward.o, queries, head, query);
  const std::int64_t d_o = row_offset(args.d_o, queries, head, query);
  Delta delta{.value = 0, .error = 0x1p-126};
  for (int c = 0; c < forward.head_dim_v; ++c) {
    const double term = double{value_at(forward.dtype, forward.o.data, o + c)} *
                        value_at(forward.dtype, args.d_o.data, d_o + c);
    delta.value += term;
    delta.error += kFloatError * (forward.head_dim_v + 8) * std::abs(term);
  }
  return delta;
}

Gradients rounding_errors(const AttentionBackwardArgs& args, Arithmetic arithmetic,
                          Processor processor) {
  const AttentionArgs& forward = args.forward;
  const AttentionResult scores = attention_forward(forward, processor);
  const double last_place = unit_in_last_place(forward.dtype, 1);
  const double ratio = 1.0 * forward.num_heads_q / forward.num_heads_kv;
  GradientProblem problem = gather_gradients(args);
  problem.scores.settings.companion = problem.mirror.settings.companion = Companion::kSizes;
  const auto add_doubts = [&](int sequence, const Extent& queries, int head, int query) {
    const double score_error = RowBounds(scores, forward, arithmetic, problem.doubts.size()).lse();
    problem.doubts.push_back(
        {is_skipped(forward, sequence) ? Delta{} : delta_of(args, queries, head, query),
         score_error,
         std::expm1(std::min(2 * score_error, 64.0)) + last_place +
             kFloatError * ratio * queries.length});
  };
  for_each_row(forward.queries, forward.batch, forward.num_heads_q, add_doubts);
  Gradients errors = solve(problem, args, processor).companion;
  // Autograd rounds each query head's dK and dV before it adds them up, and so may a kernel.
  const int heads = forward.num_heads_q / key_gradient_heads(args);
  if (forward.dtype == DataType::kFp16 && heads > 1) {
    for (std::vector<double>* sums : {&errors.dk, &errors.dv}) {
      for (double& error : *sums) error += heads * 0x1p-25;
    }
  }
  return errors;
}

}  // namespace kiln::reference

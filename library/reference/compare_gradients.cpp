// Holds a kernel's gradients against the reference's.
#include <algorithm>
#include <cstddef>
#include <sstream>
#include <string>
#include <vector>

#include "gradient_problem.hpp"
#include "kiln/reference/bounds.hpp"
#include "kiln/reference/gradients.hpp"

namespace kiln::reference {
namespace {

class GradientJudge {
 public:
  // `slack` widens the bound of each element of the gradients for which it is not empty.
  static Verdict judge(const GradientResult& expected, const AttentionBackwardArgs& args,
                       const Gradients& slack) {
    const AttentionArgs& forward = args.forward;
    const int key_heads = key_gradient_heads(args);
    GradientJudge judge(args);
    if (forward.dropout.random_bytes.data != nullptr) judge.check_random_bytes();
    if (args.delta.data != nullptr) judge.check_delta();
    judge.check_rows("dV", args.dv, expected.dv, slack.dv, forward.keys, key_heads,
                     forward.head_dim_v);
    if (args.dbias.data != nullptr) {
      judge.check_rows("dbias", args.dbias, expected.dbias, slack.dbias, forward.queries,
                       forward.num_heads_q, 0);
    }
    judge.check_rows("dK", args.dk, expected.dk, slack.dk, forward.keys, key_heads,
                     forward.head_dim_qk);
    judge.check_rows("dQ", args.dq, expected.dq, slack.dq, forward.queries, forward.num_heads_q,
                     forward.head_dim_qk);
    if (args.d_sink_logits != nullptr) judge.check_sinks(expected.dsink, slack.dsink);
    return judge.finish();
  }

 private:
  using Slack = std::vector<double>;

  explicit GradientJudge(const AttentionBackwardArgs& args) : args_(args), forward_(args.forward) {}

  // A width of 0 is that of the sequence's keys.
  void check_rows(const char* name, const TensorView<void>& actual, const Gradient& expected,
                  const Slack& slack, const Sequences& side, int heads, int width) {
    std::size_t index = 0;
    const auto check_row = [&](int sequence, const Extent& extent, int head, int row) {
      const int columns = width != 0 ? width : extent_of(forward_.keys, sequence).length;
      const std::int64_t first = row_offset(actual, extent, head, row);
      for (int c = 0; c < columns && !is_skipped(forward_, sequence); ++c) {
        const double value = value_at(forward_.dtype, actual.data, first + c);
        check(value, expected.values[index + c], bound(expected, slack, index + c),
              [&] { return place(name, sequence, head, row) + ", column " + std::to_string(c); });
      }
      index += columns;
    };
    for_each_row(side, forward_.batch, heads, check_row);
  }

  void check_sinks(const Gradient& expected, const Slack& slack) {
    for (int head = 0; head < forward_.num_heads_q; ++head) {
      check(args_.d_sink_logits[head], expected.values[head], bound(expected, slack, head),
            [&] { return "The sink logit's gradient of head " + std::to_string(head); });
    }
  }

  void check_delta() {
    const LseView& actual = args_.delta;
    const double kept = 1 - forward_.dropout.probability;
    const auto check_row = [&](int sequence, const Extent& queries, int head, int query) {
      if (is_skipped(forward_, sequence)) return;
      const Delta delta = delta_of(args_, queries, head, query);
      check(actual.data[lse_offset(actual, queries, head, query)], kept * delta.value, delta.error,
            [&] { return place("delta", sequence, head, query); });
    };
    for_each_row(forward_.queries, forward_.batch, forward_.num_heads_q, check_row);
  }

  void check_random_bytes() {
    const TensorView<std::uint8_t>& actual = forward_.dropout.random_bytes;
    const auto check_row = [&](int sequence, const Extent& queries, int head, int query) {
      if (is_skipped(forward_, sequence)) return;
      const RandomBytes bytes = RandomBytes::of(forward_, sequence, head);
      for (int key = 0; key < extent_of(forward_.keys, sequence).length; ++key) {
        check(actual.data[row_offset(actual, queries, head, query) + key], bytes.at(query, key), 0,
              [&] { return place("A random byte", sequence, head, query); });
      }
    };
    for_each_row(forward_.queries, forward_.batch, forward_.num_heads_q, check_row);
  }

  Verdict finish() {
    if (wrong_ > 1) verdict_.failure += "; " + std::to_string(wrong_) + " values are wrong";
    return verdict_;
  }

  static std::string place(const std::string& name, int sequence, int head, int row) {
    return name + " of sequence " + std::to_string(sequence) + ", head " + std::to_string(head) +
           ", row " + std::to_string(row);
  }

  static double bound(const Gradient& expected, const Slack& slack, std::size_t i) {
    return expected.masked[i] ? 0 : expected.bound + (slack.empty() ? 0 : slack[i]);
  }

  template <class Describe>
  void check(double actual, double expected, double bound, const Describe& describe) {
    const double error = distance(actual, expected);
    if (error > 0) verdict_.gradient_ratio = std::max(verdict_.gradient_ratio, error / bound);
    if (error <= bound || wrong_++ > 0) return;
    std::ostringstream text;
    text.precision(8);
    text << describe() << " is " << actual << ", not " << expected << " ± " << bound;
    verdict_.failure = text.str();
  }

  const AttentionBackwardArgs& args_;
  const AttentionArgs& forward_;
  std::int64_t wrong_ = 0;
  Verdict verdict_;
};

}  // namespace

Verdict compare(const GradientResult& expected, const AttentionBackwardArgs& args, Rule rule,
                Arithmetic arithmetic, Processor processor) {
  // The rounding errors cost a second evaluation, which most calls do not need.
  if (Verdict verdict = GradientJudge::judge(expected, args, {}); verdict.ok()) return verdict;
  Gradients slack = rounding_errors(args, arithmetic, processor);
  if (rule == Rule::kThreeTimes) slack = {.dsink = slack.dsink};
  return GradientJudge::judge(expected, args, slack);
}

}  // namespace kiln::reference

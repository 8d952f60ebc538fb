// The reference against the textbook's formula, written out with the standard library.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "kiln/numeric/float16.hpp"
#include "kiln/reference/attention.hpp"
#include "support/attention_call.hpp"

namespace kiln::test {
namespace {

using reference::Processor;

// The last head of the last batch entry, in bf16.
class Textbook {
 public:
  explicit Textbook(const AttentionArgs& args) : args_(args) {}

  struct Row {
    std::vector<double> o;
    double lse;
  };

  // Plain attention passes what it stores through `keep`.
  Row row(int i, double (*keep)(double)) const {
    const int offset = args_.keys.max_length - args_.queries.max_length;
    std::vector<double> weights(args_.keys.max_length);
    double sum = 0;
    for (int j = 0; j < args_.keys.max_length; ++j) {
      if (j < i + offset - args_.mask.left || j > i + offset + args_.mask.right) continue;
      double product = 0;
      for (int c = 0; c < args_.head_dim_qk; ++c) {
        product += at(args_.q, args_.num_heads_q, i, c) * at(args_.k, args_.num_heads_kv, j, c);
      }
      sum += weights[j] = std::exp(keep(keep(product) / std::sqrt(args_.head_dim_qk)));
    }
    Row row{std::vector<double>(args_.head_dim_v), std::log(sum)};
    for (int c = 0; c < args_.head_dim_v; ++c) {
      for (int j = 0; j < args_.keys.max_length; ++j) {
        row.o[c] += keep(weights[j] / sum) * at(args_.v, args_.num_heads_kv, j, c);
      }
      row.o[c] = keep(row.o[c]);
    }
    return row;
  }

 private:
  double at(const TensorView<const void>& view, int heads, int row, int channel) const {
    return static_cast<const Bf16*>(
               view.data)[(args_.batch - 1) * view.batch_stride + (heads - 1) * view.head_stride +
                          row * view.row_stride + channel]
        .to_float();
  }

  AttentionArgs args_;
};

double exactly(double value) { return value; }
double in_bf16(double value) { return Bf16::from_float(static_cast<float>(value)).to_float(); }

AttentionCase windowed(int seqlen_q, int seqlen_k) {
  return {.dtype = DataType::kBf16,
          .head_dim_qk = 21,
          .head_dim_v = 35,
          .queries = {.lengths = {seqlen_q}},
          .keys = {.lengths = {seqlen_k}},
          .k = {.layout = {.order = Order::kBshd, .row = {.step = Step::kBackward}}},
          .mask = {.left = 40, .right = 3}};
}

// The scores fill more than one of the reference's chunks.
TEST(Reference, AgreesWithTheTextbookOnEitherProcessor) {
  constexpr int kQueries = 110;
  AttentionCase c = windowed(kQueries, kEmulated ? 1300 : 20000);
  c.batch = c.num_heads_kv = c.head_ratio = 2;
  const AttentionCall call(c);
  for (const Processor processor : {Processor::kCpu, Processor::kDevice}) {
    const auto result = reference::attention_forward(call.host_args(), processor);
    ASSERT_EQ(result.lse.size(), 8U * kQueries);
    for (int i = 0; i < kQueries; i += 11) {
      const Textbook::Row row = Textbook(call.host_args()).row(i, exactly);
      const int index = 7 * kQueries + i;
      ASSERT_NEAR(result.lse[index], row.lse, 1e-13);
      for (int v = 0; v < c.head_dim_v; ++v) {
        ASSERT_NEAR(result.o[index * c.head_dim_v + v], row.o[v], 1e-13);
      }
    }
  }
}

TEST(Reference, TheBoundIsTwicePlainAttentionsErrorPlusOneUnit) {
  AttentionCase c = windowed(30, 70);
  c.v.values = {Distribution::kPositive};  // Outputs lie from 0.5 to 1, where the unit is 2⁻⁸.
  AttentionCall call(c);
  const Textbook textbook(call.host_args());
  double plain_error = 0;
  for (int i = 0; i < 30; ++i) {
    const std::vector<double> exact = textbook.row(i, exactly).o;
    const std::vector<double> plain = textbook.row(i, in_bf16).o;
    for (int v = 0; v < c.head_dim_v; ++v) {
      plain_error = std::max(plain_error, std::abs(plain[v] - exact[v]));
    }
  }
  EXPECT_NEAR(call.expected().o_bound, 2 * plain_error + 0x1p-8, 1e-13);
}

TEST(Reference, TheBoundStaysTightWhereFp16WouldOverflow) {
  const Input huge{.values = {Distribution::kConstant, 65504}};
  AttentionCall call({.keys = {.lengths = {16}},
                      .q = huge,
                      .k = huge,
                      .v = {.values = {Distribution::kPositive}}});
  EXPECT_LE(call.expected().o_bound, 0x1p-10);
}

TEST(Reference, AlignsTheMaskAsAsked) {
  AttentionCase c{.queries = {.lengths = {3}}, .keys = {.lengths = {2}}, .scale = 0};
  const auto keys_seen = [&](Mask::Alignment alignment) {
    c.mask = Mask::causal(alignment);
    AttentionCall call(c);
    std::vector<long> counts;
    for (const double lse : call.expected().lse) counts.push_back(std::lround(std::exp(lse)));
    return counts;
  };
  EXPECT_EQ(keys_seen(Mask::Alignment::kBottomRight), (std::vector<long>{0, 1, 2}));
  EXPECT_EQ(keys_seen(Mask::Alignment::kTopLeft), (std::vector<long>{1, 2, 2}));
}

}  // namespace
}  // namespace kiln::test

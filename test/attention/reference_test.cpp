// The reference against the textbook's formula, written out with the standard library.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <vector>

#include "kiln/numeric/float16.hpp"
#include "kiln/reference/attention.hpp"
#include "kiln/reference/bounds.hpp"
#include "kiln/reference/format.hpp"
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

// One query of the last head, with every option and 8-bit inputs. It sees keys 0, 1 and 6 to 9.
TEST(Reference, AppliesTheOptionsInTheirOrder) {
  for (const SoftCap::Kind kind : {SoftCap::Kind::kTanh, SoftCap::Kind::kSoftsign}) {
    const AttentionCall call({.dtype = DataType::kE4m3,
                              .head_ratio = 2,
                              .head_dim_qk = 1,
                              .head_dim_v = 2,
                              .keys = {.lengths = {10}},
                              .scale = 3,
                              .mask = {.left = 3, .sink_tokens = 2},
                              .out_dtype = DataType::kFp32,
                              .q_descale = {Per::kTensor},
                              .k_descale = {Per::kTensor},
                              .v_descale = {Per::kTensor},
                              .v_layout = kiln::Layout::kColumnMajor,
                              .soft_cap = {2, kind},
                              .bias = {.on = true},
                              .alibi = {Per::kHead, 0.1F},
                              .sink_logits = {Per::kHead},
                              .dropout = {.probability = 0.5F, .device_seed = true}});
    const AttentionArgs& a = call.host_args();
    const auto at = [&](const TensorView<const void>& view, int i) -> double {
      return reference::decode(a.dtype, static_cast<const std::byte*>(view.data) + i);
    };
    double sum = std::exp(double{a.sink_logits[1]});
    double o = 0;
    for (const int j : {0, 1, 6, 7, 8, 9}) {
      const double s = 3 * at(a.q, 1) * *a.q_descale.data * at(a.k, j) * *a.k_descale.data;
      const double capped =
          kind == SoftCap::Kind::kTanh ? 2 * std::tanh(s / 2) : s / (1 + std::abs(s) / 2);
      const double weight = std::exp(capped + static_cast<const float*>(a.bias.data)[10 + j] -
                                     a.alibi.slopes[1] * (9.0 - j));
      sum += weight;
      if (reference::random_byte(a, 0, 1, 0, j) <= 127) o += 2 * weight * at(a.v, 10 + j);
    }
    for (const Processor processor : {Processor::kCpu, Processor::kDevice}) {
      const auto result = reference::attention_forward(a, processor);
      EXPECT_NEAR(result.lse[1], std::log(sum), 1e-13);
      EXPECT_NEAR(result.o[3], o / sum * *a.v_descale.data, 1e-13);
    }
  }
}

// The published answer of Philox4x32-7 to a counter and a key of zero. The offset brings the
// counter of each chosen head, key and half of a square to zero.
TEST(Reference, DrawsPhiloxsBytes) {
  constexpr std::uint32_t kWords[] = {0x5f6fb709, 0x0d893f64, 0x4f121f81, 0x4f730a48};
  for (const auto& [sequence, head, half, key] : {std::tuple{0, 0, 0, 0}, {2, 1, 1, 31}}) {
    const auto offset = static_cast<std::uint64_t>(-(64 * (3 * sequence + head) + 32 * half + key));
    const AttentionArgs args{.num_heads_q = 3, .dropout = {.offset = offset}};
    for (int byte = 0; byte < 16; ++byte) {
      const int query = byte / 8 * 16 + 8 * half + byte % 8;
      EXPECT_EQ(reference::random_byte(args, sequence, head, query, key),
                static_cast<int>(kWords[byte / 4] >> (byte % 4 * 8) & 0xff));
    }
  }
}

TEST(Reference, KnowsEachFormatsCodes) {
  using enum DataType;
  for (const auto& [type, one, largest_code, nans] : {std::tuple{kE4m3, 0x38, 0x7e, 2},
                                                      {kE5m2, 0x3c, 0x7b, 6},
                                                      {kE4m3Fnuz, 0x40, 0x7f, 1},
                                                      {kE5m2Fnuz, 0x40, 0x7f, 1},
                                                      {kFp16, 0x3c00, 0x7bff, 2046},
                                                      {kBf16, 0x3f80, 0x7f7f, 254}}) {
    const auto values = reference::values_of(type);
    const auto code_of = [&](float value) {
      int code = 0;
      reference::encode(type, value, &code);
      return code;
    };
    EXPECT_EQ(values[one], 1);
    EXPECT_EQ(values[largest_code], reference::format_of(type).largest);
    EXPECT_EQ(std::ranges::count_if(values, [](float value) { return std::isnan(value); }), nans);
    EXPECT_EQ(code_of(3.4e38F), largest_code + (bytes_of(type) == 2 ? 1 : 0));
    for (int code = 0; code < largest_code; ++code) {
      ASSERT_EQ(code_of(values[code]), code);
      ASSERT_EQ(code_of(values[code] / 2 + values[code + 1] / 2), code + code % 2);
    }
  }
}

// Here |V| is at most 1, and the output's rounding is next to nothing.
TEST(Reference, TheBoundFor8BitsDoesNotGrowWithTheKeys) {
  for (const int keys : {16, 16384}) {
    AttentionCall call({.dtype = DataType::kE4m3,
                        .keys = {.lengths = {keys}},
                        .v = {.values = {Distribution::kEdge}},
                        .out_dtype = DataType::kFp32});
    const auto bound = [&](Family family, Pipeline pipeline) {
      const auto arithmetic = reference::Arithmetic::of(family, pipeline);
      return reference::RowBounds(call.expected(), call.host_args(), arithmetic, 0).o(0);
    };
    EXPECT_NEAR(bound(Family::kSm90, Pipeline::kV2), 0x1p-8, 0x1p-11);
    EXPECT_LT(bound(Family::kSm90, Pipeline::kV3), 0x1p-5);
  }
}

}  // namespace
}  // namespace kiln::test

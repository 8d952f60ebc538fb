// The gradients' reference against finite differences of forward's, and the harness's judgement.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/reference/format.hpp"
#include "kiln/reference/gradients.hpp"
#include "support/attention_tensors.hpp"
#include "support/gradient_tensors.hpp"

namespace kiln::test {
namespace {

using reference::Extent;
using reference::Rule;
using testing::HasSubstr;

// A case's tensors on the host, with no kernel.
struct HostCall {
  explicit HostCall(const BackwardCase& c)
      : forward(c.forward, {}),
        gradients(c),
        args(gradients.args_in(Memory::kHost, forward.args_in(Memory::kHost))),
        expected(reference::attention_gradients(args)) {}

  // Calls visit(the element's address) in the order of a result. A width of 0 spans the keys.
  template <class T>
  void for_each_element(const TensorView<T>& view, const Sequences& side, int heads, int width,
                        const auto& visit) const {
    const AttentionArgs& f = args.forward;
    reference::for_each_row(side, f.batch, heads, [&](int b, const Extent& at, int head, int row) {
      const std::int64_t first = at.batch * view.batch_stride + head * view.head_stride +
                                 (at.first_row + row) * view.row_stride;
      auto* data = const_cast<std::byte*>(static_cast<const std::byte*>(view.data));
      const int columns = width != 0 ? width : reference::extent_of(f.keys, b).length;
      for (int c = 0; c < columns; ++c) visit(data + (first + c) * bytes_of(f.dtype));
    });
  }

  // Σ dO∘O
  double loss() const {
    const AttentionArgs& f = args.forward;
    const std::vector<double> o = reference::attention_forward(f).o;
    double sum = 0;
    std::size_t i = 0;
    for_each_element(args.d_o, f.queries, f.num_heads_q, f.head_dim_v,
                     [&](const void* d_o) { sum += reference::decode(f.dtype, d_o) * o[i++]; });
    return sum;
  }

  // Of the loss, in an fp32 input.
  double slope_in(void* element) const {
    float& input = *static_cast<float*>(element);
    const float value = input;
    const double high = input = value + 0x1p-12F;
    const double high_loss = loss();
    const double low = input = value - 0x1p-12F;
    const double low_loss = loss();
    input = value;
    return (high_loss - low_loss) / (high - low);
  }

  // Writes O and the gradients as an exact kernel would.
  void answer() const {
    const AttentionArgs& f = args.forward;
    const auto write = [&](auto view, const Sequences& side, int heads, const auto& values) {
      std::size_t i = 0;
      for_each_element(view, side, heads, f.head_dim_v, [&](void* element) {
        reference::encode(f.dtype, static_cast<float>(values[i++]), element);
      });
    };
    write(f.o, f.queries, f.num_heads_q, reference::attention_forward(f).o);
    write(args.dq, f.queries, f.num_heads_q, expected.dq.values);
    write(args.dk, f.keys, f.num_heads_kv, expected.dk.values);
    write(args.dv, f.keys, f.num_heads_kv, expected.dv.values);
  }

  void set(const TensorView<void>& gradient, int row, float value) const {
    const DataType type = args.forward.dtype;
    auto* data = static_cast<std::byte*>(gradient.data);
    reference::encode(type, value, data + row * gradient.row_stride * bytes_of(type));
  }

  std::string failure(Rule rule) const { return reference::compare(expected, args, rule).failure; }

  AttentionTensors forward;
  GradientTensors gradients;
  AttentionBackwardArgs args;
  reference::GradientResult expected;
};

BackwardCase every_option(SoftCap::Kind kind) {
  return {.forward = {.dtype = DataType::kFp32,
                      .mode = Mode::kGroup,
                      .batch = 3,
                      .num_heads_kv = 2,
                      .head_ratio = 2,
                      .head_dim_qk = 3,
                      .head_dim_v = 2,
                      .queries = {.lengths = {4, 0, 3}},
                      .keys = {.lengths = {7, 2, 2}},
                      .mask = {.left = 2, .right = 0, .sink_tokens = 1},
                      .soft_cap = {1.5F, kind},
                      .bias = {.on = true},
                      .alibi = {Per::kSequence, 0.3F},
                      .sink_logits = {Per::kHead},
                      .dropout = {.probability = 0.3F, .seed = 3}},
          .dbias = true,
          .dsink = true};
}

TEST(GradientReference, AgreesWithFiniteDifferences) {
  for (const SoftCap::Kind kind : {SoftCap::Kind::kTanh, SoftCap::Kind::kSoftsign}) {
    const HostCall call(every_option(kind));
    const AttentionArgs& f = call.args.forward;
    const auto expect_slopes = [&](const reference::Gradient& gradient, auto input, auto... shape) {
      std::vector<double> slopes;
      call.for_each_element(input, shape..., [&](void* x) { slopes.push_back(call.slope_in(x)); });
      EXPECT_THAT(gradient.values, testing::Pointwise(testing::DoubleNear(1e-6), slopes));
      EXPECT_LT(gradient.plain_error, 2e-6);
      EXPECT_GT(gradient.plain_error, 0);
    };
    expect_slopes(call.expected.dq, f.q, f.queries, f.num_heads_q, f.head_dim_qk);
    expect_slopes(call.expected.dk, f.k, f.keys, f.num_heads_kv, f.head_dim_qk);
    expect_slopes(call.expected.dv, f.v, f.keys, f.num_heads_kv, f.head_dim_v);
    expect_slopes(call.expected.dbias, f.bias, f.queries, f.num_heads_q, 0);
    for (int head = 0; head < f.num_heads_q; ++head) {
      EXPECT_NEAR(call.expected.dsink.values[head],
                  call.slope_in(const_cast<float*>(f.sink_logits + head)), 1e-6);
    }
  }
}

// A shift of all the scores changes nothing, so Σ dK = 0; and Σ dV = Σ dO. The CPU needs two
// chunks.
TEST(GradientReference, SumsOverChunksAndGroupsAlikeOnBothProcessors) {
  BackwardCase c{.forward = {.head_ratio = 2,
                             .head_dim_qk = 1,
                             .head_dim_v = 1,
                             .queries = {.lengths = {300}},
                             .keys = {.lengths = {2100}},
                             .mask = {.left = 40, .right = 0}},
                 .d_o = {.values = {Distribution::kConstant}}};
  const HostCall summed(c);
  c.per_query_head = true;
  const HostCall apart(c);
  const auto on_device = reference::attention_gradients(summed.args, reference::Processor::kDevice);
  double dk = 0;
  double dv = 0;
  for (int key = 0; key < 2100; ++key) {
    const std::vector<double>& heads = apart.expected.dk.values;
    ASSERT_NEAR(summed.expected.dk.values[key], heads[key] + heads[2100 + key], 1e-12);
    ASSERT_NEAR(summed.expected.dk.values[key], on_device.dk.values[key], 1e-12);
    dk += summed.expected.dk.values[key];
    dv += summed.expected.dv.values[key];
  }
  EXPECT_NEAR(dk, 0, 1e-10);
  EXPECT_NEAR(dv, 600, 1e-10);
}

BackwardCase causal_from_top_left() {
  return {.forward = {.dtype = DataType::kBf16,
                      .queries = {.lengths = {40}},
                      .keys = {.lengths = {50}, .form = LengthForm::kLengths, .padding = 1},
                      .mask = Mask::causal(Mask::Alignment::kTopLeft)}};
}

TEST(GradientJudge, PassesTheRightAnswerAndNoOther) {
  const HostCall call(causal_from_top_left());
  for (const Rule rule : {Rule::kThreeTimes, Rule::kThreeTimesOrRoundings}) {
    call.answer();
    EXPECT_EQ(call.failure(rule), "");
    call.set(call.args.dq, 39, static_cast<float>(call.expected.dq.values[39 * 64]) + 0.08F);
    EXPECT_THAT(call.failure(rule), HasSubstr("dQ of sequence 0, head 0, row 39, column 0"));
    call.set(call.args.dk, 45, 1e-30F);  // No query sees it.
    EXPECT_THAT(call.failure(rule), HasSubstr("dK of sequence 0, head 0, row 45"));
    call.set(call.args.dv, 0, NAN);
    EXPECT_THAT(call.failure(rule), HasSubstr("dV of sequence 0, head 0, row 0"));
  }
}

TEST(GradientJudge, OnlyTheWiderRuleAllowsForCancellation) {
  const HostCall call({.forward = {.queries = {.lengths = {9}}}});
  call.answer();
  call.set(call.args.dq, 0, 1e-6F);
  EXPECT_NE(call.failure(Rule::kThreeTimes), "");
  EXPECT_EQ(call.failure(Rule::kThreeTimesOrRoundings), "");
  call.set(call.args.dq, 0, 1e-3F);
  EXPECT_NE(call.failure(Rule::kThreeTimesOrRoundings), "");
}

TEST(GradientJudge, PaddingIsZeroOrUntouchedAsTheCallSays) {
  BackwardCase c = causal_from_top_left();
  HostCall zeroed(c);
  zeroed.answer();
  EXPECT_THAT(zeroed.gradients.stray_write(), HasSubstr("dK has padding that is not zero"));
  c.zero_padding = false;
  HostCall untouched(c);
  untouched.answer();
  EXPECT_EQ(untouched.gradients.stray_write(), "");
  untouched.set(untouched.args.dv, 50, 0);
  EXPECT_THAT(untouched.gradients.stray_write(), HasSubstr("dV was written outside its rows"));
}

}  // namespace
}  // namespace kiln::test

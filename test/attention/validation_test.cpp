// A wrong call is refused by its field's name and launches nothing; an empty call is no error.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "attention/fixtures.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::test {
namespace {

using Args = AttentionArgs;
using FloatLimits = std::numeric_limits<float>;
using Change = std::function<void(Args&)>;

AttentionCase valid_call(Mode mode = Mode::kBatch) {
  const Side side{.lengths = {6, 9}, .form = LengthForm::kLengths};
  return {
      .mode = mode,
      .batch = 2,
      .num_heads_kv = 2,
      .head_ratio = 2,
      .queries = side,
      .keys = side,
      .lse = true,
      .mask = Mask::causal(),
      .soft_cap = {.cap = 30},
      .bias = {.on = true},
      .alibi = {Per::kHead},
      .sink_logits = {Per::kHead},
      .dropout = {.probability = 0.1F, .device_seed = true, .device_offset = true, .store = true},
      .workspace = true};
}

// The status of the changed call, which must agree with its explanation and write nothing.
Status status_of_idle(const Change& change, Mode mode = Mode::kBatch) {
  const AttentionCall call(valid_call(mode));
  Args args = call.args();
  change(args);
  const Status status = attention_forward(args);
  EXPECT_EQ(explain_attention_forward(args).status.message(), status.message());
  EXPECT_EQ(attention_forward(args, *call.chosen()).code(), status.code());
  EXPECT_EQ(runtime::synchronize(nullptr).message(), "");
  EXPECT_TRUE(call.outputs_untouched());
  return status;
}

void expect_refusal(const Status& status, StatusCode code, const std::string& field) {
  EXPECT_EQ(status.code(), code) << field;
  EXPECT_THAT(status.message(), testing::StartsWith(field + ": "));
}

void expect_invalid(const std::string& field, const Change& change, Mode mode = Mode::kBatch) {
  expect_refusal(status_of_idle(change, mode), StatusCode::kInvalidArgument, field);
}

void expect_unsupported(const std::string& field, const Change& change) {
  expect_refusal(status_of_idle(change), StatusCode::kUnsupported, field);
}

template <class T>
T* plus_one_byte(T* pointer) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(pointer) + 1);
}

using Validation = PlatformTest;
KILN_RUN_ON(Validation, each_target());

TEST_P(Validation, TheUnchangedCallIsValid) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    EXPECT_EQ(AttentionCall(valid_call(mode)).run().failure, "");
  }
}

TEST_P(Validation, NullPointers) {
  expect_invalid("q.data", [](Args& a) { a.q.data = nullptr; });
  expect_invalid("k.data", [](Args& a) { a.k.data = nullptr; });
  expect_invalid("v.data", [](Args& a) { a.v.data = nullptr; });
  expect_invalid("o.data", [](Args& a) { a.o.data = nullptr; });
}

TEST_P(Validation, PointersBetweenElements) {
  expect_invalid("k.data", [](Args& a) { a.k.data = plus_one_byte(a.k.data); });
  expect_invalid("o.data", [](Args& a) { a.o.data = plus_one_byte(a.o.data); });
  expect_invalid("lse.data", [](Args& a) { a.lse.data = plus_one_byte(a.lse.data); });
  expect_invalid("bias.data", [](Args& a) { a.bias.data = plus_one_byte(a.bias.data); });
  expect_invalid("alibi.slopes", [](Args& a) { a.alibi.slopes = plus_one_byte(a.alibi.slopes); });
  expect_invalid("sink_logits", [](Args& a) { a.sink_logits = plus_one_byte(a.sink_logits); });
  expect_invalid("dropout.device_seed",
                 [](Args& a) { a.dropout.device_seed = plus_one_byte(a.dropout.device_seed); });
  expect_invalid("dropout.device_offset",
                 [](Args& a) { a.dropout.device_offset = plus_one_byte(a.dropout.device_offset); });
}

TEST_P(Validation, AlignmentFollowsEachTensorsType) {
  const auto two_bytes_on = [](auto*& pointer) { pointer = plus_one_byte(plus_one_byte(pointer)); };
  expect_invalid("q.data", [&](Args& a) {
    a.dtype = DataType::kFp32;
    two_bytes_on(a.q.data);
  });
  expect_invalid("o.data", [&](Args& a) {
    a.dtype = DataType::kE4m3;
    a.out_dtype = DataType::kFp32;
    two_bytes_on(a.o.data);
  });
  expect_invalid("bias.data", [&](Args& a) {
    a.dtype = DataType::kE4m3;
    two_bytes_on(a.bias.data);
  });
  expect_invalid("k_descale.data", [&](Args& a) {
    a.dtype = DataType::kE4m3;
    two_bytes_on(a.k_descale.data = a.sink_logits);
  });
}

#if !defined(KILN_BACKEND_EMULATOR)  // There, device memory is host memory.
TEST_P(Validation, HostMemory) {
  const std::vector<std::int32_t> lengths{6, 9};
  expect_invalid("keys.lengths", [&](Args& a) { a.keys.lengths = lengths.data(); });
  const std::uint64_t seed = 1;
  expect_invalid("dropout.device_seed", [&](Args& a) { a.dropout.device_seed = &seed; });
}
#endif

TEST_P(Validation, SizesOutOfRange) {
  expect_invalid("batch", [](Args& a) { a.batch = -1; });
  expect_invalid("num_heads_q", [](Args& a) { a.num_heads_q = -4; });
  expect_invalid("num_heads_kv", [](Args& a) { a.num_heads_kv = -2; });
  expect_invalid("num_heads_kv", [](Args& a) { a.num_heads_kv = 0; });
  expect_invalid("head_dim_qk", [](Args& a) { a.head_dim_qk = -64; });
  expect_invalid("head_dim_qk", [](Args& a) { a.head_dim_qk = 0; });
  expect_invalid("head_dim_v", [](Args& a) { a.head_dim_v = -64; });
  expect_invalid("queries.max_length", [](Args& a) { a.queries.max_length = -1; });
  expect_invalid("keys.max_length", [](Args& a) { a.keys.max_length = -1; });
  expect_invalid("mask.sink_tokens", [](Args& a) { a.mask.sink_tokens = -1; });
  expect_invalid("skip_up_to", [](Args& a) { a.skip_up_to = -1; });
}

TEST_P(Validation, AHeadRatioThatDoesNotDivide) {
  expect_invalid("num_heads_kv", [](Args& a) { a.num_heads_kv = 3; });
  expect_invalid("num_heads_kv", [](Args& a) { a.num_heads_kv = 8; });
}

TEST_P(Validation, UnknownEnumerators) {
  expect_invalid("dtype", [](Args& a) { a.dtype = {}; });
  expect_invalid("dtype", [](Args& a) { a.dtype = static_cast<DataType>(99); });
  expect_invalid("pipeline", [](Args& a) { a.pipeline = static_cast<Pipeline>(1); });
  expect_invalid("mask.alignment",
                 [](Args& a) { a.mask.alignment = static_cast<Mask::Alignment>(2); });
  expect_invalid("out_dtype", [](Args& a) { a.out_dtype = DataType{}; });
  expect_invalid("v_layout", [](Args& a) { a.v_layout = static_cast<kiln::Layout>(2); });
  expect_invalid("soft_cap.kind", [](Args& a) { a.soft_cap.kind = static_cast<SoftCap::Kind>(2); });
}

TEST_P(Validation, AnOutputTypeThatTheInputsCannotGive) {
  using enum DataType;
  for (const auto& [in, out] : {std::pair{kFp16, kBf16},
                                {kBf16, kFp32},
                                {kFp32, kE4m3},
                                {kE4m3, kFp16},
                                {kE4m3, kE5m2},
                                {kE4m3Fnuz, kE4m3}}) {
    const Status status = status_of_idle([&](Args& a) {
      a.dtype = in;
      a.out_dtype = out;
    });
    EXPECT_EQ(status.code(), StatusCode::kInvalidArgument);
    EXPECT_EQ(status.message(), "out_dtype: " + std::string(name_of(in)) + " inputs cannot give " +
                                    std::string(name_of(out)));
  }
}

TEST_P(Validation, DescalesOfWideInputs) {
  expect_invalid("q_descale", [](Args& a) { a.q_descale.data = a.sink_logits; });
  expect_invalid("k_descale", [](Args& a) { a.k_descale.data = a.sink_logits; });
  expect_invalid("v_descale", [](Args& a) { a.v_descale.data = a.sink_logits; });
}

TEST_P(Validation, ASoftCapOutOfRange) {
  for (const float cap : {-1.F, 1e-30F, 1e30F, FloatLimits::infinity(), FloatLimits::quiet_NaN()}) {
    expect_invalid("soft_cap.cap", [&](Args& a) { a.soft_cap.cap = cap; });
  }
  expect_invalid("soft_cap.cap", [](Args& a) {
    a.soft_cap.cap = 1e-15F;
    a.scale = 1e30F;
  });
}

TEST_P(Validation, ADropoutProbabilityOutOfRange) {
  for (const float probability : {-0.1F, 1.F, 2.F, FloatLimits::quiet_NaN()}) {
    expect_invalid("dropout.probability", [&](Args& a) { a.dropout.probability = probability; });
  }
}

TEST_P(Validation, RandomBytesWithoutDropout) {
  expect_invalid("dropout.random_bytes", [](Args& a) { a.dropout.probability = 0; });
}

TEST_P(Validation, OutputsThatOverlapThemselves) {
  expect_invalid("o.row_stride", [](Args& a) { a.o.row_stride = a.head_dim_v - 1; });
  expect_invalid("o.row_stride", [](Args& a) { a.o.row_stride = 0; });
  expect_invalid("o.head_stride", [](Args& a) { a.o.head_stride = 0; });
  expect_invalid("o.batch_stride", [](Args& a) { a.o.batch_stride = 0; });
  expect_invalid("lse.head_stride", [](Args& a) { a.lse.head_stride = 0; });
  expect_invalid("lse.batch_stride", [](Args& a) { a.lse.batch_stride = 0; });
}

TEST_P(Validation, RandomBytesThatOverlapThemselves) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    expect_invalid(
        "dropout.random_bytes.row_stride", [](Args& a) { a.dropout.random_bytes.row_stride = 0; },
        mode);
    expect_invalid(
        "dropout.random_bytes.head_stride", [](Args& a) { a.dropout.random_bytes.head_stride = 0; },
        mode);
  }
  expect_invalid("dropout.random_bytes.row_stride",
                 [](Args& a) { a.dropout.random_bytes.row_stride = a.keys.max_length - 1; });
  expect_invalid("dropout.random_bytes.batch_stride",
                 [](Args& a) { a.dropout.random_bytes.batch_stride = 0; });
}

TEST_P(Validation, AnOutputThatIsAlsoAnInput) {
  expect_invalid("o.data", [](Args& a) { a.k.data = a.o.data; });
  expect_invalid("o.data", [](Args& a) { a.v.data = a.o.data; });
  expect_invalid("o.data", [](Args& a) {
    a.q.data = a.o.data;
    a.head_dim_v = 136;
  });
}

TEST_P(Validation, PackedKeysMayOutgrowTheirBound) {
  AttentionCase c = valid_call(Mode::kGroup);
  c.bias = {};  // For these two the bound is the width of a row.
  c.dropout.store = false;
  for (const int bound : {0, 2}) {
    AttentionCall call(c);
    Args args = call.args();
    args.keys.max_length = bound;
    ASSERT_EQ(attention_forward(args).message(), "");
    ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
    EXPECT_EQ(call.check().failure, "") << bound;
  }
}

TEST_P(Validation, StartsOnOneSideOnly) {
  expect_invalid("queries.starts", [](Args& a) { a.queries.starts = nullptr; }, Mode::kGroup);
  expect_invalid("keys.starts", [](Args& a) { a.keys.starts = nullptr; }, Mode::kGroup);
}

TEST_P(Validation, BothLengthArrays) {
  expect_invalid("queries.lengths",
                 [](Args& a) { a.queries.cumulative_lengths = a.queries.lengths; });
  expect_invalid("keys.lengths", [](Args& a) { a.keys.cumulative_lengths = a.keys.lengths; });
}

TEST_P(Validation, AScaleThatIsNotFinite) {
  for (const float scale :
       {FloatLimits::quiet_NaN(), FloatLimits::infinity(), -FloatLimits::infinity()}) {
    expect_invalid("scale", [&](Args& a) { a.scale = scale; });
  }
}

TEST_P(Validation, AWrongWorkspace) {
  expect_invalid("workspace.bytes", [](Args& a) { --a.workspace.bytes; });
  expect_invalid("workspace.data",
                 [](Args& a) { a.workspace.data = plus_one_byte(a.workspace.data); });
}

TEST_P(Validation, SizesOverALimitAreUnsupported) {
  expect_unsupported("head_dim_qk", [](Args& a) { a.head_dim_qk = kMaxHeadDim + 1; });
  expect_unsupported("head_dim_v", [](Args& a) { a.head_dim_v = kMaxHeadDim + 1; });
  expect_unsupported("queries.max_length", [](Args& a) { a.queries.max_length = kMaxLength + 1; });
  expect_unsupported("keys.max_length", [](Args& a) { a.keys.max_length = kMaxLength + 1; });
  expect_unsupported("batch", [](Args& a) { a.batch = 1 << 30; });
}

TEST_P(Validation, AnEmptyCallSucceedsAndDoesNothing) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    EXPECT_EQ(status_of_idle([](Args& a) { a.batch = 0; }, mode).message(), "");
    const auto no_queries = [](Args& a) {
      a.queries.max_length = 0;
      a.q.data = a.o.data = nullptr;
    };
    EXPECT_EQ(status_of_idle(no_queries, mode).message(), "");
  }
}

TEST_P(Validation, NullKeysAndValuesAreFineIfThereAreNone) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    AttentionCase c = valid_call(mode);
    c.keys = {.lengths = {0}};
    c.dropout = {};
    AttentionCall call(c);
    Args args = call.args();
    args.k = args.v = {};
    ASSERT_EQ(attention_forward(args).message(), "");
    ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
    EXPECT_EQ(call.check().failure, "");
  }
}

}  // namespace
}  // namespace kiln::test

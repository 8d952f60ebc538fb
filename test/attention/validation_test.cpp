// A wrong call is refused by its field's name and launches nothing; an empty call is no error.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "attention/fixtures.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::test {
namespace {

using Args = AttentionArgs;
using Change = std::function<void(Args&)>;

AttentionCase valid_call(Mode mode = Mode::kBatch) {
  const Side side{.lengths = {6, 9}, .form = LengthForm::kLengths};
  return {.mode = mode,
          .batch = 2,
          .num_heads_kv = 2,
          .head_ratio = 2,
          .queries = side,
          .keys = side,
          .lse = true,
          .mask = Mask::causal(),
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
}

#if !defined(KILN_BACKEND_EMULATOR)  // There, device memory is host memory.
TEST_P(Validation, HostMemory) {
  const std::vector<std::int32_t> lengths{6, 9};
  expect_invalid("keys.lengths", [&](Args& a) { a.keys.lengths = lengths.data(); });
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
}

TEST_P(Validation, OutputsThatOverlapThemselves) {
  expect_invalid("o.row_stride", [](Args& a) { a.o.row_stride = a.head_dim_v - 1; });
  expect_invalid("o.row_stride", [](Args& a) { a.o.row_stride = 0; });
  expect_invalid("o.head_stride", [](Args& a) { a.o.head_stride = 0; });
  expect_invalid("o.batch_stride", [](Args& a) { a.o.batch_stride = 0; });
  expect_invalid("lse.head_stride", [](Args& a) { a.lse.head_stride = 0; });
  expect_invalid("lse.batch_stride", [](Args& a) { a.lse.batch_stride = 0; });
}

TEST_P(Validation, AnOutputThatIsAlsoAnInput) {
  expect_invalid("o.data", [](Args& a) { a.k.data = a.o.data; });
  expect_invalid("o.data", [](Args& a) { a.v.data = a.o.data; });
}

TEST_P(Validation, PackedKeysMayOutgrowTheirBound) {
  AttentionCall call(valid_call(Mode::kGroup));
  Args args = call.args();
  args.keys.max_length = 2;
  ASSERT_EQ(attention_forward(args).message(), "");
  ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
  EXPECT_EQ(call.check().failure, "");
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
  using Limits = std::numeric_limits<float>;
  for (const float scale : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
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

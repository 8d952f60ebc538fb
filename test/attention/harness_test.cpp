// The harness can fail: each test spoils a right answer in one way, and expects to be caught.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "kiln/host/runtime.hpp"
#include "kiln/reference/bounds.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "kiln/reference/format.hpp"
#include "support/attention_call.hpp"

namespace kiln::test {
namespace {

using testing::HasSubstr;

constexpr int kChannels = 64;
constexpr int kQueries = 6;  // The first two see no key. One row of padding follows.

template <class T>
void poke(const void* base, std::ptrdiff_t index, T value) {
  T* place = static_cast<T*>(const_cast<void*>(base)) + index;
  reference::throw_if_error(runtime::copy(place, &value, sizeof(T)));
}

// Plays a perfect kernel, by copying the reference's answer.
class Harness : public testing::Test {
 protected:
  Harness() {
    for (int row = 0; row < kQueries; ++row) {
      for (int c = 0; c < kChannels; ++c) set_o(row, c, expected.o[row * kChannels + c]);
      set_lse(row, expected.lse[row]);
    }
  }

  void set_o(int row, int channel, double value) const {
    std::uint16_t code = 0;
    reference::encode(args.dtype, static_cast<float>(value), &code);
    poke(args.o.data, row * args.o.row_stride + channel, code);
  }

  void set_lse(int row, double value) const { poke(args.lse.data, row, static_cast<float>(value)); }

  AttentionCall call{
      {.queries = {.lengths = {kQueries}, .form = LengthForm::kLengths, .padding = 1},
       .keys = {.lengths = {4}, .form = LengthForm::kLengths, .padding = 1},
       .o = {.row = {.gap = 8}},
       .lse = true,
       .mask = Mask::causal(),
       .workspace = true}};
  const AttentionArgs& args = call.args();
  const reference::AttentionResult& expected = call.expected();
};

TEST_F(Harness, PassesARightAnswerOnce) {
  EXPECT_FALSE(call.outputs_untouched());
  EXPECT_EQ(call.check().failure, "");
  EXPECT_TRUE(call.outputs_untouched());
  EXPECT_THAT(call.check().failure, HasSubstr("nan"));
}

TEST_F(Harness, CatchesAnOutputJustPastTheBound) {
  ASSERT_LT(expected.o_bound, 0.01);
  set_o(5, 63, expected.o.back() + 1.5 * expected.o_bound);
  const Verdict verdict = call.check();
  EXPECT_THAT(verdict.failure, HasSubstr("O, channel 63 of sequence 0, head 0, query 5"));
  EXPECT_NEAR(verdict.o_ratio, 1.5, 0.5);
}

TEST_F(Harness, CatchesAnLseJustPastTheBound) {
  const double bound = reference::RowBounds(expected, args, {}, 3).lse();
  ASSERT_LT(bound, 0.001);
  set_lse(3, expected.lse[3] - 1.1 * bound);
  EXPECT_THAT(call.check().failure, HasSubstr("LSE of sequence 0, head 0, query 3"));
}

TEST_F(Harness, CatchesAnEmptyRowThatIsNotExactlyZero) {
  set_o(1, 0, 0x1p-24);
  EXPECT_THAT(call.check().failure, HasSubstr("query 1"));
}

TEST_F(Harness, CatchesAFiniteLseOnAnEmptyRow) {
  set_lse(0, -3e38);
  EXPECT_THAT(call.check().failure, HasSubstr("not -inf"));
}

TEST_F(Harness, CatchesAWriteBetweenRows) {
  set_o(0, kChannels, 0);
  EXPECT_EQ(call.check().failure, "O was written outside its rows, at element 64");
}

TEST_F(Harness, CatchesAWriteBeforeTheTensor) {
  set_o(0, -1, std::nan(""));
  EXPECT_EQ(call.check().failure, "O was written outside its rows, at element -1");
}

TEST_F(Harness, CatchesAWriteToPadding) {
  set_lse(kQueries, 0);
  EXPECT_EQ(call.check().failure, "LSE was written outside its rows, at element 6");
}

TEST_F(Harness, CatchesAWritePastTheWorkspace) {
  poke(args.workspace.data, static_cast<std::ptrdiff_t>(args.workspace.bytes), std::byte{0});
  EXPECT_THAT(call.check().failure, HasSubstr("workspace"));
}

TEST_F(Harness, CatchesAChangedInput) {
  poke(args.k.data, 0, std::uint16_t{0x7bff});
  EXPECT_EQ(call.check().failure, "K was overwritten");
}

TEST_F(Harness, CatchesAChangedLength) {
  poke(args.keys.lengths, 0, std::int32_t{0});
  EXPECT_THAT(call.check().failure, HasSubstr("indices"));
}

TEST_F(Harness, PoisonsTheInputsPadding) {
  const auto* v = static_cast<const std::uint16_t*>(call.host_args().v.data);
  const auto values = reference::values_of(args.dtype);
  EXPECT_FALSE(std::isnan(values[v[4 * kChannels - 1]]));
  EXPECT_TRUE(std::isnan(values[v[4 * kChannels]]));
  EXPECT_TRUE(std::isnan(values[v[-1]]));
}

TEST_F(Harness, ReportsARefusedLaunch) {
  const ForwardInstance* bf16 = AttentionCall({.dtype = DataType::kBf16}).chosen();
  EXPECT_FALSE(call.run(bf16).ok());
}

// Here a real kernel gives the right answer. The second sequence is skipped.
class HarnessOptions : public testing::Test {
 protected:
  HarnessOptions() {
    reference::throw_if_error(attention_forward(args));
    reference::throw_if_error(runtime::synchronize(nullptr));
  }

  AttentionCall call{{.batch = 2,
                      .queries = {.lengths = {3, 2}, .form = LengthForm::kLengths},
                      .keys = {.lengths = {4, 5}, .form = LengthForm::kLengths},
                      .bias = {.on = true},
                      .dropout = {.probability = 0.5F, .store = true},
                      .skip_up_to = 2}};
  const AttentionArgs& args = call.args();
};

TEST_F(HarnessOptions, CatchesAWrongRandomByte) {
  const int right = reference::random_byte(call.host_args(), 0, 0, 0, 3);
  poke(args.dropout.random_bytes.data, 3, static_cast<std::uint8_t>(right + 1));
  EXPECT_THAT(call.check().failure, HasSubstr("random byte of key 3"));
}

TEST_F(HarnessOptions, CatchesARandomBytePastTheSequencesKeys) {
  poke(args.dropout.random_bytes.data, 4, std::uint8_t{0});
  EXPECT_EQ(call.check().failure, "a random byte was written outside its rows, at element 4");
}

TEST_F(HarnessOptions, CatchesAWriteToASkippedSequence) {
  poke(args.o.data, args.o.batch_stride, std::uint16_t{0});
  EXPECT_EQ(call.check().failure, "O was written outside its rows, at element 192");
}

TEST_F(HarnessOptions, CatchesAChangedBias) {
  poke(args.bias.data, 0, std::uint16_t{0x7bff});
  EXPECT_EQ(call.check().failure, "the bias was overwritten");
}

TEST(HarnessCase, AFlawedOneIsRefused) {
  EXPECT_THAT([] { AttentionCall({.keys = {.padding = 1}}); },
              testing::ThrowsMessage<std::invalid_argument>(testing::StartsWith("keys.form: ")));
}

}  // namespace
}  // namespace kiln::test

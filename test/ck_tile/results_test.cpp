// What fmha_fwd() computes.
#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <latch>
#include <string>
#include <utility>
#include <vector>

#include "ck_tile/fmha_fwd_adapter.hpp"
#include "upstream_call.hpp"

namespace kiln::test {
namespace {

using FmhaFwd = OnTarget;
KILN_RUN_ON_EVERY_TARGET(FmhaFwd);

constexpr auto kTopLeft = Mask::Alignment::kTopLeft;
constexpr auto kBottomRight = Mask::Alignment::kBottomRight;

TEST_P(FmhaFwd, BatchModeObeysEveryStride) {
  for (const DataType dtype : {DataType::kFp16, DataType::kBf16}) {
    AttentionCase c = small_case();
    c.dtype = dtype;
    c.head_dim_qk = 96;
    c.head_dim_v = 128;
    c.scale = 0.2F;
    c.q.layout = {.order = Order::kBshd, .row = {.gap = 8}};
    c.k.layout = {.order = Order::kSbhd};
    c.v.layout = {.head = {.gap = 16}};
    c.o = {.order = Order::kBshd, .batch = {.gap = 24}};
    c.lse_layout = {.order = Order::kHbsd};
    EXPECT_EQ(UpstreamCall(c).run_and_check(), "") << name_of(dtype);
  }
}

TEST_P(FmhaFwd, MaskTextsMeanTheirWindowsInBothModes) {
  const std::pair<std::string, Mask> masks[] = {
      {"t", {-1, 0, kTopLeft}},       {"b", {-1, 0, kBottomRight}},
      {"t:9,3", {9, 3, kTopLeft}},    {"b:4,35", {4, 35, kBottomRight}},
      {"xb:8", {4, 3, kBottomRight}}, {"g:5,12", {4, 11, kTopLeft}},
  };
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    for (const auto& [text, mask] : masks) {
      AttentionCase c = small_case(mode);
      c.num_heads_kv = 1;
      c.mask = mask;
      if (mode == Mode::kGroup) c.keys.lengths = {70, 20};
      EXPECT_EQ(UpstreamCall(c, text).run_and_check(), "") << text;
    }
  }
}

TEST_P(FmhaFwd, LengthArraysShortenPaddedSequences) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    for (const LengthForm form : {LengthForm::kLengths, LengthForm::kCumulative}) {
      AttentionCase c = small_case(mode);
      c.batch = 4;
      c.num_heads_kv = 1;
      c.queries = {.lengths = {1, 40, 0, 17}, .form = form, .padding = 3};
      c.keys = {.lengths = {65, 0, 9, 12}, .form = form, .padding = 5};
      c.mask = Mask::causal();
      EXPECT_EQ(UpstreamCall(c, "b").run_and_check(), "") << print_record(c);
    }
  }
}

TEST_P(FmhaFwd, LengthsWinOverRunningTotals) {
  AttentionCase c = small_case(Mode::kGroup);
  c.queries.form = c.keys.form = LengthForm::kLengths;
  UpstreamCall call(c);
  const reference::DeviceBuffer<int> other_totals(std::vector{0, 1, 2});
  call.args.cu_seqlen_q_ptr = call.args.cu_seqlen_k_ptr = other_totals.data();
  EXPECT_EQ(call.run_and_check(), "");
}

TEST_P(FmhaFwd, ReadsNoFieldThatTheTraitsDoNotCallFor) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    AttentionCase c = small_case(mode);
    c.lse = false;
    UpstreamCall call(c);
    fmha_fwd_args& args = call.args;
    // Misaligned, and inside O: a write through it would spoil the result.
    void* const junk = static_cast<char*>(args.o_ptr) + 1;
    args.bias_ptr = args.q_descale_ptr = args.rand_val_ptr = args.lse_ptr = junk;
    args.drop_seed_offset = std::pair(junk, junk);
    args.s_randval = true;
    args.head_start = 1;
    args.logits_soft_cap = args.p_drop = NAN;
    args.window_size_left = args.window_size_right = 0;
    args.min_seqlen_q = args.sink_size = 1000;
    if (mode == Mode::kGroup) {
      args.seqlen_q = args.seqlen_k = args.batch_stride_q = args.batch_stride_o = -7;
    } else {
      args.max_seqlen_q = -7;
    }
    EXPECT_EQ(call.run_and_check(), "") << print_record(c);
  }
}

TEST_P(FmhaFwd, SinkSizeNeedsItsTrait) {
  AttentionCase c = small_case();
  c.mask = {4, 0, kBottomRight};
  UpstreamCall call(c, "b:4,0");
  call.args.sink_size = 8;
  EXPECT_EQ(call.run_and_check(), "");
}

TEST_P(FmhaFwd, Fp8FollowsTheTargetAndEachDescaleItsTensor) {
  UpstreamCall call(small_case());
  call.traits.data_type = "fp8fp32";
  call.traits.qscale_type = quant_scale_enum::pertensor;
  call.args.q_descale_ptr = call.args.q_ptr;
  call.args.k_descale_ptr = call.args.k_ptr;
  call.args.v_descale_ptr = call.args.v_ptr;
  AttentionArgs native;
  ASSERT_TRUE(upstream::to_native(call.traits, call.args, native).ok());

  const Target target = GetParam();
  const bool fnuz =
      !upstream::kAlwaysOcp &&
      (target == Target::kGfx908 || target == Target::kGfx90a || target == Target::kGfx942);
  EXPECT_EQ(native.dtype, fnuz ? DataType::kE4m3Fnuz : DataType::kE4m3);
  EXPECT_EQ(native.out_dtype, DataType::kFp32);
  EXPECT_EQ(native.q_descale.data, native.q.data);
  EXPECT_EQ(native.k_descale.data, native.k.data);
  EXPECT_EQ(native.v_descale.data, native.v.data);
}

TEST_P(FmhaFwd, TwoThreadsRunOnTwoStreamsAtOnce) {
  constexpr int kRounds = kEmulated ? 2 : 50;
  std::latch ready(2);
  const auto work = [&](UpstreamCall* call) {
    const ScopedOptions options({.target = GetParam()});
    Stream stream = nullptr;
    reference::throw_if_error(runtime::create_stream(stream));
    ready.arrive_and_wait();
    // Nothing waits before the last round, so the two streams' kernels overlap.
    for (int round = 1; round < kRounds; ++round) {
      EXPECT_EQ(fmha_fwd(call->traits, call->args, {static_cast<ck_tile::stream_t>(stream)}), 0);
    }
    std::string failure = call->run_and_check(stream);
    reference::throw_if_error(runtime::destroy_stream(stream));
    return failure;
  };

  // On a GPU, long enough for the kernels to overlap.
  AttentionCase plain = small_case();
  plain.queries.lengths = plain.keys.lengths = {kEmulated ? 130 : 1000};
  AttentionCase causal = plain;
  causal.mask = Mask::causal();
  causal.seed = 1;
  UpstreamCall first(plain);
  UpstreamCall second(causal, "b");
  auto first_failure = std::async(std::launch::async, work, &first);
  auto second_failure = std::async(std::launch::async, work, &second);
  EXPECT_EQ(first_failure.get(), "");
  EXPECT_EQ(second_failure.get(), "");
}

}  // namespace
}  // namespace kiln::test

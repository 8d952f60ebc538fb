// fmha_bwd(), called as flash-attention calls it. Both API headers are in this one file.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "fmha_bwd.hpp"
#include "fmha_fwd.hpp"
#include "support/backward_call.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

static_assert(std::is_aggregate_v<fmha_bwd_traits> && std::is_aggregate_v<fmha_bwd_args>);

BackwardCase in_upstreams_way(BackwardCase c) {
  c.zero_padding = false;
  c.per_query_head = c.delta = true;
  c.sums = c.deterministic ? Sums::kSplit : Sums::kCallers;
  return c;
}

// Both structs are filled by position.
struct UpstreamBackwardCall {
  explicit UpstreamBackwardCall(const BackwardCase& c) : native(in_upstreams_way(c)) {
    const AttentionBackwardArgs& b = native.args();
    const AttentionArgs& a = b.forward;
    const auto& bytes = a.dropout.random_bytes;
    const auto& sums = b.dq_accumulator.sums;
    const auto mask = a.mask.bounded() ? mask_enum::mask_bottom_right : mask_enum::no_mask;
    const auto bias = c.forward.bias.on ? bias_enum::elementwise_bias : bias_enum::no_bias;
    const auto index = [](std::int64_t stride) { return static_cast<ck_tile::index_t>(stride); };
    const auto row = [&](const auto& tensor) { return index(tensor.row_stride); };
    const auto head = [&](const auto& tensor) { return index(tensor.head_stride); };
    const auto batch = [&](const auto& tensor) { return index(tensor.batch_stride); };
    // clang-format off
    traits = {a.head_dim_qk, a.head_dim_v, std::string(name_of(a.dtype)),
              c.forward.mode == Mode::kGroup, mask, bias, c.dbias, a.dropout.probability > 0,
              c.forward.dropout.store, c.deterministic};
    args = {a.q.data, a.k.data, a.v.data, a.bias.data, a.o.data, a.lse.data, b.d_o.data,
            b.delta.data, bytes.data, b.dq.data, b.dk.data, b.dv.data, b.dbias.data, sums.data,
            a.queries.starts, a.keys.starts, a.queries.lengths, a.keys.lengths,
            a.queries.cumulative_lengths, a.keys.cumulative_lengths,
            a.queries.max_length, a.keys.max_length, a.batch,
            a.queries.max_length, a.keys.max_length,
            a.head_dim_qk, a.head_dim_v, a.num_heads_q, a.num_heads_kv,
            1 / std::sqrt(static_cast<float>(a.head_dim_qk)),
            row(a.q), row(a.k), row(a.v), row(a.bias), row(a.o), row(bytes), row(b.d_o),
            row(sums), row(b.dq), row(b.dk), row(b.dv), row(b.dbias),
            head(a.q), head(a.k), head(a.v), head(a.bias), head(a.o), head(bytes), head(b.d_o),
            head(a.lse), head(sums), head(b.dq), head(b.dk), head(b.dv), head(b.dbias),
            batch(a.q), batch(a.k), batch(a.v), batch(a.bias), batch(a.o), batch(bytes),
            batch(b.d_o), batch(a.lse), batch(sums), batch(b.dq), batch(b.dk), batch(b.dv),
            batch(b.dbias),
            index(b.dq_accumulator.split_stride), a.mask.left, a.mask.right,
            static_cast<ck_tile::index_t>(mask), a.dropout.probability, 1 - a.dropout.probability,
            std::pair(a.dropout.device_seed, a.dropout.device_offset)};
    // clang-format on
    args.sink_ptr = a.sink_logits;
    args.d_sink_ptr = b.d_sink_logits;
    args.logits_soft_cap = a.soft_cap.cap;
    args.sink_size = a.mask.sink_tokens;
  }

  std::string run_and_check() {
    if (fmha_bwd(traits, args, {}) != 0) return last_error().message();
    reference::throw_if_error(runtime::synchronize(nullptr));
    return native.check().failure;
  }

  BackwardCall native;
  fmha_bwd_traits traits;
  fmha_bwd_args args;
};

// No two tensors have the same strides, so no two fields can change places unnoticed.
BackwardCase with_every_field() {
  const auto gap = [](int vectors) { return Layout{.row = {.gap = 8 * vectors}}; };
  return {.forward = {.dtype = DataType::kBf16,
                      .batch = 2,
                      .head_ratio = 4,
                      .head_dim_v = 32,
                      .queries = {.lengths = {20, 7}, .form = LengthForm::kCumulative},
                      .keys = {.lengths = {33, 45}, .form = LengthForm::kLengths},
                      .q = {gap(1)},
                      .k = {gap(2)},
                      .v = {gap(1)},
                      .o = gap(2),
                      .mask = {.left = 9, .right = 2, .sink_tokens = 1},
                      .soft_cap = {.cap = 3},
                      .bias = {.on = true, .layout = gap(1)},
                      .sink_logits = {Per::kHead},
                      .dropout = {0.2F, 3, 4, true, true, true, gap(2)}},
          .d_o = {gap(3)},
          .dq = gap(3),
          .dk = gap(4),
          .dv = gap(4),
          .dbias = true,
          .dbias_layout = gap(3),
          .dsink = true,
          .sums_layout = gap(5),
          .strict = true};
}

TEST(FmhaBwd, ReadsEveryFieldInItsPlace) {
  BackwardCase c = with_every_field();
  c.forward.num_heads_kv = c.forward.head_ratio = 2;
  EXPECT_EQ(UpstreamBackwardCall(c).run_and_check(), "");
}

using FmhaBwdOn = OnTarget;
KILN_RUN_ON_EVERY_TARGET(FmhaBwdOn);

TEST_P(FmhaBwdOn, AGroupWithNoQueriesAndWhatTheTraitsDoNotCallFor) {
  for (const bool deterministic : {false, true}) {
    UpstreamBackwardCall call({.forward = {.dtype = DataType::kBf16,
                                           .mode = Mode::kGroup,
                                           .batch = 2,
                                           .head_ratio = 2,
                                           .queries = {.lengths = {0, 20}},
                                           .keys = {.lengths = {9, 135}},
                                           .mask = Mask::causal()},
                               .deterministic = deterministic,
                               .spare_rows = 3,
                               .sums_layout = {.order = Order::kBshd},
                               .strict = true});
    call.args.bias_ptr = call.args.dbias_ptr = call.args.rand_val_ptr = &call;
    call.args.p_drop = call.args.p_undrop = NAN;
    call.args.seqlen_q = call.args.seqlen_k = -1;
    EXPECT_EQ(call.run_and_check(), "");
  }
}

TEST(FmhaBwd, RefusalsNameUpstreamsField) {
  using Traits = fmha_bwd_traits;
  using Args = fmha_bwd_args;
  const std::pair<std::string, void (*)(Traits&, Args&)> faults[] = {
      {"data_type", [](Traits& t, Args&) { t.data_type = "fp8"; }},
      {"hdim_v", [](Traits& t, Args&) { t.hdim_v = 64; }},
      {"has_dbias", [](Traits& t, Args&) { t.bias_type = bias_enum::alibi; }},
      {"is_store_randval", [](Traits& t, Args&) { t.has_dropout = false; }},
      {"seqstart_q_ptr", [](Traits& t, Args&) { t.is_group_mode = true; }},
      {"nhead_k", [](Traits&, Args& a) { a.nhead_k = 3; }},
      {"scale", [](Traits&, Args& a) { a.scale = NAN; }},
      {"p_undrop", [](Traits&, Args& a) { a.p_undrop = 1; }},
      {"lse_ptr", [](Traits&, Args& a) { a.lse_ptr = nullptr; }},
      {"do_ptr", [](Traits&, Args& a) { a.do_ptr = nullptr; }},
      {"d_ptr", [](Traits&, Args& a) { a.d_ptr = nullptr; }},
      {"dq_acc_ptr", [](Traits&, Args& a) { a.dq_acc_ptr = nullptr; }},
      {"dbias_ptr", [](Traits&, Args& a) { a.dbias_ptr = nullptr; }},
      {"d_sink_ptr", [](Traits&, Args& a) { a.sink_ptr = nullptr; }},
      {"nhead_stride_dk", [](Traits&, Args& a) { a.nhead_stride_dk = 0; }},
      {"nhead_stride_lsed", [](Traits&, Args& a) { a.nhead_stride_lsed = 0; }},
      {"stride_dq_acc", [](Traits&, Args& a) { a.stride_dq_acc = 1; }},
      {"workspace_ptr", [](Traits&, Args& a) { a.workspace_ptr = a.dq_acc_ptr; }},
  };
  const UpstreamBackwardCall call(with_every_field());
  for (const auto& [field, spoil] : faults) {
    Traits traits = call.traits;
    Args args = call.args;
    spoil(traits, args);
    EXPECT_EQ(fmha_bwd(traits, args, {}), -1) << field;
    EXPECT_THAT(last_error().message(), testing::StartsWith(field + ": "));
  }
  EXPECT_TRUE(call.native.outputs_untouched());
}

}  // namespace
}  // namespace kiln::test

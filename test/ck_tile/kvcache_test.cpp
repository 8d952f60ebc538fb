// The calls on a cache, where the example's do not reach: gappy batches, flash-attention's scratch,
// fields that are left unset, and refusals.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "upstream_call.hpp"

namespace kiln::test {
namespace {

ck_tile::index_t narrow(std::int64_t stride) { return static_cast<ck_tile::index_t>(stride); }

// Assigns by name, as flash-attention does, and leaves nonsense in what the call has no use for.
template <class Traits, class Args>
struct CachedCall {
  explicit CachedCall(const AttentionCase& c) : native(c) {
    const AttentionArgs& a = native.args();
    const bool group = c.mode == Mode::kGroup;
    const bool paged = a.cache.block_table != nullptr;
    const void* unset = this;
    traits = {a.head_dim_qk,      a.head_dim_v,       "fp16", group, true, false,
              mask_enum::no_mask, bias_enum::no_bias, true};
    args.q_ptr = a.q.data;
    args.k_ptr = a.k.data;
    args.v_ptr = a.v.data;
    args.bias_ptr = unset;
    args.lse_ptr = a.lse.data;
    args.o_ptr = a.o.data;
    args.block_table_ptr = const_cast<std::int32_t*>(a.cache.block_table);
    args.batch_stride_block_table = narrow(a.cache.table_stride);
    args.page_block_size = paged ? a.cache.page_size : -1;
    args.is_gappy = !group || !paged || c.cache.has_first_keys();
    args.cache_batch_idx = group || paged ? unset : a.cache.slots;
    args.seqstart_q_ptr = group ? a.queries.starts : unset;
    args.seqstart_k_ptr = c.cache.has_first_keys() ? a.cache.first_keys : a.keys.starts;
    args.seqlen_k_ptr = a.keys.lengths;
    args.seqlen_q = group ? -1 : a.queries.max_length;
    args.seqlen_k = group || a.keys.lengths != nullptr ? -1 : a.keys.max_length;
    args.batch = a.batch;
    args.max_seqlen_q = a.queries.max_length;
    args.hdim_q = a.head_dim_qk;
    args.hdim_v = a.head_dim_v;
    args.nhead_q = a.num_heads_q;
    args.nhead_k = a.num_heads_kv;
    args.scale_s = 0.125F;
    args.scale_p = args.scale_o = args.logits_soft_cap = NAN;
    set_strides(a.q, args.batch_stride_q, args.nhead_stride_q, args.stride_q);
    set_strides(a.k, args.batch_stride_k, args.nhead_stride_k, args.stride_k);
    set_strides(a.v, args.batch_stride_v, args.nhead_stride_v, args.stride_v);
    set_strides(a.o, args.batch_stride_o, args.nhead_stride_o, args.stride_o);
    args.batch_stride_lse = narrow(a.lse.batch_stride);
    args.nhead_stride_lse = narrow(a.lse.head_stride);
  }

  static void set_strides(const auto& tensor, int& batch, int& head, int& row) {
    batch = narrow(tensor.batch_stride);
    head = narrow(tensor.head_stride);
    row = narrow(tensor.row_stride);
  }

  std::string failure_of(float result) {
    if (result != 0) return last_error().message();
    reference::throw_if_error(runtime::synchronize(nullptr));
    return native.check().failure;
  }

  AttentionCall native;
  Traits traits;
  Args args;
};

struct PagedCall : CachedCall<fmha_fwd_pagedkv_traits, fmha_fwd_pagedkv_args> {
  using CachedCall::CachedCall;
  std::string run() { return failure_of(fmha_fwd_pagedkv(traits, args, {})); }
};

// Its scratch is [split, batch, head, row], or [head, split, row] in group mode.
struct SplitCall : CachedCall<fmha_fwd_splitkv_traits, fmha_fwd_splitkv_args> {
  SplitCall(const AttentionCase& c, int splits) : CachedCall(c) {
    const int rows = args.max_seqlen_q * args.batch;
    lse_acc = reference::DeviceBuffer<float>(std::vector(splits * args.nhead_q * rows, NAN));
    o_acc = reference::DeviceBuffer<float>(std::vector(lse_acc.size() * args.hdim_v, NAN));
    args.num_splits = splits;
    args.lse_acc_ptr = lse_acc.data();
    args.o_acc_ptr = o_acc.data();
    args.nhead_stride_lse_acc = traits.is_group_mode ? splits * rows : args.max_seqlen_q;
    args.batch_stride_lse_acc = args.nhead_q * args.max_seqlen_q;
    args.split_stride_lse_acc = traits.is_group_mode ? rows : args.nhead_q * rows;
    args.stride_o_acc = args.hdim_v;
    args.nhead_stride_o_acc = args.nhead_stride_lse_acc * args.hdim_v;
    args.batch_stride_o_acc = args.batch_stride_lse_acc * args.hdim_v;
    args.split_stride_o_acc = args.split_stride_lse_acc * args.hdim_v;
  }

  std::string run() { return failure_of(fmha_fwd_splitkv(traits, args, {})); }

  reference::DeviceBuffer<float> lse_acc, o_acc;
};

AttentionCase cached_case(Mode mode, const CacheCase& cache, LengthForm form) {
  AttentionCase c = small_case(mode);
  c.num_heads_kv = 1;
  c.queries.lengths = mode == Mode::kGroup ? std::vector{3, 20} : std::vector{5};
  c.keys = {.lengths = {150}, .form = form};
  if (mode == Mode::kGroup || form == LengthForm::kLengths) c.keys.lengths.push_back(7);
  c.cache = cache;
  return c;
}

using FmhaFwdOnCache = OnTarget;
KILN_RUN_ON_EVERY_TARGET(FmhaFwdOnCache);

TEST_P(FmhaFwdOnCache, FindsKeysInEveryForm) {
  using enum LengthForm;
  for (const AttentionCase& c : {
           cached_case(Mode::kBatch, {.slots = true, .spare = 1}, kLengths),
           cached_case(Mode::kBatch, {.page_size = 48}, kImplied),
           cached_case(Mode::kGroup, {}, kLengths),
           cached_case(Mode::kGroup, {.page_size = 1}, kImplied),
           cached_case(Mode::kGroup, {.page_size = 16, .no_starts = true}, kLengths),
           cached_case(Mode::kGroup, {.page_size = 16, .first_keys = {21, 3}, .no_starts = true},
                       kLengths),
       }) {
    EXPECT_EQ(PagedCall(c).run(), "") << print_record(c);
    EXPECT_EQ(SplitCall(c, 3).run(), "") << print_record(c);
  }
}

TEST(FmhaFwdOnCacheRefusal, NamesUpstreamsField) {
  const AttentionCase c = cached_case(Mode::kGroup, {.page_size = 16}, LengthForm::kImplied);
  const auto expect = [&](const std::string& field, const auto& spoil) {
    SplitCall call(c, 2);
    spoil(call);
    EXPECT_THAT(call.run(), testing::StartsWith(field + ": "));
    EXPECT_TRUE(call.native.outputs_untouched()) << field;
  };
  expect("num_splits", [](SplitCall& call) { call.args.num_splits = 0; });
  expect("num_splits", [](SplitCall& call) { call.args.num_splits = 129; });
  expect("o_acc_ptr", [](SplitCall& call) { call.args.o_acc_ptr = nullptr; });
  expect("split_stride_o_acc", [](SplitCall& call) { call.args.split_stride_o_acc = 0; });
  expect("page_block_size", [](SplitCall& call) { call.args.page_block_size = 0; });
  expect("seqlen_k_ptr", [](SplitCall& call) { call.args.is_gappy = true; });
  expect("seqstart_k_ptr", [](SplitCall& call) { call.args.seqstart_k_ptr = nullptr; });
  expect("do_fp8_static_quant", [](SplitCall& call) { call.traits.do_fp8_static_quant = true; });
}

TEST(FmhaFwdOnCacheRefusal, OfAnAppend) {
  const reference::DeviceBuffer<int> memory(std::vector<int>(64));
  const auto expect = [&](const std::string& field, const auto& spoil) {
    fmha_fwd_appendkv_traits traits{32, 32, "fp16", true, rope_enum::interleaved};
    fmha_fwd_appendkv_args args{memory.data(),
                                nullptr,
                                nullptr,
                                nullptr,
                                nullptr,
                                memory.data(),
                                1,
                                0,
                                1,
                                32,
                                32,
                                1,
                                1,
                                memory.data(),
                                memory.data(),
                                16};
    ASSERT_EQ(fmha_fwd_appendkv(traits, args, {}), 0) << last_error().message();
    spoil(traits, args);
    EXPECT_EQ(fmha_fwd_appendkv(traits, args, {}), -1) << field;
    EXPECT_THAT(last_error().message(), testing::StartsWith(field + ": "));
  };
  expect("hdim_v", [](auto& traits, auto&) { traits.hdim_v = 64; });
  expect("rope_type", [](auto& traits, auto&) { traits.rope_type = rope_enum{3}; });
  expect("rotary_dim", [](auto&, auto& args) { args.rotary_dim = 0; });
  expect("rotary_dim", [](auto&, auto& args) { args.rotary_dim = 48; });
  expect("rotary_sin_ptr", [](auto&, auto& args) { args.rotary_sin_ptr = nullptr; });
  expect("seqlen_k_ptr", [](auto&, auto& args) { args.seqlen_k_ptr = nullptr; });
  expect("seqlen_knew", [](auto&, auto& args) { args.seqlen_knew = -1; });
}

}  // namespace
}  // namespace kiln::test

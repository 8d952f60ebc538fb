// What a client's source relies on: names, values, and the order of fields.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "ck_tile/host.hpp"
#include "fmha_fwd.hpp"

namespace {

using testing::ElementsAre;
using testing::FieldsAre;

static_assert(std::is_same_v<ck_tile::index_t, std::int32_t>);
static_assert(ck_tile::get_warp_size() == 64);
static_assert(std::is_aggregate_v<fmha_fwd_traits> && std::is_aggregate_v<fmha_fwd_args> &&
              std::is_aggregate_v<ck_tile::stream_config> && std::is_aggregate_v<mask_info>);
static_assert(std::is_same_v<decltype(&fmha_fwd), float (*)(fmha_fwd_traits, fmha_fwd_args,
                                                            const ck_tile::stream_config&)>);

template <class... Enum>
std::vector<int> numbers(Enum... values) {
  return {static_cast<int>(values)...};
}

TEST(UpstreamLayout, EnumsCountFromZero) {
  EXPECT_THAT(numbers(mask_enum::no_mask, mask_enum::mask_top_left, mask_enum::mask_bottom_right,
                      mask_enum::window_generic),
              ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(numbers(bias_enum::no_bias, bias_enum::elementwise_bias, bias_enum::alibi),
              ElementsAre(0, 1, 2));
  EXPECT_THAT(numbers(rope_enum::none, rope_enum::interleaved, rope_enum::half_rotated),
              ElementsAre(0, 1, 2));
  EXPECT_THAT(numbers(quant_scale_enum::no_scale, quant_scale_enum::pertensor), ElementsAre(0, 1));
}

TEST(UpstreamLayout, DivisionRoundsUp) {
  EXPECT_EQ(ck_tile::integer_divide_ceil(0, 64), 0);
  EXPECT_EQ(ck_tile::integer_divide_ceil(128, 64), 2);
  EXPECT_EQ(ck_tile::integer_divide_ceil(129, 64), 3);
  EXPECT_EQ(ck_tile::integer_divide_ceil(INT32_MAX, 2), 1 << 30);
}

TEST(UpstreamLayout, StreamConfig) {
  EXPECT_THAT(ck_tile::stream_config{}, FieldsAre(nullptr, false, 0, 3, 10, true, false, 1));
  // A designated initialiser compiles only in the order of the declaration.
  const ck_tile::stream_config named{.stream_id_ = nullptr,
                                     .time_kernel_ = true,
                                     .log_level_ = 1,
                                     .cold_niters_ = 2,
                                     .nrepeat_ = 4,
                                     .is_gpu_timer_ = false,
                                     .flush_cache_ = true,
                                     .rotating_count_ = 5};
  EXPECT_THAT(named, FieldsAre(nullptr, true, 1, 2, 4, false, true, 5));
}

TEST(UpstreamLayout, TraitsByPosition) {
  const fmha_fwd_traits traits{192,
                               128,
                               "bf16",
                               true,
                               false,
                               true,
                               mask_enum::mask_bottom_right,
                               bias_enum::alibi,
                               false,
                               true,
                               quant_scale_enum::pertensor};
  EXPECT_EQ(traits.hdim_q, 192);
  EXPECT_EQ(traits.hdim_v, 128);
  EXPECT_EQ(traits.data_type, "bf16");
  EXPECT_EQ(traits.mask_type, mask_enum::mask_bottom_right);
  EXPECT_EQ(traits.bias_type, bias_enum::alibi);
  EXPECT_EQ(traits.qscale_type, quant_scale_enum::pertensor);
  EXPECT_FALSE(traits.skip_min_seqlen_q);
  EXPECT_FALSE(traits.has_sink);
  // Booleans cannot all differ, so their addresses show their order.
  EXPECT_TRUE(std::ranges::is_sorted(std::array{
      &traits.is_group_mode, &traits.is_v_rowmajor, &traits.has_logits_soft_cap, &traits.has_lse,
      &traits.has_dropout, &traits.skip_min_seqlen_q, &traits.has_sink}));
}

TEST(UpstreamLayout, ArgumentsByPosition) {
  std::array<char, 16> memory{};
  char* const p = memory.data();
  std::array<std::uint64_t, 2> random_state{};
  const std::pair seed_and_offset{&random_state[0], &random_state[1]};
  // clang-format off
  const fmha_fwd_args args{p, p + 1, p + 2, p + 3, p + 4, p + 5, p + 6, p + 7, p + 8, p + 9,
                           p + 10, p + 11, p + 12, p + 13, p + 14, p + 15,
                           0, 1, 2, 3, 4, 5, 6, 7,
                           0.5F, 30.F,
                           8, 9, 10, 11, 12, 13,
                           14, 15, 16, 17, 18, 19, 20,
                           21, 22, 23, 24, 25, 26, 27,
                           28, 29, 30, 31,
                           0.25F, true, seed_and_offset};
  // clang-format on

  int position = 0;
  for (const void* pointer : std::vector<const void*>{
           args.q_ptr, args.k_ptr, args.v_ptr, args.bias_ptr, args.q_descale_ptr,
           args.k_descale_ptr, args.v_descale_ptr, args.rand_val_ptr, args.lse_ptr, args.o_ptr,
           args.seqstart_q_ptr, args.seqstart_k_ptr, args.seqlen_q_ptr, args.seqlen_k_ptr,
           args.cu_seqlen_q_ptr, args.cu_seqlen_k_ptr}) {
    EXPECT_EQ(pointer, p + position++);
  }
  position = 0;
  for (const int value : {args.seqlen_q,
                          args.seqlen_k,
                          args.batch,
                          args.max_seqlen_q,
                          args.hdim_q,
                          args.hdim_v,
                          args.nhead_q,
                          args.nhead_k,
                          args.stride_q,
                          args.stride_k,
                          args.stride_v,
                          args.stride_bias,
                          args.stride_randval,
                          args.stride_o,
                          args.nhead_stride_q,
                          args.nhead_stride_k,
                          args.nhead_stride_v,
                          args.nhead_stride_bias,
                          args.nhead_stride_randval,
                          args.nhead_stride_lse,
                          args.nhead_stride_o,
                          args.batch_stride_q,
                          args.batch_stride_k,
                          args.batch_stride_v,
                          args.batch_stride_bias,
                          args.batch_stride_randval,
                          args.batch_stride_lse,
                          args.batch_stride_o,
                          args.window_size_left,
                          args.window_size_right,
                          args.mask_type,
                          args.min_seqlen_q}) {
    EXPECT_EQ(value, position++);
  }
  EXPECT_THAT((std::array{args.scale_s, args.logits_soft_cap, args.p_drop}),
              ElementsAre(0.5F, 30.F, 0.25F));
  EXPECT_TRUE(args.s_randval);
  EXPECT_THAT(std::get<1>(args.drop_seed_offset),
              FieldsAre(seed_and_offset.first, seed_and_offset.second));
  EXPECT_EQ(args.sink_size, 0);
  EXPECT_EQ(args.sink_ptr, nullptr);
}

// Whether the fields follow each other in this order, with only padding between them.
template <class... Fields>
bool adjoin(const Fields&... fields) {
  std::uintptr_t end = 0;
  const auto follows = [&end]<class Field>(const Field& field) {
    const auto start = reinterpret_cast<std::uintptr_t>(&field);
    const std::uintptr_t previous_end = std::exchange(end, start + sizeof(Field));
    return previous_end == 0 || start - previous_end < alignof(Field);
  };
  return (follows(fields) && ...);
}

TEST(UpstreamLayout, CacheTraits) {
  constexpr auto kMask = mask_enum::mask_top_left;
  constexpr auto kBias = bias_enum::alibi;
  const fmha_fwd_splitkv_traits s{64, 32, "fp16", true, false, true, kMask, kBias, false, true};
  EXPECT_TRUE(adjoin(s.hdim_q, s.hdim_v, s.data_type, s.is_group_mode, s.is_v_rowmajor,
                     s.has_logits_soft_cap, s.mask_type, s.bias_type, s.has_lse,
                     s.do_fp8_static_quant, s.has_sink));
  const fmha_fwd_pagedkv_traits p{64, 32, "fp16", true, false, true, kMask, kBias};
  EXPECT_TRUE(adjoin(p.hdim_q, p.hdim_v, p.data_type, p.is_group_mode, p.is_v_rowmajor,
                     p.has_logits_soft_cap, p.mask_type, p.bias_type, p.has_lse, p.use_pagedkv,
                     p.do_fp8_static_quant, p.skip_min_seqlen_q, p.has_sink));
  EXPECT_THAT((std::array{p.has_lse, p.use_pagedkv, p.do_fp8_static_quant, p.skip_min_seqlen_q}),
              ElementsAre(false, true, false, false));
  EXPECT_THAT((fmha_fwd_appendkv_traits{.hdim_q = 64, .hdim_v = 32}),
              FieldsAre(64, 32, "", false, rope_enum::none));
}

TEST(UpstreamLayout, SplitKvArguments) {
  const fmha_fwd_splitkv_args a;
  EXPECT_TRUE(
      adjoin(a.q_ptr, a.k_ptr, a.v_ptr, a.bias_ptr, a.lse_acc_ptr, a.o_acc_ptr, a.lse_ptr, a.o_ptr,
             a.block_table_ptr, a.batch_stride_block_table, a.page_block_size, a.is_gappy,
             a.cache_batch_idx, a.seqstart_q_ptr, a.seqstart_k_ptr, a.seqlen_k_ptr, a.seqlen_q,
             a.seqlen_k, a.batch, a.max_seqlen_q, a.hdim_q, a.hdim_v, a.nhead_q, a.nhead_k,
             a.num_splits, a.scale_s, a.scale_p, a.scale_o, a.logits_soft_cap, a.stride_q,
             a.stride_k, a.stride_v, a.stride_bias, a.stride_o_acc, a.stride_o, a.nhead_stride_q,
             a.nhead_stride_k, a.nhead_stride_v, a.nhead_stride_bias, a.nhead_stride_lse,
             a.nhead_stride_lse_acc, a.nhead_stride_o_acc, a.nhead_stride_o, a.batch_stride_q,
             a.batch_stride_k, a.batch_stride_v, a.batch_stride_bias, a.batch_stride_lse,
             a.batch_stride_lse_acc, a.batch_stride_o_acc, a.batch_stride_o, a.split_stride_lse_acc,
             a.split_stride_o_acc, a.window_size_left, a.window_size_right, a.mask_type));
}

TEST(UpstreamLayout, PagedKvArguments) {
  const fmha_fwd_pagedkv_args a;
  EXPECT_TRUE(adjoin(a.q_ptr, a.k_ptr, a.v_ptr, a.bias_ptr, a.lse_ptr, a.o_ptr, a.block_table_ptr,
                     a.batch_stride_block_table, a.page_block_size, a.is_gappy, a.cache_batch_idx,
                     a.seqstart_q_ptr, a.seqstart_k_ptr, a.seqlen_k_ptr, a.seqlen_q, a.seqlen_k,
                     a.batch, a.max_seqlen_q, a.hdim_q, a.hdim_v, a.nhead_q, a.nhead_k, a.scale_s,
                     a.scale_p, a.scale_o, a.logits_soft_cap, a.stride_q, a.stride_k, a.stride_v,
                     a.stride_bias, a.stride_o, a.nhead_stride_q, a.nhead_stride_k,
                     a.nhead_stride_v, a.nhead_stride_bias, a.nhead_stride_lse, a.nhead_stride_o,
                     a.batch_stride_q, a.batch_stride_k, a.batch_stride_v, a.batch_stride_bias,
                     a.batch_stride_lse, a.batch_stride_o, a.window_size_left, a.window_size_right,
                     a.mask_type, a.min_seqlen_q));
}

TEST(UpstreamLayout, AppendKvArguments) {
  const fmha_fwd_appendkv_args a;
  EXPECT_TRUE(adjoin(a.q_ptr, a.k_ptr, a.knew_ptr, a.v_ptr, a.vnew_ptr, a.seqlen_k_ptr, a.seqlen_q,
                     a.seqlen_knew, a.batch, a.hdim_q, a.hdim_v, a.nhead_q, a.nhead_k,
                     a.rotary_cos_ptr, a.rotary_sin_ptr, a.rotary_dim, a.has_mask,
                     a.block_table_ptr, a.batch_stride_block_table, a.page_block_size,
                     a.cache_batch_idx, a.stride_q, a.stride_k, a.stride_knew, a.stride_v,
                     a.stride_vnew, a.nhead_stride_q, a.nhead_stride_k, a.nhead_stride_knew,
                     a.nhead_stride_v, a.nhead_stride_vnew, a.batch_stride_q, a.batch_stride_k,
                     a.batch_stride_knew, a.batch_stride_v, a.batch_stride_vnew));
}

}  // namespace

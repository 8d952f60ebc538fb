// Composable Kernel's calls on a cache of keys and values. fmha_fwd.hpp includes this file.
//
// Each is defined if FMHA_FWD_ENABLE_APIS names its API, and returns what fmha_fwd() does. Fields
// that fmha_fwd()'s structs have too mean the same, and fields are only ever appended.
#pragma once

#include <string>

#include "bias.hpp"
#include "ck_tile/core.hpp"
#include "ck_tile/host/stream_config.hpp"
#include "mask.hpp"
#include "rotary.hpp"

struct fmha_fwd_splitkv_traits {
  int hdim_q = 0;
  int hdim_v = 0;
  std::string data_type{};
  bool is_group_mode = false;
  bool is_v_rowmajor = false;
  bool has_logits_soft_cap = false;
  mask_enum mask_type = mask_enum::no_mask;
  bias_enum bias_type = bias_enum::no_bias;
  bool has_lse = false;
  bool do_fp8_static_quant = false;
  bool has_sink = false;
};

struct fmha_fwd_splitkv_args {
  const void* q_ptr = nullptr;
  const void* k_ptr = nullptr;
  const void* v_ptr = nullptr;
  const void* bias_ptr = nullptr;
  void* lse_acc_ptr = nullptr;  // Scratch of float, for each split's LSE and O.
  void* o_acc_ptr = nullptr;
  void* lse_ptr = nullptr;
  void* o_ptr = nullptr;

  // Optional. Key j of sequence b is row j % page_block_size of the page at block_table_ptr[b *
  // batch_stride_block_table + j / page_block_size], and batch_stride_{k,v} step over pages.
  void* block_table_ptr = nullptr;
  ck_tile::index_t batch_stride_block_table = 0;
  ck_tile::index_t page_block_size = 0;
  bool is_gappy = false;  // Paged group mode: seqstart_k_ptr[b] is added to j.

  const void* cache_batch_idx = nullptr;  // Unpaged batch mode, optional: each sequence's K and V.
  const void* seqstart_q_ptr = nullptr;   // Group mode.
  const void* seqstart_k_ptr = nullptr;
  const void* seqlen_k_ptr = nullptr;  // Optional: each sequence's keys, in either mode.

  ck_tile::index_t seqlen_q = 0;
  ck_tile::index_t seqlen_k = 0;
  ck_tile::index_t batch = 0;
  ck_tile::index_t max_seqlen_q = 0;
  ck_tile::index_t hdim_q = 0;
  ck_tile::index_t hdim_v = 0;
  ck_tile::index_t nhead_q = 0;
  ck_tile::index_t nhead_k = 0;
  ck_tile::index_t num_splits = 0;  // 1 to 128.

  float scale_s = 0;
  float scale_p = 1;  // With do_fp8_static_quant, O is multiplied by both.
  float scale_o = 1;
  float logits_soft_cap = 0;

  ck_tile::index_t stride_q = 0;
  ck_tile::index_t stride_k = 0;
  ck_tile::index_t stride_v = 0;
  ck_tile::index_t stride_bias = 0;
  ck_tile::index_t stride_o_acc = 0;
  ck_tile::index_t stride_o = 0;
  ck_tile::index_t nhead_stride_q = 0;
  ck_tile::index_t nhead_stride_k = 0;
  ck_tile::index_t nhead_stride_v = 0;
  ck_tile::index_t nhead_stride_bias = 0;
  ck_tile::index_t nhead_stride_lse = 0;
  ck_tile::index_t nhead_stride_lse_acc = 0;
  ck_tile::index_t nhead_stride_o_acc = 0;
  ck_tile::index_t nhead_stride_o = 0;
  ck_tile::index_t batch_stride_q = 0;
  ck_tile::index_t batch_stride_k = 0;
  ck_tile::index_t batch_stride_v = 0;
  ck_tile::index_t batch_stride_bias = 0;
  ck_tile::index_t batch_stride_lse = 0;
  ck_tile::index_t batch_stride_lse_acc = 0;
  ck_tile::index_t batch_stride_o_acc = 0;
  ck_tile::index_t batch_stride_o = 0;
  ck_tile::index_t split_stride_lse_acc = 0;
  ck_tile::index_t split_stride_o_acc = 0;

  ck_tile::index_t window_size_left = 0;
  ck_tile::index_t window_size_right = 0;
  ck_tile::index_t mask_type = 0;

  // Upstream's 2026 fields: set them by name.
  ck_tile::index_t sink_size = 0;
  const void* sink_ptr = nullptr;
};

// Attends over num_splits parts of each sequence's keys, and merges them.
float fmha_fwd_splitkv(fmha_fwd_splitkv_traits traits, fmha_fwd_splitkv_args args,
                       const ck_tile::stream_config& config);

struct fmha_fwd_pagedkv_traits {
  int hdim_q = 0;
  int hdim_v = 0;
  std::string data_type{};
  bool is_group_mode = false;
  bool is_v_rowmajor = false;
  bool has_logits_soft_cap = false;
  mask_enum mask_type = mask_enum::no_mask;
  bias_enum bias_type = bias_enum::no_bias;
  bool has_lse = false;
  bool use_pagedkv = true;
  bool do_fp8_static_quant = false;
  bool skip_min_seqlen_q = false;
  bool has_sink = false;
};

// As fmha_fwd_splitkv_args, with no splits and with min_seqlen_q.
struct fmha_fwd_pagedkv_args {
  const void* q_ptr = nullptr;
  const void* k_ptr = nullptr;
  const void* v_ptr = nullptr;
  const void* bias_ptr = nullptr;
  void* lse_ptr = nullptr;
  void* o_ptr = nullptr;

  void* block_table_ptr = nullptr;
  ck_tile::index_t batch_stride_block_table = 0;
  ck_tile::index_t page_block_size = 0;
  bool is_gappy = false;

  const void* cache_batch_idx = nullptr;
  const void* seqstart_q_ptr = nullptr;
  const void* seqstart_k_ptr = nullptr;
  const void* seqlen_k_ptr = nullptr;

  ck_tile::index_t seqlen_q = 0;
  ck_tile::index_t seqlen_k = 0;
  ck_tile::index_t batch = 0;
  ck_tile::index_t max_seqlen_q = 0;
  ck_tile::index_t hdim_q = 0;
  ck_tile::index_t hdim_v = 0;
  ck_tile::index_t nhead_q = 0;
  ck_tile::index_t nhead_k = 0;

  float scale_s = 0;
  float scale_p = 1;
  float scale_o = 1;
  float logits_soft_cap = 0;

  ck_tile::index_t stride_q = 0;
  ck_tile::index_t stride_k = 0;
  ck_tile::index_t stride_v = 0;
  ck_tile::index_t stride_bias = 0;
  ck_tile::index_t stride_o = 0;
  ck_tile::index_t nhead_stride_q = 0;
  ck_tile::index_t nhead_stride_k = 0;
  ck_tile::index_t nhead_stride_v = 0;
  ck_tile::index_t nhead_stride_bias = 0;
  ck_tile::index_t nhead_stride_lse = 0;
  ck_tile::index_t nhead_stride_o = 0;
  ck_tile::index_t batch_stride_q = 0;
  ck_tile::index_t batch_stride_k = 0;
  ck_tile::index_t batch_stride_v = 0;
  ck_tile::index_t batch_stride_bias = 0;
  ck_tile::index_t batch_stride_lse = 0;
  ck_tile::index_t batch_stride_o = 0;

  ck_tile::index_t window_size_left = 0;
  ck_tile::index_t window_size_right = 0;
  ck_tile::index_t mask_type = 0;
  ck_tile::index_t min_seqlen_q = 0;

  // Upstream's 2026 fields: set them by name.
  ck_tile::index_t sink_size = 0;
  const void* sink_ptr = nullptr;
};

float fmha_fwd_pagedkv(fmha_fwd_pagedkv_traits& traits, fmha_fwd_pagedkv_args& args,
                       const ck_tile::stream_config& config);

struct fmha_fwd_appendkv_traits {
  int hdim_q = 0;
  int hdim_v = 0;
  std::string data_type{};
  bool is_v_rowmajor = false;
  rope_enum rope_type = rope_enum::none;
};

struct fmha_fwd_appendkv_args {
  void* q_ptr = nullptr;
  void* k_ptr = nullptr;
  const void* knew_ptr = nullptr;
  void* v_ptr = nullptr;
  const void* vnew_ptr = nullptr;
  const void* seqlen_k_ptr = nullptr;  // [batch] lengths L before the append. They are not changed.

  ck_tile::index_t seqlen_q = 0;
  ck_tile::index_t seqlen_knew = 0;
  ck_tile::index_t batch = 0;
  ck_tile::index_t hdim_q = 0;
  ck_tile::index_t hdim_v = 0;
  ck_tile::index_t nhead_q = 0;
  ck_tile::index_t nhead_k = 0;

  const void* rotary_cos_ptr = nullptr;  // [position, rotary_dim / 2] of the inputs' type.
  const void* rotary_sin_ptr = nullptr;
  ck_tile::index_t rotary_dim = 0;
  bool has_mask = false;  // Query i has position L + i. Without it, every query has L.

  void* block_table_ptr = nullptr;
  ck_tile::index_t batch_stride_block_table = 0;
  ck_tile::index_t page_block_size = 0;
  const void* cache_batch_idx = nullptr;

  ck_tile::index_t stride_q = 0;
  ck_tile::index_t stride_k = 0;
  ck_tile::index_t stride_knew = 0;
  ck_tile::index_t stride_v = 0;
  ck_tile::index_t stride_vnew = 0;
  ck_tile::index_t nhead_stride_q = 0;
  ck_tile::index_t nhead_stride_k = 0;
  ck_tile::index_t nhead_stride_knew = 0;
  ck_tile::index_t nhead_stride_v = 0;
  ck_tile::index_t nhead_stride_vnew = 0;
  ck_tile::index_t batch_stride_q = 0;
  ck_tile::index_t batch_stride_k = 0;
  ck_tile::index_t batch_stride_knew = 0;
  ck_tile::index_t batch_stride_v = 0;
  ck_tile::index_t batch_stride_vnew = 0;
};

// Writes new row t to the caches' row L + t. With a rope_type it turns that key for position L + t,
// and Q in place, once for each timed run.
float fmha_fwd_appendkv(fmha_fwd_appendkv_traits traits, fmha_fwd_appendkv_args args,
                        const ck_tile::stream_config& config);

// Composable Kernel's forward attention call. Link tile_fmha_fwd_instances to use it.
//
// Clients initialise both structs by position, so fields are only ever appended. docs/ck_tile.md
// says what each feature reads.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>

#include "bias.hpp"
#include "ck_tile/core.hpp"
#include "ck_tile/host/stream_config.hpp"
#include "fmha_fwd_kvcache.hpp"
#include "kiln/status.hpp"
#include "mask.hpp"
#include "quant.hpp"
#include "rotary.hpp"

// What kind of call this is. An argument that the traits do not call for is not read.
struct fmha_fwd_traits {
  int hdim_q = 0;
  int hdim_v = 0;
  std::string data_type{};
  bool is_group_mode = false;
  bool is_v_rowmajor = false;
  bool has_logits_soft_cap = false;
  mask_enum mask_type = mask_enum::no_mask;
  bias_enum bias_type = bias_enum::no_bias;
  bool has_lse = false;
  bool has_dropout = false;
  quant_scale_enum qscale_type = quant_scale_enum::no_scale;
  bool skip_min_seqlen_q = false;
  bool has_sink = false;
};

// Pointers address device memory, and index arrays hold int32. Strides count elements.
struct fmha_fwd_args {
  const void* q_ptr = nullptr;
  const void* k_ptr = nullptr;
  const void* v_ptr = nullptr;
  const void* bias_ptr = nullptr;       // Or ALiBi's slopes, with stride_bias between sequences.
  const void* q_descale_ptr = nullptr;  // One float each.
  const void* k_descale_ptr = nullptr;
  const void* v_descale_ptr = nullptr;
  void* rand_val_ptr = nullptr;
  void* lse_ptr = nullptr;
  void* o_ptr = nullptr;

  // Group mode: [batch + 1] first rows of the packed sequences, padding included.
  const void* seqstart_q_ptr = nullptr;
  const void* seqstart_k_ptr = nullptr;
  // Optional real lengths, as [batch] or as [batch + 1] running totals. The former wins.
  const void* seqlen_q_ptr = nullptr;
  const void* seqlen_k_ptr = nullptr;
  const void* cu_seqlen_q_ptr = nullptr;
  const void* cu_seqlen_k_ptr = nullptr;

  ck_tile::index_t seqlen_q = 0;  // Batch mode.
  ck_tile::index_t seqlen_k = 0;  // Batch mode.
  ck_tile::index_t batch = 0;
  ck_tile::index_t max_seqlen_q = 0;  // Group mode: no sequence has more queries.
  ck_tile::index_t hdim_q = 0;
  ck_tile::index_t hdim_v = 0;
  ck_tile::index_t nhead_q = 0;
  ck_tile::index_t nhead_k = 0;  // Divides nhead_q.

  float scale_s = 0;
  float logits_soft_cap = 0;

  ck_tile::index_t stride_q = 0;
  ck_tile::index_t stride_k = 0;
  ck_tile::index_t stride_v = 0;
  ck_tile::index_t stride_bias = 0;
  ck_tile::index_t stride_randval = 0;
  ck_tile::index_t stride_o = 0;
  ck_tile::index_t nhead_stride_q = 0;
  ck_tile::index_t nhead_stride_k = 0;
  ck_tile::index_t nhead_stride_v = 0;
  ck_tile::index_t nhead_stride_bias = 0;
  ck_tile::index_t nhead_stride_randval = 0;
  ck_tile::index_t nhead_stride_lse = 0;
  ck_tile::index_t nhead_stride_o = 0;
  ck_tile::index_t batch_stride_q = 0;
  ck_tile::index_t batch_stride_k = 0;
  ck_tile::index_t batch_stride_v = 0;
  ck_tile::index_t batch_stride_bias = 0;
  ck_tile::index_t batch_stride_randval = 0;
  ck_tile::index_t batch_stride_lse = 0;
  ck_tile::index_t batch_stride_o = 0;

  ck_tile::index_t window_size_left = 0;
  ck_tile::index_t window_size_right = 0;
  ck_tile::index_t mask_type = 0;  // The traits' mask_enum.
  ck_tile::index_t min_seqlen_q = 0;

  float p_drop = 0;
  bool s_randval = false;
  // The seed and the offset, or device pointers to one uint64 each.
  std::variant<std::pair<std::uint64_t, std::uint64_t>, std::pair<const void*, const void*>>
      drop_seed_offset{};

  // Upstream's 2026 fields. It places them among the others, so set them by name.
  ck_tile::index_t sink_size = 0;  // With has_sink: so many first keys escape the left bound.
  const void* sink_ptr = nullptr;  // Optional: [nhead_q] floats that join each row's softmax.
  const void* block_scale_seqstart_q_ptr = nullptr;
  const void* block_scale_seqstart_k_ptr = nullptr;
  const void* seqstart_v_scale_ptr = nullptr;
  ck_tile::index_t num_head_q_total = 0;
  ck_tile::index_t head_start = 0;
  ck_tile::index_t stride_q_descale = 0;
  ck_tile::index_t stride_k_descale = 0;
  ck_tile::index_t stride_v_descale = 0;
  ck_tile::index_t nhead_stride_q_descale = 0;
  ck_tile::index_t nhead_stride_k_descale = 0;
  ck_tile::index_t nhead_stride_v_descale = 0;
  ck_tile::index_t batch_stride_q_descale = 0;
  ck_tile::index_t batch_stride_k_descale = 0;
  ck_tile::index_t batch_stride_v_descale = 0;
  ck_tile::index_t block_scale_size_q = 0;
  ck_tile::index_t block_scale_size_kv = 0;
};

// Returns 0 once the call is enqueued, or its mean milliseconds if config.time_kernel_ is set.
// Returns −1 if it is refused or fails; kiln::last_error() then names the field and the reason.
float fmha_fwd(fmha_fwd_traits traits, fmha_fwd_args args, const ck_tile::stream_config& config);

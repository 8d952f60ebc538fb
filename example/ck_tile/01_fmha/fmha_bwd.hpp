// Composable Kernel's backward attention call. Link tile_fmha_bwd_instances to use it.
//
// Clients initialise both structs by position, so fields are only ever appended. docs/backward.md
// says what the call reads and writes.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>

#include "bias.hpp"
#include "ck_tile/core.hpp"
#include "ck_tile/host/stream_config.hpp"
#include "kiln/status.hpp"
#include "mask.hpp"

// What kind of call this is. An argument that the traits do not call for is not read.
struct fmha_bwd_traits {
  int hdim_q = 0;
  int hdim_v = 0;
  std::string data_type{};
  bool is_group_mode = false;
  mask_enum mask_type = mask_enum::no_mask;
  bias_enum bias_type = bias_enum::no_bias;
  bool has_dbias = false;
  bool has_dropout = false;
  bool is_store_randval = false;
  bool is_deterministic = false;
};

// Pointers address device memory, and index arrays hold int32. Strides count elements. The fields
// that fmha_fwd_args has too mean the same.
struct fmha_bwd_args {
  const void* q_ptr = nullptr;
  const void* k_ptr = nullptr;
  const void* v_ptr = nullptr;
  const void* bias_ptr = nullptr;
  const void* o_ptr = nullptr;
  const void* lse_ptr = nullptr;
  const void* do_ptr = nullptr;
  void* d_ptr = nullptr;  // Floats laid out as the LSE: gets p_undrop · Σ dO∘O.
  void* rand_val_ptr = nullptr;
  void* dq_ptr = nullptr;
  void* dk_ptr = nullptr;  // dK and dV have nhead_q heads, and the caller sums each group.
  void* dv_ptr = nullptr;
  void* dbias_ptr = nullptr;   // Not summed over what the bias broadcasts.
  void* dq_acc_ptr = nullptr;  // Floats of Q's shape, which the caller zeroes before each call.

  const void* seqstart_q_ptr = nullptr;
  const void* seqstart_k_ptr = nullptr;
  const void* seqlen_q_ptr = nullptr;
  const void* seqlen_k_ptr = nullptr;
  const void* cu_seqlen_q_ptr = nullptr;
  const void* cu_seqlen_k_ptr = nullptr;

  ck_tile::index_t seqlen_q = 0;  // Batch mode.
  ck_tile::index_t seqlen_k = 0;  // Batch mode.
  ck_tile::index_t batch = 0;
  ck_tile::index_t max_seqlen_q = 0;  // Group mode: no sequence is longer.
  ck_tile::index_t max_seqlen_k = 0;
  ck_tile::index_t hdim_q = 0;
  ck_tile::index_t hdim_v = 0;
  ck_tile::index_t nhead_q = 0;
  ck_tile::index_t nhead_k = 0;

  float scale = 0;  // Forward's scale_s.

  ck_tile::index_t stride_q = 0;
  ck_tile::index_t stride_k = 0;
  ck_tile::index_t stride_v = 0;
  ck_tile::index_t stride_bias = 0;
  ck_tile::index_t stride_o = 0;
  ck_tile::index_t stride_randval = 0;
  ck_tile::index_t stride_do = 0;
  ck_tile::index_t stride_dq_acc = 0;
  ck_tile::index_t stride_dq = 0;
  ck_tile::index_t stride_dk = 0;
  ck_tile::index_t stride_dv = 0;
  ck_tile::index_t stride_dbias = 0;
  ck_tile::index_t nhead_stride_q = 0;
  ck_tile::index_t nhead_stride_k = 0;
  ck_tile::index_t nhead_stride_v = 0;
  ck_tile::index_t nhead_stride_bias = 0;
  ck_tile::index_t nhead_stride_o = 0;
  ck_tile::index_t nhead_stride_randval = 0;
  ck_tile::index_t nhead_stride_do = 0;
  ck_tile::index_t nhead_stride_lsed = 0;  // Of the LSE and of d.
  ck_tile::index_t nhead_stride_dq_acc = 0;
  ck_tile::index_t nhead_stride_dq = 0;
  ck_tile::index_t nhead_stride_dk = 0;
  ck_tile::index_t nhead_stride_dv = 0;
  ck_tile::index_t nhead_stride_dbias = 0;
  ck_tile::index_t batch_stride_q = 0;
  ck_tile::index_t batch_stride_k = 0;
  ck_tile::index_t batch_stride_v = 0;
  ck_tile::index_t batch_stride_bias = 0;
  ck_tile::index_t batch_stride_o = 0;
  ck_tile::index_t batch_stride_randval = 0;
  ck_tile::index_t batch_stride_do = 0;
  ck_tile::index_t batch_stride_lsed = 0;
  ck_tile::index_t batch_stride_dq_acc = 0;
  ck_tile::index_t batch_stride_dq = 0;
  ck_tile::index_t batch_stride_dk = 0;
  ck_tile::index_t batch_stride_dv = 0;
  ck_tile::index_t batch_stride_dbias = 0;
  // A deterministic call may use a copy of dq_acc for each 128 keys: each 64, with hdim_q over 128.
  ck_tile::index_t split_stride_dq_acc = 0;

  ck_tile::index_t window_size_left = 0;
  ck_tile::index_t window_size_right = 0;
  ck_tile::index_t mask_type = 0;  // The traits' mask_enum.

  float p_drop = 0;
  float p_undrop = 0;  // 1 − p_drop
  std::variant<std::pair<std::uint64_t, std::uint64_t>, std::pair<const void*, const void*>>
      drop_seed_offset{};

  // Upstream's 2026 fields. It places them among the others, so set them by name.
  const void* sink_ptr = nullptr;
  void* d_sink_ptr = nullptr;     // Optional: [nhead_q] floats that get the sinks' gradient.
  void* workspace_ptr = nullptr;  // Refused, as nothing gives its size: use dq_acc_ptr.

  // Forward's options that upstream has no gradient for. 0 is none.
  float logits_soft_cap = 0;
  ck_tile::index_t sink_size = 0;
};

// Returns 0 once the call is enqueued, or its mean milliseconds if config.time_kernel_ is set.
// Returns −1 if it is refused or fails; kiln::last_error() then names the field and the reason.
// Timed runs all add to dq_acc, so only an untimed call gives dQ.
template <int Version = 2>
float fmha_bwd(fmha_bwd_traits traits, fmha_bwd_args args, const ck_tile::stream_config& config);

template <>
float fmha_bwd<2>(fmha_bwd_traits traits, fmha_bwd_args args, const ck_tile::stream_config& config);

// Upstream's names for the fields of the native attention calls.
#pragma once

#include <string_view>
#include <utility>

#include "ck_tile/host/field_names.hpp"
#include "kiln/status.hpp"

namespace kiln::upstream {

// Upstream's name for a field of the native API's structs. Any other word stays as it is.
inline std::string_view upstream_field(std::string_view native, bool group_mode) {
  static constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"dtype", "data_type"},
      {"num_heads_q", "nhead_q"},
      {"num_heads_kv", "nhead_k"},
      {"head_dim_qk", "hdim_q"},
      {"head_dim_v", "hdim_v"},
      {"queries.max_length", "seqlen_q"},
      {"queries.starts", "seqstart_q_ptr"},
      {"queries.lengths", "seqlen_q_ptr"},
      {"queries.cumulative_lengths", "cu_seqlen_q_ptr"},
      {"keys.max_length", "seqlen_k"},
      {"keys.starts", "seqstart_k_ptr"},
      {"keys.lengths", "seqlen_k_ptr"},
      {"keys.cumulative_lengths", "cu_seqlen_k_ptr"},
      {"q.data", "q_ptr"},
      {"q.row_stride", "stride_q"},
      {"q.head_stride", "nhead_stride_q"},
      {"q.batch_stride", "batch_stride_q"},
      {"k.data", "k_ptr"},
      {"k.row_stride", "stride_k"},
      {"k.head_stride", "nhead_stride_k"},
      {"k.batch_stride", "batch_stride_k"},
      {"v.data", "v_ptr"},
      {"v.row_stride", "stride_v"},
      {"v.head_stride", "nhead_stride_v"},
      {"v.batch_stride", "batch_stride_v"},
      {"o.data", "o_ptr"},
      {"o.row_stride", "stride_o"},
      {"o.head_stride", "nhead_stride_o"},
      {"o.batch_stride", "batch_stride_o"},
      {"lse.data", "lse_ptr"},
      {"lse.head_stride", "nhead_stride_lse"},
      {"lse.batch_stride", "batch_stride_lse"},
      {"scale", "scale_s"},
      {"mask.left", "window_size_left"},
      {"mask.right", "window_size_right"},
      {"mask.alignment", "mask_type"},
      {"mask.sink_tokens", "sink_size"},
      {"q_descale.data", "q_descale_ptr"},
      {"k_descale.data", "k_descale_ptr"},
      {"v_descale.data", "v_descale_ptr"},
      {"soft_cap.cap", "logits_soft_cap"},
      {"bias.data", "bias_ptr"},
      {"alibi.slopes", "bias_ptr"},
      {"sink_logits", "sink_ptr"},
      {"dropout.probability", "p_drop"},
      {"dropout.device_seed", "drop_seed_offset"},
      {"dropout.device_offset", "drop_seed_offset"},
      {"dropout.random_bytes", "s_randval"},
      {"dropout.random_bytes.data", "rand_val_ptr"},
      {"dropout.random_bytes.row_stride", "stride_randval"},
      {"dropout.random_bytes.head_stride", "nhead_stride_randval"},
      {"dropout.random_bytes.batch_stride", "batch_stride_randval"},
      {"out_scale", "scale_o"},
      {"cache.block_table", "block_table_ptr"},
      {"cache.table_stride", "batch_stride_block_table"},
      {"cache.table_width", "batch_stride_block_table"},
      {"cache.page_size", "page_block_size"},
      {"cache.slots", "cache_batch_idx"},
      {"cache.first_keys", "seqstart_k_ptr"},
      {"partials.o.data", "o_acc_ptr"},
      {"partials.o.row_stride", "stride_o_acc"},
      {"partials.o.head_stride", "nhead_stride_o_acc"},
      {"partials.o.batch_stride", "batch_stride_o_acc"},
      {"partials.o_split_stride", "split_stride_o_acc"},
      {"partials.lse.data", "lse_acc_ptr"},
      {"partials.lse.head_stride", "nhead_stride_lse_acc"},
      {"partials.lse.batch_stride", "batch_stride_lse_acc"},
      {"partials.lse_split_stride", "split_stride_lse_acc"},
      {"query_length", "seqlen_q"},
      {"new_length", "seqlen_knew"},
      {"lengths", "seqlen_k_ptr"},
      {"rotated_q.data", "q_ptr"},
      {"rotated_q.row_stride", "stride_q"},
      {"rotated_q.head_stride", "nhead_stride_q"},
      {"rotated_q.batch_stride", "batch_stride_q"},
      {"k_new.data", "knew_ptr"},
      {"v_new.data", "vnew_ptr"},
      {"rotary.dim", "rotary_dim"},
      {"rotary.cos", "rotary_cos_ptr"},
      {"rotary.sin", "rotary_sin_ptr"},
  };
  if (group_mode && native == "queries.max_length") return "max_seqlen_q";
  for (const auto& [from, to] : kNames) {
    if (from == native) return to;
  }
  return native;
}

inline Status with_upstream_fields(const Status& status, bool group_mode,
                                   decltype(upstream_field)* rename = upstream_field) {
  return with_renamed_fields(status,
                             [&](std::string_view field) { return rename(field, group_mode); });
}

}  // namespace kiln::upstream

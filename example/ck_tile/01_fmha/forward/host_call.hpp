// The flags' call as the reference takes it.
#pragma once

#include <algorithm>
#include <vector>

#include "ck_tile/fmha_fwd_adapter.hpp"
#include "forward/options.hpp"
#include "forward/tensors.hpp"
#include "kiln/attention.hpp"

namespace kiln::example {

template <class T>
const T* data_or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

inline TensorView<const void> view_of(const AttentionTensor& tensor) {
  return {data_or_null(tensor.bytes()), tensor.batch_stride(), tensor.head_stride(),
          tensor.stride()};
}

inline Mask mask_of(const mask_info& mask) {
  const bool top_left =
      mask.type == mask_enum::mask_top_left || mask.type == mask_enum::window_generic;
  return {mask.left, mask.right,
          top_left ? Mask::Alignment::kTopLeft : Mask::Alignment::kBottomRight, mask.sink};
}

// The call on the host's tensors. It is built from the flags and not from fmha_fwd_args, so that a
// fault on that path shows.
class HostCall {
 public:
  HostCall(const ForwardOptions& options, const ForwardTensors& tensors) {
    const AttentionShape& shape = options.shape;
    const Descale descale{data_or_null(tensors.descale)};
    args = {.dtype = options.types.input,
            .batch = shape.batch,
            .num_heads_q = shape.num_heads_q,
            .num_heads_kv = shape.num_heads_kv,
            .head_dim_qk = shape.head_dim_qk,
            .head_dim_v = shape.head_dim_v,
            .queries = sequences_of(shape.group_mode, shape.queries, query_starts_),
            .keys = sequences_of(shape.group_mode, shape.keys, key_starts_),
            .q = view_of(tensors.q),
            .k = view_of(tensors.k),
            .v = view_of(tensors.v),
            .scale = options.scale,
            .mask = mask_of(options.mask),
            .out_dtype = options.types.output,
            .q_descale = descale,
            .k_descale = descale,
            .v_descale = descale,
            .v_layout = options.row_major_v ? kiln::Layout::kRowMajor : kiln::Layout::kColumnMajor,
            .soft_cap = {options.soft_cap, upstream::kSoftCapKind},
            .bias = view_of(tensors.bias),
            .alibi = {data_or_null(tensors.slopes), tensors.slopes_stride},
            .sink_logits = data_or_null(tensors.sink_logits),
            .dropout = {options.dropout.probability, options.dropout.seed, options.dropout.offset}};
  }
  HostCall(const HostCall&) = delete;
  HostCall& operator=(const HostCall&) = delete;

  AttentionArgs args;

 private:
  static Sequences sequences_of(bool group_mode, const Side& side, std::vector<int>& starts) {
    if (group_mode) starts = running_totals(side.capacities);
    return {std::ranges::max(side.capacities), data_or_null(starts), side.lengths.data()};
  }

  std::vector<int> query_starts_;
  std::vector<int> key_starts_;
};

}  // namespace kiln::example

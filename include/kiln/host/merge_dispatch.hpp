// Starts the merge kernel, for merge_attention_states() and after a split forward call.
#pragma once

#include "kiln/host/dispatch.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/kernel/attention/merge_params.hpp"
#include "kiln/kernel/attention/params.hpp"
#include "kiln/merge.hpp"

namespace kiln::host {

inline MergeParams merge_params(const MergeArgs& args) {
  return {.dtype = args.dtype,
          .out_dtype = args.out_dtype.value_or(args.dtype),
          .batch = args.batch,
          .num_heads = args.num_heads,
          .head_dim = args.head_dim,
          .queries = args.queries,
          .num_parts = args.num_parts,
          .part_o = args.part_o,
          .part_lse = args.part_lse,
          .o_part_stride = args.o_part_stride,
          .lse_part_stride = args.lse_part_stride,
          .o = args.o,
          .lse = args.lse};
}

// Of a split call.
inline MergeParams merge_params(const ForwardParams& call) {
  const auto& [o, lse, o_split_stride, lse_split_stride] = call.partials;
  return {.dtype = DataType::kFp32,
          .out_dtype = call.out_dtype,
          .batch = call.batch,
          .num_heads = call.num_heads_q,
          .head_dim = call.head_dim_v,
          .queries = call.queries,
          .num_parts = call.num_splits,
          .part_o = {o.data, o.batch_stride, o.head_stride, o.row_stride},
          .part_lse = lse,
          .o_part_stride = o_split_stride,
          .lse_part_stride = lse_split_stride,
          .o = call.o,
          .lse = call.lse,
          .skip_up_to = call.skip_up_to,
          .skip_over = call.skip_over,
          .parts_by_batch = !call.packed_partials,
          .batch_invariant = call.batch_invariant};
}

// The device must be the current one.
inline Status launch_merge(const MergeParams& params, const Device& device, Stream stream) {
  const MergeInstance* instance = first_for(device, merge_instances());
  if (instance == nullptr) return lacks_target("merge kernel", device);
  return start(*instance, params, device, stream);
}

}  // namespace kiln::host

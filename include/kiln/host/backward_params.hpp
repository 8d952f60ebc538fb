// Turns a valid backward call into the kernels' parameters.
#pragma once

#include "kiln/host/backward_validation.hpp"
#include "kiln/host/backward_workspace.hpp"
#include "kiln/kernel/attention/backward_params.hpp"

namespace kiln::host {

inline BackwardParams make_params(const AttentionBackwardArgs& args) {
  const AttentionArgs forward = differentiated_call(args);
  const auto of_queries = [&](const auto& tensor, int columns) {
    return normalized(tensor, forward, forward.queries, forward.num_heads_q, columns);
  };
  const auto of_keys = [&](const auto& tensor, int columns) {
    return normalized(tensor, forward, forward.keys, gradient_heads(args), columns);
  };
  BackwardParams params{};
  params.forward = make_params(forward);
  params.d_o = of_queries(args.d_o, forward.head_dim_v);
  params.dq = of_queries(args.dq, forward.head_dim_qk);
  params.dk = of_keys(args.dk, forward.head_dim_qk);
  params.dv = of_keys(args.dv, forward.head_dim_v);
  params.dbias = args.dbias;
  params.d_sink_logits = args.d_sink_logits;
  params.delta = args.delta;
  params.dq_sums = of_queries(args.dq_accumulator.sums, forward.head_dim_qk);
  params.dq_split_stride = args.dq_accumulator.split_stride;
  params.dq_split_keys = forward.head_dim_qk <= 128 ? 128 : 64;
  params.heads_per_gradient = forward.num_heads_q / gradient_heads(args);
  params.total_queries = args.total_queries.value_or(0);
  params.total_keys = args.total_keys.value_or(0);
  params.v_gain = 1 / (1 - forward.dropout.probability);
  params.qk_gain = params.forward.scale * params.v_gain;
  params.vector_d_o = has_vector_rows(params.d_o, forward.head_dim_v);
  params.vector_gradients = has_vector_rows(params.dq, forward.head_dim_qk) &&
                            has_vector_rows(params.dk, forward.head_dim_qk) &&
                            has_vector_rows(params.dv, forward.head_dim_v);
  params.vector_sums = has_vector_rows(params.dq_sums, forward.head_dim_qk);
  params.deterministic = args.deterministic || forward.batch_invariant;
  params.zero_padding = zeroes_padding(args);
  BackwardWorkspace(args).share_out(args.workspace, params);
  return params;
}

}  // namespace kiln::host

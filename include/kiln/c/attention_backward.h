/* Part of kiln/kiln.h: the gradients of attention. */
#ifndef KILN_C_ATTENTION_BACKWARD_H_
#define KILN_C_ATTENTION_BACKWARD_H_

#include "kiln/c/attention.h"

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
KILN_C_BEGIN

/* What backward needs beside the struct of its forward call, whose O and LSE it reads. That call is
 * in fp16, bf16 or fp32, with an LSE and no cache. Start from
 * {sizeof(kiln_attention_backward_args)}. */
typedef struct kiln_attention_backward_args {
  size_t struct_size;
  /* These have forward's dtype, and the shape of what they are the gradient of. */
  kiln_input d_o;
  kiln_output dq;
  kiln_output dk;
  kiln_output dv;
  kiln_workspace workspace; /* Required, unless delta and dq_accumulator are both given. */
  /* Group mode: the rows of the packed tensors, with any spare ones after the last sequence. */
  int32_t total_queries;
  int32_t total_keys;

  /* Everything from here on is optional. */
  int32_t deterministic; /* If 1, every run gives the same bits. */
  int32_t keep_padding; /* If 1, gradients outside every sequence are left untouched, not zeroed. */
  kiln_output dbias;    /* It is not summed over what the bias broadcasts. */
  float* d_sink_logits; /* [num_heads_q], summed over the batch. */

  /* Composable Kernel's way: see kiln/attention_backward.hpp. */
  int32_t gradients_per_query_head; /* If 1, the caller sums dK and dV over each group of heads. */
  kiln_lse delta;                   /* Gets (1 - dropout's probability) * sum(dO * O). */
  kiln_output dq_accumulator;       /* Float sums of dQ, which are zero before each call. */
  int64_t dq_split_stride;
} kiln_attention_backward_args;

/* Linear in the number of queries, deterministic or not. */
kiln_status kiln_attention_backward_workspace_bytes(const kiln_attention_args* forward,
                                                    const kiln_attention_backward_args* args,
                                                    size_t* bytes);

/* Enqueues the gradients' kernels. Like forward, it can be captured in a graph. */
kiln_status kiln_attention_backward(const kiln_attention_args* forward,
                                    const kiln_attention_backward_args* args, void* stream);

/* As kiln_explain_attention_forward(), whose *choice it replaces, for the main kernel. */
kiln_status kiln_explain_attention_backward(const kiln_attention_args* forward,
                                            const kiln_attention_backward_args* args,
                                            const kiln_choice** choice);

KILN_C_END
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_C_ATTENTION_BACKWARD_H_ */

/* Part of kiln/kiln.h: mixtures of experts. kiln/moe.hpp says more about each field. */
#ifndef KILN_C_MOE_H_
#define KILN_C_MOE_H_

#include "kiln/c/gemm.h"

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
KILN_C_BEGIN

/* [tokens, top_k]. A route whose expert is negative, or past the last one, adds nothing. */
typedef struct kiln_routes {
  int32_t tokens;
  int32_t top_k;
  int32_t wide_experts; /* If 1, the experts are integers of 64 bits, and otherwise of 32. */
  const void* experts;
  int64_t experts_stride;
  kiln_matrix_input weights; /* fp16, bf16 or fp32. */
} kiln_routes;

/* The routes in the order of their experts, and then of their tokens. Padding fills each expert's
 * last block. Only kiln_moe_sort() writes the arrays. */
typedef struct kiln_sorted_routes {
  int32_t block;      /* The rows of a block: a multiple of 16. */
  int32_t capacity;   /* The rows that the arrays have room for. */
  int32_t* rows;      /* [capacity]: the token in bits 0 to 23, and the slot in bits 24 to 31. */
  int32_t* experts;   /* [ceil(capacity / block)]: each block's expert. */
  int32_t* used_rows; /* [1]: the rows in use, padding included. */
  float* weights;     /* [capacity]. Optional. */
} kiln_sorted_routes;

typedef struct kiln_moe_sort_args {
  size_t struct_size;
  kiln_routes routes;
  int32_t num_experts;
  kiln_sorted_routes sorted;
  kiln_workspace workspace;
} kiln_moe_sort_args;

/* The capacity that is enough for any routes. It depends on the sizes and sorted.block alone. */
kiln_status kiln_moe_sort_capacity(const kiln_moe_sort_args* args, int32_t* capacity);
kiln_status kiln_moe_sort_workspace_bytes(const kiln_moe_sort_args* args, size_t* bytes);
kiln_status kiln_moe_sort(const kiln_moe_sort_args* args, void* stream);

/* Of a gate g and an up value u. */
enum {
  KILN_ACTIVATION_NONE = 0, /* g * u */
  KILN_ACTIVATION_SILU = 1,
  KILN_ACTIVATION_GELU = 2,
  KILN_ACTIVATION_GELU_TANH = 3,
  /* g * sigmoid(alpha * g) * (u + 1), with g at most the limit, and u within it on both sides. */
  KILN_ACTIVATION_SWIGLU = 4
};

typedef struct kiln_activation {
  int32_t kind; /* KILN_ACTIVATION_* */
  float alpha;  /* SwiGLU's: 1.702 if 0. */
  float limit;  /* SwiGLU's: 7 if 0. */
} kiln_activation;

/* With y = A * W^T + bias. Slot s of token t is row t * top_k + s of the routes. */
enum {
  KILN_MOE_GATE_ONLY = 1, /* From tokens to routes: activation(y, 1). */
  KILN_MOE_GATE_UP = 2,   /* From tokens to routes: activation(y[j], y[j + n / 2]). */
  KILN_MOE_DOWN = 3       /* From routes to tokens: the sum of weight * y over the slots. */
};

typedef struct kiln_moe_gemm_args {
  size_t struct_size;
  int32_t stage; /* KILN_MOE_* */
  int32_t tokens;
  int32_t top_k;
  kiln_sorted_routes sorted;
  kiln_matrix_input a;
  kiln_packed_weight weight; /* A group for each expert. */
  kiln_matrix_output c;
  kiln_activation activation; /* For the first two stages. */

  /* Everything from here on is optional. */
  kiln_activation_scales a_scales;
  kiln_matrix_input bias;
  int32_t pipeline;
  kiln_workspace workspace; /* KILN_MOE_DOWN is much faster with it. */
  kiln_mx_options mx;
} kiln_moe_gemm_args;

/* One of a layer's two products. */
kiln_status kiln_moe_gemm_workspace_bytes(const kiln_moe_gemm_args* args, size_t* bytes);
kiln_status kiln_moe_gemm(const kiln_moe_gemm_args* args, void* stream);
kiln_status kiln_explain_moe_gemm(const kiln_moe_gemm_args* args, const kiln_choice** choice);

typedef struct kiln_fused_moe_args {
  size_t struct_size;
  kiln_routes routes;
  kiln_matrix_input x; /* [tokens, gate_up.k] */
  /* Its n is twice down's k, with the gates first; or the same, for a layer with gates only. */
  kiln_packed_weight gate_up;
  kiln_packed_weight down;
  kiln_matrix_output out; /* [tokens, down.n] */
  kiln_workspace workspace;
  kiln_activation activation;

  /* Everything from here on is optional. */
  int32_t pipeline; /* Not KILN_PIPELINE_GENERAL. */
  kiln_activation_scales x_scales;
  kiln_matrix_input gate_up_bias;
  kiln_matrix_input down_bias;
  kiln_mx_options mx; /* The rule is for the activations between two MX products. */
} kiln_fused_moe_args;

/* A whole layer: the sort and both products. */
kiln_status kiln_fused_moe_workspace_bytes(const kiln_fused_moe_args* args, size_t* bytes);
kiln_status kiln_fused_moe(const kiln_fused_moe_args* args, void* stream);

/* As kiln_explain_gemm(), for both products. */
kiln_status kiln_explain_fused_moe(const kiln_fused_moe_args* args, const kiln_choice** gate_up,
                                   const kiln_choice** down);

KILN_C_END
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_C_MOE_H_ */

/* Part of kiln/kiln.h: quantising, and products. kiln/gemm.hpp says more about each field. */
#ifndef KILN_C_GEMM_H_
#define KILN_C_GEMM_H_

#include "kiln/c/packed_weight.h"

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
KILN_C_BEGIN

/* Rows of contiguous elements in device memory, with any stride and alignment. */
typedef struct kiln_matrix_input {
  int32_t dtype;
  const void* data;
  int64_t row_stride;
} kiln_matrix_input;

typedef struct kiln_matrix_output {
  int32_t dtype;
  void* data;
  int64_t row_stride;
} kiln_matrix_output;

/* Of activations of 8 bits or fewer: data[row * row_stride + block * block_stride], a float or
 * MX's byte. */
typedef struct kiln_activation_scales {
  int32_t scaling; /* KILN_SCALING_* */
  void* data;      /* Only kiln_quantize() writes it. */
  int64_t row_stride;
  int64_t block_stride;
} kiln_activation_scales;

/* For a call with MX activations. */
typedef struct kiln_mx_options {
  int32_t scale_layout; /* Of their scales: KILN_MX_SCALES_STRIDED if 0. Tiles have no strides. */
  int32_t scale_rule;   /* KILN_MX_RULE_*, for kiln_quantize() and kiln_fused_moe(). */
} kiln_mx_options;

typedef struct kiln_quantize_args {
  size_t struct_size;
  int32_t m;
  int32_t k;
  kiln_matrix_input source; /* fp16, bf16 or fp32. */
  kiln_matrix_output values;
  kiln_activation_scales scales;
  kiln_mx_options mx;
} kiln_quantize_args;

/* Rounds to an 8-bit type or to MX. A float scale makes its largest element the type's largest. */
kiln_status kiln_quantize(const kiln_quantize_args* args, void* stream);

/* Which of the weight's groups multiplies each row. Rows of no group are left untouched. */
enum {
  KILN_GROUPING_NONE = 0,
  KILN_GROUPING_ENDS = 1, /* indices[groups]: the row at which each group ends. */
  /* indices[m]: each row's group, or a negative number for padding. Every run of
   * KILN_GROUP_ALIGNMENT rows follows its first. */
  KILN_GROUPING_ROW_INDICES = 2,
  KILN_GROUPING_MASKED = 3 /* indices[groups]: how many of each group's m rows count. */
};
enum { KILN_GROUP_ALIGNMENT = 64 };

typedef struct kiln_groups {
  int32_t grouping;       /* KILN_GROUPING_* */
  const int32_t* indices; /* In device memory. */
} kiln_groups;

enum { KILN_SCHEDULE_AUTO = 0, KILN_SCHEDULE_TILE_PER_BLOCK = 1, KILN_SCHEDULE_PERSISTENT = 2 };

typedef struct kiln_gemm_args {
  size_t struct_size;
  int32_t m;
  /* [m, weight.k] of the weight's type, or of fp16 or bf16 if that is narrower. MX activations need
   * an MX weight, and may also pair mxfp8 with mxfp4, either way round. */
  kiln_matrix_input a;
  kiln_packed_weight weight;
  kiln_matrix_output c; /* [m, weight.n] of fp16, bf16 or fp32. */

  /* Everything from here on is optional. */
  kiln_activation_scales a_scales;
  kiln_matrix_input bias; /* [groups, n] of fp16, bf16 or fp32. */
  kiln_groups groups;
  int32_t split_k;  /* The parts that each sum is cut into, up to 64. 0 leaves it to Kiln. */
  int32_t schedule; /* KILN_SCHEDULE_* */
  int32_t pipeline; /* KILN_PIPELINE_* */
  kiln_workspace workspace;
  kiln_mx_options mx;
} kiln_gemm_args;

/* The workspace that lets this call use its fastest schedule. A split_k of 2 or more needs it. */
kiln_status kiln_gemm_workspace_bytes(const kiln_gemm_args* args, size_t* bytes);

/* C = A * W^T + bias, with each operand times its scales. Every run gives the same bits. */
kiln_status kiln_gemm(const kiln_gemm_args* args, void* stream);

/* Runs the calls one after another, so they may share a workspace. If one is refused, none is
 * launched. None may ask for KILN_PIPELINE_GENERAL. */
kiln_status kiln_gemm_list(const kiln_gemm_args* const* calls, size_t count, void* stream);

/* As kiln_explain_attention_forward(), whose *choice it replaces. */
kiln_status kiln_explain_gemm(const kiln_gemm_args* args, const kiln_choice** choice);

KILN_C_END
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_C_GEMM_H_ */

/* Part of kiln/kiln.h: appending to a cache, and merging parts of the keys. */
#ifndef KILN_C_SERVING_H_
#define KILN_C_SERVING_H_

#include "kiln/c/attention.h"

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
KILN_C_BEGIN

/* Pair m is channels 2m and 2m + 1, or m and m + dim / 2. */
enum { KILN_ROTARY_INTERLEAVED = 0, KILN_ROTARY_HALVES = 1 };

/* Turns each pair of channels (a, b) into (a * cos - b * sin, b * cos + a * sin). */
typedef struct kiln_rotary {
  int32_t dim;     /* The channels that turn: even, and 0 for none. */
  int32_t pairs;   /* KILN_ROTARY_* */
  const void* cos; /* [positions, dim / 2] of dtype, contiguous. */
  const void* sin;
  int32_t positions;    /* Or KILN_UNKNOWN_LENGTH. */
  int32_t hold_queries; /* Query i has position length + i. If 1, every query has the length. */
} kiln_rotary;

/* New row t of a sequence of length L becomes its key L + t, and has that position. The lengths
 * stay as they are: the attention call that follows sets cache.appended to new_length. Start from
 * {sizeof(kiln_append_args)}. */
typedef struct kiln_append_args {
  size_t struct_size;
  int32_t dtype; /* KILN_DTYPE_* of the queries, the new rows and the rotary tables. */
  int32_t batch;
  int32_t num_heads_q;
  int32_t num_heads_kv;
  int32_t head_dim_qk;
  int32_t head_dim_v;
  int32_t query_length;
  int32_t new_length;
  int32_t capacity;       /* The rows that a sequence has room for, or KILN_UNKNOWN_LENGTH. */
  const int32_t* lengths; /* [batch], in device memory. */
  kiln_input q;           /* Only with rotary. */
  kiln_output rotated_q;  /* May be q itself. */
  kiln_input k_new;
  kiln_input v_new;
  kiln_output k;
  kiln_output v;

  /* Everything from here on is optional. */
  int32_t v_layout; /* KILN_LAYOUT_* of v and v_new. */
  int32_t kv_dtype; /* dtype if 0. Rows go into an 8-bit cache divided by their descale. */
  kiln_kv_cache cache;
  kiln_rotary rotary;
  kiln_descale k_descale;
  kiln_descale v_descale;
  /* Is raised by 1 for each sequence whose new rows do not all fit. Such rows are dropped. */
  int32_t* overflows;
} kiln_append_args;

/* Enqueues the call on a hipStream_t or cudaStream_t. */
kiln_status kiln_append_kv(const kiln_append_args* args, void* stream);

/* Joins attention over several parts of the keys: LSE = ln(sum(exp(lse))), and O = sum(exp(lse -
 * LSE) * o). A part whose LSE is -infinity adds nothing, whatever its O holds. Start from
 * {sizeof(kiln_merge_args)}. */
typedef struct kiln_merge_args {
  size_t struct_size;
  int32_t dtype;     /* Of the parts' O: fp16, bf16 or fp32. */
  int32_t out_dtype; /* dtype if 0. */
  int32_t batch;
  int32_t num_heads;
  int32_t head_dim;
  int32_t num_parts;
  kiln_sequences queries;
  /* The first part. Each further one lies a stride later, in elements. */
  kiln_input part_o;
  kiln_lse part_lse;
  int64_t o_part_stride;
  int64_t lse_part_stride;
  kiln_output o;
  kiln_lse lse; /* Optional. */
} kiln_merge_args;

/* Enqueues the call on a hipStream_t or cudaStream_t. */
kiln_status kiln_merge_attention_states(const kiln_merge_args* args, void* stream);

KILN_C_END
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_C_SERVING_H_ */

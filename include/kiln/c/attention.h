/* Part of kiln/kiln.h: forward attention. */
#ifndef KILN_C_ATTENTION_H_
#define KILN_C_ATTENTION_H_

#include "kiln/c/core.h"

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
KILN_C_BEGIN

/* Column-major V is [batch, head, channel, key]: its keys are contiguous, and its row_stride steps
 * from one channel to the next. */
enum { KILN_LAYOUT_ROW_MAJOR = 0, KILN_LAYOUT_COLUMN_MAJOR = 1 };

/* A score s becomes cap * tanh(s / cap), or s / (1 + |s| / cap). */
enum { KILN_SOFT_CAP_TANH = 0, KILN_SOFT_CAP_SOFTSIGN = 1 };

enum { KILN_MASK_NONE = 0, KILN_MASK_BOTTOM_RIGHT = 1, KILN_MASK_TOP_LEFT = 2 };

enum { KILN_UNKNOWN_LENGTH = 1 << 29 };

/* [batch, head, row, channel] in device memory. Channels are contiguous. Strides count elements;
 * an input's may be zero or negative. Group mode does not use batch_stride. */
typedef struct kiln_input {
  const void* data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t row_stride;
} kiln_input;

typedef struct kiln_output {
  void* data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t row_stride;
} kiln_output;

/* [batch, head, row] in device memory, with contiguous rows. */
typedef struct kiln_lse {
  float* data;
  int64_t batch_stride;
  int64_t head_stride;
} kiln_lse;

/* Where the queries, or the keys, of each sequence lie. The arrays are in device memory. */
typedef struct kiln_sequences {
  /* Batch mode: the rows of each batch entry. Group mode: no sequence is longer. For the keys it
   * is only an estimate there, or KILN_UNKNOWN_LENGTH, except with a bias or random bytes. */
  int32_t max_length;
  /* [batch + 1] first rows of the packed sequences. Set for both sides, it selects group mode. */
  const int32_t* starts;
  /* At most one of these shortens the sequences, and leaves their first rows put. */
  const int32_t* lengths;            /* [batch] */
  const int32_t* cumulative_lengths; /* [batch + 1] running totals */
} kiln_sequences;

/* Query i sees key j if i + offset - left <= j <= i + offset + right. The offset is 0 at the top
 * left, and the sequence's keys less its queries at the bottom right. A negative bound is no bound,
 * so {KILN_MASK_BOTTOM_RIGHT, -1, 0} is causal. */
typedef struct kiln_mask {
  int32_t kind; /* KILN_MASK_* */
  int32_t left;
  int32_t right;
} kiln_mask;

/* What an 8-bit tensor is multiplied by: data[batch * batch_stride + head * head_stride] in either
 * mode, where the head is a key head, for Q too. NULL means 1. */
typedef struct kiln_descale {
  const float* data;
  int64_t batch_stride;
  int64_t head_stride;
} kiln_descale;

typedef struct kiln_soft_cap {
  float cap;    /* 0 for none. */
  int32_t kind; /* KILN_SOFT_CAP_* */
} kiln_soft_cap;

/* Adds -slope * |i + offset - j|, with the mask's offset; KILN_MASK_NONE has the bottom right's. In
 * either mode, the slope of a query head is slopes[batch * batch_stride + head]. */
typedef struct kiln_alibi {
  const float* slopes;
  int64_t batch_stride;
} kiln_alibi;

/* Each score has a random byte that depends only on the seed, the offset and its own coordinates.
 * It is kept if the byte is at most floor(255 * (1 - probability)), and then divided by
 * 1 - probability. The LSE is that before dropout. */
typedef struct kiln_dropout {
  float probability; /* Below 1. */
  uint64_t seed;
  uint64_t offset;
  /* In device memory, and read by the kernel. Each one that is set replaces its value above. */
  const uint64_t* device_seed;
  const uint64_t* device_offset;
  kiln_output random_bytes; /* Optional, and laid out as the bias: gets every score's byte. */
} kiln_dropout;

/* Where each sequence's keys and values lie in a cache. The arrays are in device memory.
 *
 * Key j of a sequence is the cache's row first_keys[batch] + j. With a block table, row r is row
 * r % page_size of page block_table[batch * table_stride + r / page_size], and the batch_stride of
 * K and V steps from page to page. Without one, the rows are those of batch entry slots[batch].
 * No length or index leads outside the sizes that are given here. */
typedef struct kiln_kv_cache {
  const int32_t* block_table;
  int64_t table_stride;
  int32_t table_width;  /* With a table: the entries of each sequence, or KILN_UNKNOWN_LENGTH. */
  int32_t page_size;    /* With a table: 1 or more. */
  const int32_t* slots; /* [batch]. For batch mode, and with no table. */
  int32_t entries;      /* With either: the pool's pages or slots, or KILN_UNKNOWN_LENGTH. */
  const int32_t* first_keys;     /* [batch]. NULL means 0. */
  int32_t lengths_from_row_zero; /* If 1, the lengths count the rows before first_keys too. */
  int32_t appended;              /* Is added to each of the keys' lengths: see kiln_append_kv(). */
} kiln_kv_cache;

/* The normalised O and the LSE that each part of the keys gives alone, in float. */
typedef struct kiln_partial_states {
  kiln_output o;
  kiln_lse lse;
  int64_t o_split_stride;
  int64_t lse_split_stride;
} kiln_partial_states;

typedef struct kiln_attention_args {
  size_t struct_size;
  int32_t dtype; /* KILN_DTYPE_* */
  int32_t batch;
  int32_t num_heads_q;
  int32_t num_heads_kv; /* Divides num_heads_q. */
  int32_t head_dim_qk;
  int32_t head_dim_v;
  kiln_sequences queries;
  kiln_sequences keys;
  kiln_input q;
  kiln_input k;
  kiln_input v;
  kiln_output o;
  kiln_lse lse;      /* Optional: each row's ln(sum(exp(score))). */
  int32_t has_scale; /* If 0, the scale is 1 / sqrt(head_dim_qk). */
  float scale;
  kiln_mask mask;
  int32_t pipeline;         /* KILN_PIPELINE_* */
  kiln_workspace workspace; /* Optional: with it, uneven work is balanced on the device. */

  /* Everything from here on is optional. */
  int32_t out_dtype;   /* dtype if 0. 8-bit inputs may also give bf16 or fp32. */
  int32_t v_layout;    /* KILN_LAYOUT_* */
  int32_t sink_tokens; /* So many first keys escape the mask's left bound. */
  int32_t skip_up_to;  /* Sequences of at most so many queries are left untouched. */
  kiln_descale q_descale;
  kiln_descale k_descale;
  kiln_descale v_descale;
  kiln_soft_cap soft_cap;
  /* [batch, query head, query, key] of dtype, or of float with 8-bit inputs. A zero stride
   * broadcasts. In group mode its rows are packed as Q's, and its keys count from each sequence's
   * first. */
  kiln_input bias;
  kiln_alibi alibi;
  const float* sink_logits; /* [num_heads_q] scores that join each row's softmax, with no value. */
  kiln_dropout dropout;
  kiln_kv_cache cache;
  int32_t kv_dtype; /* dtype if 0. K and V may be of 8 bits under 16-bit queries. */
  /* The parts that each sequence's keys are cut into, up to 128. 0 leaves it to Kiln. More than 1
   * needs a workspace or partials. */
  int32_t num_splits;
  kiln_partial_states partials; /* Gets the num_splits parts, in place of a workspace. */
  int32_t batch_invariant;      /* If 1, no other sequence changes the bits of a sequence. */
  float out_scale; /* 1 if 0. For 8-bit queries: O is multiplied by it before it is rounded. */
} kiln_attention_args;

/* Sets every field to its default. Pass sizeof(*args). */
kiln_status kiln_attention_args_init(kiln_attention_args* args, size_t struct_size);

/* The workspace that lets this call use its fastest schedule. It is often 0. */
kiln_status kiln_attention_forward_workspace_bytes(const kiln_attention_args* args, size_t* bytes);

/* Enqueues O = dropout(softmax(soft_cap(scale * Q * K^T) + bias + ALiBi)) * V on a hipStream_t or
 * cudaStream_t. It never allocates device memory or synchronises, so it can be captured in a
 * graph. */
kiln_status kiln_attention_forward(const kiln_attention_args* args, void* stream);

/* Launches nothing, and returns what kiln_attention_forward() would say before it launched. *choice
 * is set whatever the status, and lasts until this thread calls this function again. */
kiln_status kiln_explain_attention_forward(const kiln_attention_args* args,
                                           const kiln_choice** choice);

KILN_C_END
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_C_ATTENTION_H_ */

/* Kiln's C ABI: link libkiln.so. It mirrors the native C++ API, and docs/api.md describes both.
 *
 * An argument struct starts with its own size and grows only at its end, and zero is the default of
 * every optional field. So a program runs with any later library, and with an earlier one as long
 * as it leaves the newer fields at zero. Every function is thread-safe, and none throws.
 */
#ifndef KILN_KILN_H_
#define KILN_KILN_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default) /* Exported under -fvisibility=hidden too. */

typedef int32_t kiln_status;
enum {
  KILN_OK = 0,
  KILN_INVALID_ARGUMENT = 1, /* The call is wrong. The message starts with the argument's name. */
  KILN_UNSUPPORTED = 2,      /* The call is right, but this build has no kernel for it. */
  KILN_NO_DEVICE = 3,        /* There is no GPU, or no driver for it. */
  KILN_DEVICE_ERROR = 4      /* The runtime or the emulator reported a failure. */
};

/* Of this thread's latest failed call. The text lasts until the thread's next failure. */
kiln_status kiln_last_error_code(void);
const char* kiln_last_error_message(void);

/* "hip", "cuda" or "emulator". */
const char* kiln_backend(void);
/* The targets of this build, such as "gfx942,gfx950". */
const char* kiln_targets(void);
/* The target of the current device, or the one that the emulator plays. */
kiln_status kiln_current_target(const char** name);

enum {
  KILN_DTYPE_FP16 = 1,
  KILN_DTYPE_BF16 = 2,
  KILN_DTYPE_FP32 = 3,
  KILN_DTYPE_E4M3 = 4, /* OCP's FP8 and BF8. */
  KILN_DTYPE_E5M2 = 5,
  KILN_DTYPE_E4M3_FNUZ = 6, /* gfx942's. */
  KILN_DTYPE_E5M2_FNUZ = 7,
  KILN_DTYPE_E2M3 = 8, /* OCP's FP6 and FP4. They occur only in MX blocks. */
  KILN_DTYPE_E2M1 = 9
};

/* v2 is the portable pipeline; v3 is a chip's own schedule. AUTO obeys the environment variable
 * KILN_PIPELINE if that is set, and otherwise takes v3 wherever it applies. GENERAL is v2 on the
 * instance that takes any call, as in a build whose filter left no better one. */
enum {
  KILN_PIPELINE_AUTO = 0,
  KILN_PIPELINE_V2 = 2,
  KILN_PIPELINE_V3 = 3,
  KILN_PIPELINE_GENERAL = 100
};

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

/* Device memory that a call may overwrite. It needs no initial contents, and serves one call at a
 * time. */
typedef struct kiln_workspace {
  void* data;
  size_t bytes;
} kiln_workspace;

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

/* The kernel that a call gets. The library owns this struct, and may append to it. */
typedef struct kiln_choice {
  const char* instance;    /* Its name, or NULL if there is none. */
  const char* explanation; /* The choice, and why each better instance lost: a line each. */
  int32_t pipeline;        /* KILN_PIPELINE_V2 or KILN_PIPELINE_V3 */
  int32_t general;         /* 1 for an instance that takes any call, at some cost in speed. */
} kiln_choice;

/* Launches nothing, and returns what kiln_attention_forward() would say before it launched. *choice
 * is set whatever the status, and lasts until this thread calls this function again. */
kiln_status kiln_explain_attention_forward(const kiln_attention_args* args,
                                           const kiln_choice** choice);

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

/* GEMM on packed weights. kiln/packed_weight.hpp, kiln/gemm.hpp and kiln/moe.hpp say more about
 * each field. Start every argument struct from {sizeof(its type)}. Like attention, each call is
 * enqueued on a hipStream_t or cudaStream_t, and can be captured in a graph. */

/* What one scale covers. mxfp8, mxfp6 and mxfp4 are E4M3, E2M3 and E2M1 with KILN_SCALING_MX. Their
 * k is a multiple of KILN_MX_BLOCK. A row of 4- or 6-bit elements is a little-endian stream of
 * bits that starts at a whole byte; its strides still count elements. */
enum {
  KILN_SCALING_NONE = 0,
  KILN_SCALING_PER_ROW = 1, /* A float for a token, or for an output channel. */
  /* A float for KILN_SCALE_BLOCK columns of one token, or of KILN_SCALE_BLOCK channels. */
  KILN_SCALING_PER_BLOCK = 2,
  KILN_SCALING_MX = 3 /* A byte of E8M0 for KILN_MX_BLOCK columns of one row. */
};
enum { KILN_SCALE_BLOCK = 128, KILN_MX_BLOCK = 32 };

/* The order of MX scales. A weight's are in tiles of 32 rows, and of 4 or 8 blocks. */
enum { KILN_MX_SCALES_STRIDED = 1, KILN_MX_SCALES_TILES_4 = 2, KILN_MX_SCALES_TILES_8 = 3 };

/* How a block's largest magnitude sets its MX scale. By OCP's rule it gets the type's highest
 * exponent, and may saturate. ROUND_UP takes the least scale with which it does not. */
enum { KILN_MX_RULE_OCP = 0, KILN_MX_RULE_ROUND_UP = 1 };

/* Every target reads them all. kiln_fastest_weight_layout() gives the first or the last; the others
 * are Composable Kernel's. MX takes the first, and the last two take only MX. */
enum {
  KILN_WEIGHT_STRIPES_16 = 1,
  KILN_WEIGHT_STRIPES_32 = 2,
  KILN_WEIGHT_STRIPES_16_INTERLEAVED = 3,
  KILN_WEIGHT_STRIPES_16_NARROW = 4,
  KILN_WEIGHT_STRIPES_16_GATE_UP = 5,
  KILN_WEIGHT_STRIPES_16_PAIRED = 6
};
enum { KILN_WEIGHT_LAYOUT_VERSION = 1 };

/* A view of [groups, n, k] packed elements. It owns no memory. */
typedef struct kiln_packed_weight {
  int32_t dtype;   /* Any but fp32. */
  int32_t scaling; /* KILN_SCALING_*. Only types of 8 bits or fewer have scales. */
  int32_t n;
  int32_t k;
  int32_t groups;          /* 1 if 0. */
  int32_t layout;          /* KILN_WEIGHT_STRIPES_16 if 0. */
  int32_t layout_version;  /* KILN_WEIGHT_LAYOUT_VERSION, as it was when the weight was packed. */
  int32_t mx_scale_layout; /* For MX: KILN_MX_SCALES_TILES_4 if 0. */
  void* data;              /* Aligned to 16 bytes. */
  /* Floats: [groups, n] or [groups, ceil(n / 128), ceil(k / 128)]. MX: bytes, aligned to 16. */
  void* scales;
} kiln_packed_weight;

/* The bytes that data and scales must have. They depend on no pointer. */
kiln_status kiln_packed_weight_bytes(const kiln_packed_weight* weight, size_t* data_bytes,
                                     size_t* scale_bytes);

/* The layout in which a target, such as "gfx950", reads weights of this dtype and scaling fastest.
 * NULL is the current device's target. */
kiln_status kiln_fastest_weight_layout(const kiln_packed_weight* weight, const char* target,
                                       int32_t* layout);

/* [groups, n, k] elements in the usual order, with any strides. */
typedef struct kiln_plain_weight {
  int32_t dtype;
  void* data; /* Packing only reads it. */
  int64_t group_stride;
  int64_t row_stride;
  int64_t column_stride;
} kiln_plain_weight;

/* [groups, n, k / 32] MX scales in the usual order, with any strides. */
typedef struct kiln_plain_mx_scales {
  void* data; /* Packing only reads it. */
  int64_t group_stride;
  int64_t row_stride;
  int64_t block_stride;
} kiln_plain_mx_scales;

typedef struct kiln_pack_args {
  size_t struct_size;
  /* If 1, both weights are in the host's memory, the stream is not used, and no device is needed.
   */
  int32_t on_host;
  kiln_plain_weight plain;
  kiln_packed_weight packed;

  kiln_plain_mx_scales plain_mx_scales; /* If plain has an MX weight's own type. */
  /* If 1, plain's rows 2j and 2j + 1, and their MX scales, are the packed rows j and n/2 + j. */
  int32_t interleaved_gates;
  int32_t mx_scale_rule; /* KILN_MX_RULE_*, if plain is rounded to MX. */
} kiln_pack_args;

/* Elements of packed's own type only move, as do MX scales; float scales are the caller's to fill.
 * Elements of fp16, bf16 or fp32 are scaled, and rounded to nearest even. */
kiln_status kiln_pack_weight(const kiln_pack_args* args, void* stream);

/* To packed's own type it gives the bare elements, and to any other each times its scale. */
kiln_status kiln_unpack_weight(const kiln_pack_args* args, void* stream);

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

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_KILN_H_ */

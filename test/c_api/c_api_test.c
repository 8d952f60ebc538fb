/* Uses libkiln.so from C99.
 *
 * Q and K are all ones, so every score is equal and a row's output is the mean of the V rows that
 * it sees. V's row j is all 2j, which makes each mean an integer: its first key plus its last.
 */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "device_memory.h"
#include "expect.h"
#include "kiln/kiln.h"
#include "on_threads.h"

enum { kQueries = 4, kKeys = 8, kDim = 64, kPoison = 0xFFFF, kMinusInfinity = 0xFF80 };

/* A call with buffers of its own. Its outputs start as poison. */
static kiln_attention_args make_call(void) {
  uint16_t ones[kKeys * kDim], v[kKeys * kDim], o[kQueries * kDim];
  const float lse[kQueries] = {NAN, NAN, NAN, NAN};
  for (int i = 0; i < kKeys * kDim; ++i) {
    ones[i] = bf16_of(1);
    const int key = i / kDim;
    v[i] = bf16_of(2 * key);
  }
  memset(o, 0xFF, sizeof o);

  kiln_attention_args args;
  EXPECT(kiln_attention_args_init(&args, sizeof args) == KILN_OK);
  args.dtype = KILN_DTYPE_BF16;
  args.batch = args.num_heads_q = args.num_heads_kv = 1;
  args.head_dim_qk = args.head_dim_v = kDim;
  args.queries.max_length = kQueries;
  args.keys.max_length = kKeys;
  args.q = args.k = (kiln_input){to_device(ones, sizeof ones), sizeof ones / 2, kDim, kDim};
  args.v = (kiln_input){to_device(v, sizeof v), sizeof v / 2, kDim, kDim};
  args.o = (kiln_output){to_device(o, sizeof o), sizeof o / 2, kDim, kDim};
  args.lse = (kiln_lse){to_device(lse, sizeof lse), kQueries, kQueries};
  return args;
}

static void free_call(const kiln_attention_args* args) {
  release((void*)args->q.data);
  release((void*)args->v.data);
  release(args->o.data);
  release(args->lse.data);
}

static uint16_t first_output(const kiln_attention_args* args) {
  uint16_t bits = 0;
  to_host(&bits, args->o.data, sizeof bits);
  return bits;
}

/* Whether the call runs, and its second query sees the keys from `first` to `last` at `score`. */
static int sees(const kiln_attention_args* args, int first, int last, double score) {
  uint16_t o[kQueries][kDim];
  float lse[kQueries];
  if (kiln_attention_forward(args, NULL) != KILN_OK) return 0;
  to_host(o, args->o.data, sizeof o);
  to_host(lse, args->lse.data, sizeof lse);
  for (int channel = 0; channel < kDim; ++channel) {
    if (o[1][channel] != bf16_of(first + last)) return 0;
  }
  return fabs(lse[1] - (score + log(last - first + 1))) < 1e-4;
}

static void test_library(void) {
  const char* target = NULL;
  EXPECT(strlen(kiln_backend()) > 0 && strstr("hip cuda emulator", kiln_backend()));
  EXPECT(kiln_current_target(&target) == KILN_OK && strlen(target) > 0);
  EXPECT(strstr(kiln_targets(), "gfx") || strstr(kiln_targets(), "sm_"));
  EXPECT_REFUSAL(kiln_current_target(NULL), KILN_INVALID_ARGUMENT, "name:");
}

static void test_masks_and_scale(kiln_attention_args args) {
  EXPECT(sees(&args, 0, 7, 8));
  args.mask = (kiln_mask){0, 0, 0};
  EXPECT(sees(&args, 0, 7, 8));
  args.mask = (kiln_mask){KILN_MASK_BOTTOM_RIGHT, -1, 0};
  EXPECT(sees(&args, 0, 5, 8));
  args.mask = (kiln_mask){KILN_MASK_TOP_LEFT, -1, 0};
  EXPECT(sees(&args, 0, 1, 8));
  args.mask = (kiln_mask){KILN_MASK_BOTTOM_RIGHT, 2, 1};
  EXPECT(sees(&args, 3, 6, 8));
  args.has_scale = 1;
  EXPECT(sees(&args, 3, 6, 0));
  args.scale = 0.25F;
  EXPECT(sees(&args, 3, 6, 16));
}

static void test_sequences(kiln_attention_args args) {
  const int32_t host[] = {0, kQueries, 2, 6};
  int32_t* numbers = to_device(host, sizeof host);
  args.keys.lengths = numbers + 2;
  EXPECT(sees(&args, 0, 1, 8));
  args.keys = (kiln_sequences){.max_length = kKeys, .cumulative_lengths = numbers + 2};
  EXPECT(sees(&args, 0, 3, 8));
  args.queries.starts = numbers;
  args.keys = (kiln_sequences){.max_length = KILN_UNKNOWN_LENGTH, .starts = numbers + 2};
  EXPECT(sees(&args, 2, 5, 8));
  release(numbers);
}

static void test_scores(kiln_attention_args args) {
  const float host[] = {1000, (float)(8 + log(8))};
  float* numbers = to_device(host, sizeof host);
  uint16_t bias[kKeys];
  for (int key = 0; key < kKeys; ++key) bias[key] = key < 3 ? bf16_of(2) : kMinusInfinity;

  args.soft_cap = (kiln_soft_cap){8, KILN_SOFT_CAP_SOFTSIGN};
  EXPECT(sees(&args, 0, 7, 4));
  args.bias = (kiln_input){to_device(bias, sizeof bias), 0, 0, 0};
  EXPECT(sees(&args, 0, 2, 6));
  release((void*)args.bias.data);
  args.bias.data = NULL;
  args.soft_cap.cap = 0;

  args.alibi.slopes = numbers; /* So steep that only the diagonal counts. */
  EXPECT(sees(&args, 5, 5, 8));
  args.alibi.slopes = NULL;

  args.sink_logits = numbers + 1; /* It weighs as much as all the keys. */
  EXPECT(kiln_attention_forward(&args, NULL) == KILN_OK);
  EXPECT(first_output(&args) == bf16_of(3.5F));
  release(numbers);
}

static void test_sink_tokens_and_skipping(kiln_attention_args args) {
  args.skip_up_to = kQueries;
  EXPECT(kiln_attention_forward(&args, NULL) == KILN_OK && first_output(&args) == kPoison);
  args.skip_up_to = kQueries - 1;
  args.mask = (kiln_mask){KILN_MASK_BOTTOM_RIGHT, 1, 0};
  args.sink_tokens = 4;
  EXPECT(sees(&args, 0, 5, 8));
}

static void test_dropout(kiln_attention_args args) {
  const uint64_t host[] = {11, 5};
  uint64_t* numbers = to_device(host, sizeof host);
  uint8_t by_value[kQueries * kKeys] = {0}, by_pointer[kQueries * kKeys];
  const kiln_output bytes = {to_device(by_value, sizeof by_value), 0, 0, kKeys};

  args.dropout = (kiln_dropout){0.5F, host[0], host[1], NULL, NULL, bytes};
  EXPECT(kiln_attention_forward(&args, NULL) == KILN_OK);
  to_host(by_value, bytes.data, sizeof by_value);
  int kept_values = 0;
  for (int key = 0; key < kKeys; ++key) kept_values += by_value[key] <= 127 ? 2 * key : 0;
  EXPECT(first_output(&args) == bf16_of(2.F * (float)kept_values / kKeys));

  args.dropout = (kiln_dropout){0.5F, 0, 0, numbers, numbers + 1, bytes};
  EXPECT(kiln_attention_forward(&args, NULL) == KILN_OK);
  to_host(by_pointer, bytes.data, sizeof by_pointer);
  EXPECT(memcmp(by_value, by_pointer, sizeof by_value) == 0);
  release(bytes.data);
  release(numbers);
}

static void test_workspace(kiln_attention_args args) {
  static const char junk[4096] = {1, 2, 3, 4};
  size_t bytes = sizeof junk + 1;
  args.mask = (kiln_mask){KILN_MASK_BOTTOM_RIGHT, -1, 0};
  EXPECT(kiln_attention_forward_workspace_bytes(&args, &bytes) == KILN_OK && bytes <= sizeof junk);
  args.workspace = (kiln_workspace){to_device(junk, sizeof junk), bytes};
  EXPECT(sees(&args, 0, 5, 8));
  release(args.workspace.data);
  EXPECT_REFUSAL(kiln_attention_forward_workspace_bytes(&args, NULL), KILN_INVALID_ARGUMENT,
                 "bytes:");
}

static void test_cache(kiln_attention_args args) {
  const int32_t host[] = {2, 3, 3, 1}; /* Two pages, a length and a first key. */
  int32_t* numbers = to_device(host, sizeof host);
  args.keys.lengths = numbers + 2;
  args.cache =
      (kiln_kv_cache){.first_keys = numbers + 3, .lengths_from_row_zero = 1, .appended = 2};
  EXPECT(sees(&args, 1, 4, 8));
  args.k.batch_stride = args.v.batch_stride = 2 * kDim;
  args.cache =
      (kiln_kv_cache){.block_table = numbers, .table_width = 2, .page_size = 2, .entries = 4};
  EXPECT(sees(&args, 4, 6, 8));
  release(numbers);
}

static void test_splits_and_merging(kiln_attention_args args) {
  static const float zeros[2 * kQueries * (kDim + 1)];
  float* parts = to_device(zeros, sizeof zeros);
  const kiln_lse lses = {parts + 2 * kQueries * kDim, 0, 0};
  args.num_splits = 2;
  args.partials = (kiln_partial_states){{parts, 0, 0, kDim}, lses, kQueries * kDim, kQueries};
  EXPECT(sees(&args, 0, 7, 8));

  const kiln_attention_args fresh = make_call();
  const kiln_merge_args merge = {.struct_size = sizeof merge,
                                 .dtype = KILN_DTYPE_FP32,
                                 .out_dtype = KILN_DTYPE_BF16,
                                 .batch = 1,
                                 .num_heads = 1,
                                 .head_dim = kDim,
                                 .num_parts = 2,
                                 .queries = args.queries,
                                 .part_o = {parts, 0, 0, kDim},
                                 .part_lse = lses,
                                 .o_part_stride = kQueries * kDim,
                                 .lse_part_stride = kQueries,
                                 .o = fresh.o};
  EXPECT(kiln_merge_attention_states(&merge, NULL) == KILN_OK);
  EXPECT(first_output(&fresh) == bf16_of(7));
  EXPECT_REFUSAL(kiln_merge_attention_states(NULL, NULL), KILN_INVALID_ARGUMENT, "args:");
  free_call(&fresh);
  release(parts);
}

/* O stands in for V's cache, and has room for one of the two new rows: V's rows 3 and 4. */
static void test_appending(kiln_attention_args args) {
  int32_t host[] = {0, 0};
  int32_t* numbers = to_device(host, sizeof host);
  const kiln_attention_args other = make_call();
  kiln_append_args append = {.struct_size = sizeof append,
                             .dtype = KILN_DTYPE_BF16,
                             .batch = 1,
                             .num_heads_q = 1,
                             .num_heads_kv = 1,
                             .head_dim_qk = kDim,
                             .head_dim_v = kDim,
                             .new_length = 2,
                             .capacity = 1,
                             .lengths = numbers,
                             .k_new = args.k,
                             .v_new = {(const uint16_t*)args.v.data + 3 * kDim, 0, 0, kDim},
                             .k = other.o,
                             .v = args.o,
                             .overflows = numbers + 1};
  EXPECT(kiln_append_kv(&append, NULL) == KILN_OK);
  to_host(host, numbers, sizeof host);
  EXPECT(first_output(&other) == bf16_of(1) && first_output(&args) == bf16_of(6) && host[1] == 1);
  append.struct_size = 8;
  EXPECT_REFUSAL(kiln_append_kv(&append, NULL), KILN_INVALID_ARGUMENT, "struct_size:");
  free_call(&other);
  release(numbers);
}

/* With dO all ones, dV is 4 / 8, and key j's dS is 8 * (2j - 7) for each of the 4 queries. */
static void test_backward(kiln_attention_args forward) {
  enum { kSize = kKeys * kDim };
  uint16_t gradients[3][kSize];
  memset(gradients, 0xFF, sizeof gradients);
  uint16_t* const device = to_device(gradients, sizeof gradients);
  const kiln_choice* choice = NULL;
  kiln_attention_backward_args args = {.struct_size = sizeof args,
                                       .d_o = forward.q,
                                       .dq = {device, kSize, kDim, kDim},
                                       .dk = {device + kSize, kSize, kDim, kDim},
                                       .dv = {device + 2 * kSize, kSize, kDim, kDim}};
  EXPECT(kiln_attention_forward(&forward, NULL) == KILN_OK);
  EXPECT_REFUSAL(kiln_attention_backward(&forward, &args, NULL), KILN_INVALID_ARGUMENT,
                 "workspace.data:");
  EXPECT_REFUSAL(kiln_attention_backward(NULL, &args, NULL), KILN_INVALID_ARGUMENT, "forward:");
  EXPECT_REFUSAL(kiln_attention_backward(&forward, NULL, NULL), KILN_INVALID_ARGUMENT, "args:");

  static const char scratch[1 << 17];
  EXPECT(kiln_attention_backward_workspace_bytes(&forward, &args, &args.workspace.bytes) ==
         KILN_OK);
  EXPECT(args.workspace.bytes <= sizeof scratch);
  args.workspace.data = to_device(scratch, sizeof scratch);
  EXPECT(kiln_explain_attention_backward(&forward, &args, &choice) == KILN_OK);
  EXPECT(choice->instance != NULL && strncmp(choice->instance, "fmha_bwd_", 9) == 0);
  EXPECT(kiln_attention_backward(&forward, &args, NULL) == KILN_OK);
  to_host(gradients, device, sizeof gradients);
  for (int i = 0; i < kSize; ++i) {
    const int key = i / kDim;
    EXPECT(gradients[1][i] == bf16_of(4 * (2 * key - 7)) && gradients[2][i] == bf16_of(0.5F));
    EXPECT(key < kQueries ? (gradients[0][i] & 0x7FFF) == 0 : gradients[0][i] == kPoison);
  }
  release(args.workspace.data);
  release(device);
}

static void test_explanation(kiln_attention_args args) {
  const kiln_choice* choice = NULL;
  args.pipeline = KILN_PIPELINE_V2;
  EXPECT(kiln_explain_attention_forward(&args, &choice) == KILN_OK);
  EXPECT(choice->instance && strstr(choice->instance, "_bf16_"));
  EXPECT(choice->instance && strstr(choice->explanation, choice->instance));
  EXPECT(choice->pipeline == KILN_PIPELINE_V2);

  args.pipeline = KILN_PIPELINE_GENERAL;
  EXPECT(kiln_explain_attention_forward(&args, &choice) == KILN_OK && choice->general);
  EXPECT(sees(&args, 0, 7, 8));

  args.batch = -1;
  EXPECT_REFUSAL(kiln_explain_attention_forward(&args, &choice), KILN_INVALID_ARGUMENT, "batch:");
  EXPECT(choice->instance == NULL);
  EXPECT_REFUSAL(kiln_explain_attention_forward(&args, NULL), KILN_INVALID_ARGUMENT, "choice:");
}

static void test_older_header(kiln_attention_args args) {
  args.struct_size = offsetof(kiln_attention_args, out_dtype);
  memset(&args.out_dtype, 0xFF, sizeof args - args.struct_size); /* Not part of its struct. */
  EXPECT(args.struct_size == 288 && sees(&args, 0, 7, 8));
}

static void test_newer_header(kiln_attention_args args) {
  struct {
    kiln_attention_args known;
    int64_t newer;
  } grown;
  grown.newer = 1;
  EXPECT(kiln_attention_args_init(&grown.known, sizeof grown) == KILN_OK && grown.newer == 0);
  args.struct_size = grown.known.struct_size;
  grown.known = args;
  EXPECT(sees(&grown.known, 0, 7, 8));
  grown.newer = 1;
  EXPECT_REFUSAL(kiln_attention_forward(&grown.known, NULL), KILN_UNSUPPORTED, "args:");
}

#define EXPECT_INVALID(change, start)                                                 \
  do {                                                                                \
    kiln_attention_args bad = args;                                                   \
    bad.change;                                                                       \
    EXPECT_REFUSAL(kiln_attention_forward(&bad, NULL), KILN_INVALID_ARGUMENT, start); \
  } while (0)

static void test_bad_calls(kiln_attention_args args) {
  EXPECT_REFUSAL(kiln_attention_forward(NULL, NULL), KILN_INVALID_ARGUMENT, "args:");
  EXPECT_REFUSAL(kiln_attention_args_init(NULL, sizeof args), KILN_INVALID_ARGUMENT, "args:");
  EXPECT_REFUSAL(kiln_attention_args_init(&args, 8), KILN_INVALID_ARGUMENT, "struct_size:");
  EXPECT_INVALID(struct_size = 0, "struct_size:");
  EXPECT_INVALID(struct_size = (size_t)-1, "struct_size:");
  EXPECT_INVALID(dtype = 0, "dtype:");
  EXPECT_INVALID(dtype = 99, "dtype:");
  EXPECT_INVALID(q.data = NULL, "q");
  EXPECT_INVALID(keys.max_length = -1, "keys.max_length:");
  EXPECT_INVALID(num_heads_kv = 2, "num_heads_kv:");
  EXPECT_INVALID(scale = 2, "has_scale:");
  EXPECT_INVALID(mask.right = 0, "mask.kind:");
  EXPECT_INVALID(mask.kind = 3, "mask.kind:");
  EXPECT_INVALID(pipeline = 1, "pipeline:");
  EXPECT_INVALID(out_dtype = KILN_DTYPE_FP32, "out_dtype:");
  EXPECT_INVALID(v_layout = 2, "v_layout:");
  EXPECT_INVALID(sink_tokens = -1, "sink_tokens:");
  EXPECT_INVALID(k_descale.data = args.lse.data, "k_descale:");
  EXPECT_INVALID(soft_cap.kind = 2, "soft_cap.kind:");
  EXPECT_INVALID(dropout.probability = 1, "dropout.probability:");
  EXPECT_INVALID(kv_dtype = KILN_DTYPE_FP16, "kv_dtype:");
  EXPECT_INVALID(out_scale = 2, "out_scale:");
  EXPECT(first_output(&args) == kPoison);
}

static int run_tests(void) {
  void (*const tests[])(kiln_attention_args) = {test_masks_and_scale,
                                                test_sequences,
                                                test_scores,
                                                test_sink_tokens_and_skipping,
                                                test_dropout,
                                                test_workspace,
                                                test_explanation,
                                                test_older_header,
                                                test_newer_header,
                                                test_cache,
                                                test_splits_and_merging,
                                                test_appending,
                                                test_backward,
                                                test_bad_calls};
  test_library();
  for (size_t i = 0; i < sizeof tests / sizeof *tests; ++i) {
    const kiln_attention_args args = make_call();
    tests[i](args);
    free_call(&args);
  }
  return failures;
}

int main(int argc, char** argv) { return run_on_threads(run_tests, argc, argv); }

/* Uses libkiln.so's GEMM from C99. The inputs are small integers, so every result is exact. */
#include <math.h>

#include "device_memory.h"
#include "expect.h"
#include "kiln/kiln.h"
#include "on_threads.h"

enum { kM = 3, kN = 20, kK = 10, kExperts = 2, kTopK = 2, kRoutes = kM * kTopK, kBlock = 16 };
enum { kRoom = 1 << 16, kMaxBuffers = 64 };

static __thread void* buffers[kMaxBuffers];
static __thread int buffer_count = 0;

/* Device memory that lasts until the test ends. */
static void* upload(const void* host, size_t bytes) {
  return buffers[buffer_count++] = to_device(host, bytes);
}

static void* poison(size_t bytes) {
  static __thread unsigned char all_ones[kRoom];
  EXPECT(bytes <= kRoom);
  memset(all_ones, 0xFF, sizeof all_ones);
  return bytes > 0 && bytes <= kRoom ? upload(all_ones, bytes) : NULL;
}

static float a_at(int row, int column) { return (float)((row * 3 + column) % 4 - 1); }
static float w_at(int group, int row, int column) {
  return (float)((group * 2 + row * 5 + column * column) % 3 - 1);
}

static float sum_at(int row, int group, int channel) {
  float sum = 0;
  for (int i = 0; i < kK; ++i) sum += a_at(row, i) * w_at(group, channel, i);
  return sum;
}

static kiln_matrix_input make_a(void) {
  uint16_t a[kM * kK];
  for (int i = 0; i < kM * kK; ++i) a[i] = bf16_of(a_at(i / kK, i % kK));
  return (kiln_matrix_input){KILN_DTYPE_BF16, upload(a, sizeof a), kK};
}

static kiln_matrix_output make_c(int rows, int columns) {
  return (kiln_matrix_output){KILN_DTYPE_FP32, poison(sizeof(float) * rows * columns), columns};
}

static float element(kiln_matrix_output c, int row, int column) {
  float value = 0;
  to_host(&value, (const float*)c.data + row * c.row_stride + column, sizeof value);
  return value;
}

/* [groups, n, kK] in bf16. */
static kiln_pack_args make_weight(int groups, int n) {
  float w[kExperts * kN * kK];
  for (int i = 0; i < groups * n * kK; ++i) w[i] = w_at(i / (n * kK), i / kK % n, i % kK);
  kiln_pack_args args = {.struct_size = sizeof args};
  args.plain = (kiln_plain_weight){KILN_DTYPE_FP32, upload(w, sizeof w), (int64_t)n * kK, kK, 1};
  args.packed = (kiln_packed_weight){.dtype = KILN_DTYPE_BF16,
                                     .n = n,
                                     .k = kK,
                                     .groups = groups,
                                     .layout_version = KILN_WEIGHT_LAYOUT_VERSION};
  size_t data_bytes = 0, scale_bytes = 1;
  EXPECT(kiln_packed_weight_bytes(&args.packed, &data_bytes, &scale_bytes) == KILN_OK);
  EXPECT(data_bytes == (size_t)groups * ((n + 15) / 16) * 2 * 256 && scale_bytes == 0);
  args.packed.data = poison(data_bytes);
  EXPECT(kiln_pack_weight(&args, NULL) == KILN_OK);
  return args;
}

static kiln_gemm_args make_call(int groups) {
  kiln_gemm_args args = {.struct_size = sizeof args, .m = kM};
  args.a = make_a();
  args.weight = make_weight(groups, kN).packed;
  args.c = make_c(kM, kN);
  return args;
}

static int row_is(kiln_matrix_output c, int row, int group) {
  for (int channel = 0; channel < kN; ++channel) {
    if (element(c, row, channel) != sum_at(row, group, channel)) return 0;
  }
  return 1;
}

static void test_packing(void) {
  kiln_pack_args args = make_weight(1, kN);
  uint16_t from_device[32 * 16], from_host[32 * 16];
  float plain[kN][kK];
  const kiln_matrix_output unpacked = make_c(kN, kK);
  args.plain.data = unpacked.data;
  EXPECT(kiln_unpack_weight(&args, NULL) == KILN_OK);
  to_host(plain, unpacked.data, sizeof plain);
  for (int i = 0; i < kN * kK; ++i) EXPECT(plain[i / kK][i % kK] == w_at(0, i / kK, i % kK));

  to_host(from_device, args.packed.data, sizeof from_device);
  args.on_host = 1;
  args.plain.data = plain;
  args.packed.data = from_host;
  EXPECT(kiln_pack_weight(&args, NULL) == KILN_OK);
  EXPECT(memcmp(from_device, from_host, sizeof from_host) == 0);

  size_t bytes = 0;
  args.packed.n = -1;
  EXPECT_REFUSAL(kiln_packed_weight_bytes(&args.packed, &bytes, &bytes), KILN_INVALID_ARGUMENT,
                 "weight.n:");
}

static void test_quantize(void) {
  kiln_quantize_args args = {.struct_size = sizeof args, .m = kM, .k = kK};
  const kiln_matrix_output scales = make_c(kM, 1);
  args.source = make_a();
  args.values = (kiln_matrix_output){KILN_DTYPE_E4M3, poison((size_t)kM * kK), kK};
  args.scales = (kiln_activation_scales){KILN_SCALING_PER_ROW, scales.data, 1, 0};
  EXPECT(kiln_quantize(&args, NULL) == KILN_OK);
  unsigned char values[4];
  to_host(values, args.values.data, sizeof values);
  EXPECT(memcmp(values, "\xF6\x00\x76\x7E", 4) == 0); /* -224, 0, 224, 448 */
  EXPECT(element(scales, kM - 1, 0) == (float)(2.0 / 448));
}

static void test_gemm(void) {
  kiln_gemm_args args = make_call(1);
  const kiln_choice* choice = NULL;
  args.split_k = 2;
  args.pipeline = KILN_PIPELINE_GENERAL;
  EXPECT(kiln_gemm_workspace_bytes(&args, &args.workspace.bytes) == KILN_OK);
  args.workspace.data = poison(args.workspace.bytes);
  EXPECT(kiln_explain_gemm(&args, &choice) == KILN_OK);
  EXPECT(choice->general && strstr(choice->explanation, choice->instance));
  EXPECT(kiln_gemm(&args, NULL) == KILN_OK);
  for (int row = 0; row < kM; ++row) EXPECT(row_is(args.c, row, 0));
}

static void test_groups_and_lists(void) {
  const int32_t ends[kExperts] = {1, 2};
  kiln_gemm_args dense = make_call(1), grouped = make_call(kExperts);
  const kiln_gemm_args* const calls[] = {&dense, &grouped};
  grouped.groups.grouping = KILN_GROUPING_ENDS;
  EXPECT_REFUSAL(kiln_gemm_list(calls, 2, NULL), KILN_INVALID_ARGUMENT, "calls[1].groups.indices:");
  EXPECT(isnan(element(dense.c, 0, 0)));

  grouped.groups.indices = upload(ends, sizeof ends);
  EXPECT(kiln_gemm_list(calls, 2, NULL) == KILN_OK);
  EXPECT(row_is(dense.c, 2, 0) && row_is(grouped.c, 0, 0) && row_is(grouped.c, 1, 1));
  EXPECT(isnan(element(grouped.c, 2, 0)));
  EXPECT(kiln_gemm_list(NULL, 0, NULL) == KILN_OK);
  EXPECT_REFUSAL(kiln_gemm_list(NULL, 1, NULL), KILN_INVALID_ARGUMENT, "calls:");
}

#define EXPECT_STATUS(change, status, start)                \
  do {                                                      \
    kiln_gemm_args bad = args;                              \
    bad.change;                                             \
    EXPECT_REFUSAL(kiln_gemm(&bad, NULL), (status), start); \
  } while (0)

static void test_bad_calls(void) {
  const kiln_gemm_args args = make_call(1);
  EXPECT_REFUSAL(kiln_gemm(NULL, NULL), KILN_INVALID_ARGUMENT, "args:");
  EXPECT_STATUS(struct_size = 8, KILN_INVALID_ARGUMENT, "struct_size:");
  EXPECT_STATUS(a.dtype = KILN_DTYPE_FP16, KILN_INVALID_ARGUMENT, "a.dtype:");
  EXPECT_STATUS(weight.layout = 9, KILN_INVALID_ARGUMENT, "weight.layout:");
  EXPECT_STATUS(weight.layout_version = 0, KILN_INVALID_ARGUMENT, "weight.layout_version:");
  EXPECT_STATUS(weight.mx_scale_layout = KILN_MX_SCALES_TILES_4, KILN_INVALID_ARGUMENT,
                "weight.mx_scale_layout:");
  EXPECT_STATUS(mx.scale_rule = KILN_MX_RULE_ROUND_UP, KILN_INVALID_ARGUMENT, "mx.scale_rule:");
  EXPECT_STATUS(mx.scale_layout = KILN_MX_SCALES_TILES_4, KILN_INVALID_ARGUMENT,
                "a_scales.mx_layout:");
  EXPECT_STATUS(schedule = 3, KILN_INVALID_ARGUMENT, "schedule:");
  EXPECT_STATUS(pipeline = 1, KILN_INVALID_ARGUMENT, "pipeline:");
  EXPECT(isnan(element(args.c, 0, 0)));
}

static void test_a_caller_from_before_mx(void) {
  kiln_gemm_args args = make_call(1);
  args.struct_size = offsetof(kiln_gemm_args, mx);
  memset(&args.mx, 0xFF, sizeof args.mx);
  EXPECT(kiln_gemm(&args, NULL) == KILN_OK && row_is(args.c, 0, 0));
}

static void test_fastest_layouts(void) {
  kiln_packed_weight weight = {.dtype = KILN_DTYPE_E2M1, .scaling = KILN_SCALING_MX};
  int32_t layout = 0;
  EXPECT(kiln_fastest_weight_layout(&weight, "gfx950", &layout) == KILN_OK);
  EXPECT(layout == KILN_WEIGHT_STRIPES_16);
  EXPECT(kiln_fastest_weight_layout(&weight, "sm_90a", &layout) == KILN_OK);
  EXPECT(layout == KILN_WEIGHT_STRIPES_16_PAIRED);
  EXPECT_REFUSAL(kiln_fastest_weight_layout(&weight, "sm_1", &layout), KILN_INVALID_ARGUMENT,
                 "target:");
  weight.dtype = KILN_DTYPE_BF16;
  EXPECT_REFUSAL(kiln_fastest_weight_layout(&weight, NULL, &layout), KILN_INVALID_ARGUMENT,
                 "weight.format.");
}

enum { kMxK = 3 * KILN_MX_BLOCK };

/* Each block has its own power of two, and then MX holds these exactly. */
static float mx_at(int row, int column) {
  return ldexpf((float)((row * 5 + column * column) % 7 - 3), (row + column / KILN_MX_BLOCK) % 3);
}

static void test_mx(void) {
  float plain[kN * kMxK];
  for (int i = 0; i < kN * kMxK; ++i) plain[i] = mx_at(i / kMxK, i % kMxK);
  void* const source = upload(plain, sizeof plain);
  for (int32_t order = KILN_MX_SCALES_TILES_4; order <= KILN_MX_SCALES_TILES_8; ++order) {
    const size_t tile_bytes = order == KILN_MX_SCALES_TILES_4 ? 128 : 256;
    size_t data_bytes = 0, scale_bytes = 0;
    kiln_pack_args pack = {.struct_size = sizeof pack, .interleaved_gates = 1};
    pack.plain = (kiln_plain_weight){KILN_DTYPE_FP32, source, 0, kMxK, 1};
    pack.packed = (kiln_packed_weight){.dtype = KILN_DTYPE_E2M1,
                                       .scaling = KILN_SCALING_MX,
                                       .n = kN,
                                       .k = kMxK,
                                       .layout_version = KILN_WEIGHT_LAYOUT_VERSION,
                                       .mx_scale_layout = order};
    EXPECT(kiln_fastest_weight_layout(&pack.packed, NULL, &pack.packed.layout) == KILN_OK);
    EXPECT(kiln_packed_weight_bytes(&pack.packed, &data_bytes, &scale_bytes) == KILN_OK);
    EXPECT(data_bytes == 32 * kMxK / 2 && scale_bytes == tile_bytes);
    pack.packed.data = poison(data_bytes);
    pack.packed.scales = poison(scale_bytes);
    EXPECT(kiln_pack_weight(&pack, NULL) == KILN_OK);

    kiln_quantize_args quantize = {.struct_size = sizeof quantize, .m = kM, .k = kMxK};
    quantize.source = (kiln_matrix_input){KILN_DTYPE_FP32, source, kMxK};
    quantize.values = (kiln_matrix_output){KILN_DTYPE_E4M3, poison((size_t)kM * kMxK), kMxK};
    quantize.scales = (kiln_activation_scales){KILN_SCALING_MX, poison(tile_bytes), 0, 0};
    quantize.mx = (kiln_mx_options){order, KILN_MX_RULE_ROUND_UP};
    EXPECT(kiln_quantize(&quantize, NULL) == KILN_OK);

    kiln_gemm_args args = {.struct_size = sizeof args, .m = kM, .weight = pack.packed};
    args.a = (kiln_matrix_input){KILN_DTYPE_E4M3, quantize.values.data, kMxK};
    args.a_scales = quantize.scales;
    args.mx.scale_layout = order;
    args.c = make_c(kM, kN);
    EXPECT(kiln_gemm(&args, NULL) == KILN_OK);
    for (int i = 0; i < kM * kN; ++i) {
      const int row = i / kN, channel = i % kN;
      const int source_row = channel % (kN / 2) * 2 + channel / (kN / 2);
      float sum = 0;
      for (int j = 0; j < kMxK; ++j) sum += mx_at(row, j) * mx_at(source_row, j);
      EXPECT(element(args.c, row, channel) == sum);
    }
  }
}

static const int32_t kRouteExperts[kRoutes] = {1, 0, -1, 1, 0, 1};
static const float kRouteWeights[kRoutes] = {1, 2, 3, 4, -1, 2};

static kiln_routes make_routes(void) {
  return (kiln_routes){
      .tokens = kM,
      .top_k = kTopK,
      .experts = upload(kRouteExperts, sizeof kRouteExperts),
      .experts_stride = kTopK,
      .weights = {KILN_DTYPE_FP32, upload(kRouteWeights, sizeof kRouteWeights), kTopK}};
}

/* With no activation, a route's hidden value is its gate times its up value. */
static float hidden_at(int route, int column) {
  const int token = route / kTopK, expert = kRouteExperts[route];
  return sum_at(token, expert, column) * sum_at(token, expert, column + kN / 2);
}

static void test_sort_and_one_stage(void) {
  kiln_moe_sort_args sort = {.struct_size = sizeof sort, .num_experts = kExperts};
  sort.routes = make_routes();
  EXPECT_REFUSAL(kiln_moe_sort_capacity(&sort, &sort.sorted.capacity), KILN_INVALID_ARGUMENT,
                 "sorted.block:");
  sort.sorted.block = kBlock;
  EXPECT(kiln_moe_sort_capacity(&sort, &sort.sorted.capacity) == KILN_OK);
  EXPECT(sort.sorted.capacity == 2 * kBlock);
  sort.sorted.rows = poison(sizeof(int32_t) * 2 * kBlock);
  sort.sorted.experts = poison(sizeof(int32_t) * 2);
  sort.sorted.used_rows = poison(sizeof(int32_t));
  EXPECT(kiln_moe_sort_workspace_bytes(&sort, &sort.workspace.bytes) == KILN_OK);
  sort.workspace.data = poison(sort.workspace.bytes);
  EXPECT(kiln_moe_sort(&sort, NULL) == KILN_OK);

  kiln_moe_gemm_args args = {.struct_size = sizeof args, .tokens = kM, .top_k = kTopK};
  const kiln_choice* choice = NULL;
  args.stage = KILN_MOE_GATE_UP;
  args.sorted = sort.sorted;
  args.a = make_a();
  args.weight = make_weight(kExperts, kN).packed;
  args.c = make_c(kRoutes, kN / 2);
  args.pipeline = KILN_PIPELINE_GENERAL;
  EXPECT(kiln_moe_gemm_workspace_bytes(&args, &args.workspace.bytes) == KILN_OK);
  args.workspace.data = poison(args.workspace.bytes);
  EXPECT(kiln_explain_moe_gemm(&args, &choice) == KILN_OK && choice->general);
  EXPECT(kiln_moe_gemm(&args, NULL) == KILN_OK);
  for (int i = 0; i < kRoutes * kN / 2; ++i) {
    const int route = i / (kN / 2), column = i % (kN / 2);
    const float value = element(args.c, route, column);
    EXPECT(kRouteExperts[route] < 0 ? isnan(value) : value == hidden_at(route, column));
  }
  args.activation.limit = 3;
  EXPECT_REFUSAL(kiln_moe_gemm(&args, NULL), KILN_INVALID_ARGUMENT, "activation.kind:");
}

static void test_layer(void) {
  enum { kOutputs = 5 };
  kiln_fused_moe_args args = {.struct_size = sizeof args};
  const kiln_choice *first = NULL, *second = NULL;
  args.routes = make_routes();
  args.x = make_a();
  args.gate_up = make_weight(kExperts, kN).packed;
  args.down = make_weight(kExperts, kOutputs).packed;
  args.out = make_c(kM, kOutputs);
  EXPECT_REFUSAL(kiln_fused_moe(&args, NULL), KILN_INVALID_ARGUMENT, "workspace");
  EXPECT(kiln_fused_moe_workspace_bytes(&args, &args.workspace.bytes) == KILN_OK);
  args.workspace.data = poison(args.workspace.bytes);
  EXPECT(kiln_explain_fused_moe(&args, &first, &second) == KILN_OK);
  EXPECT(first != second && first->instance && second->instance);
  EXPECT(kiln_fused_moe(&args, NULL) == KILN_OK);
  for (int i = 0; i < kM * kOutputs; ++i) {
    const int token = i / kOutputs, channel = i % kOutputs;
    float sum = 0;
    for (int route = token * kTopK; route < (token + 1) * kTopK; ++route) {
      for (int j = 0; j < kK && kRouteExperts[route] >= 0; ++j) {
        sum += kRouteWeights[route] * hidden_at(route, j) * w_at(kRouteExperts[route], channel, j);
      }
    }
    EXPECT(element(args.out, token, channel) == sum);
  }
  args.pipeline = KILN_PIPELINE_GENERAL;
  EXPECT_REFUSAL(kiln_fused_moe(&args, NULL), KILN_UNSUPPORTED, "pipeline:");
}

static int run_tests(void) {
  void (*const tests[])(void) = {test_packing,
                                 test_quantize,
                                 test_gemm,
                                 test_groups_and_lists,
                                 test_bad_calls,
                                 test_sort_and_one_stage,
                                 test_layer,
                                 test_a_caller_from_before_mx,
                                 test_fastest_layouts,
                                 test_mx};
  for (size_t i = 0; i < sizeof tests / sizeof *tests; ++i) {
    tests[i]();
    while (buffer_count > 0) release(buffers[--buffer_count]);
  }
  return failures;
}

int main(int argc, char** argv) { return run_on_threads(run_tests, argc, argv); }

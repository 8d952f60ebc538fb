/* The call of attend.cpp, through the C ABI. */
#include <stdio.h>

#include "kiln/kiln.h"

enum { DIM = 32 };

int main(void) {
  _Alignas(16) uint16_t zeros[2][DIM] = {{0}};
  _Alignas(16) uint16_t v[2][DIM];
  _Alignas(16) uint16_t o[DIM] = {0};
  for (int i = 0; i < DIM; ++i) {
    v[0][i] = 0x3c00;
    v[1][i] = 0x4200;
  }

  const kiln_attention_args args = {.struct_size = sizeof args,
                                    .dtype = KILN_DTYPE_FP16,
                                    .batch = 1,
                                    .num_heads_q = 1,
                                    .num_heads_kv = 1,
                                    .head_dim_qk = DIM,
                                    .head_dim_v = DIM,
                                    .queries = {.max_length = 1},
                                    .keys = {.max_length = 2},
                                    .q = {.data = zeros, .row_stride = DIM},
                                    .k = {.data = zeros, .row_stride = DIM},
                                    .v = {.data = v, .row_stride = DIM},
                                    .o = {.data = o, .row_stride = DIM}};
  if (kiln_attention_forward(&args, NULL) != KILN_OK) {
    puts(kiln_last_error_message());
    return 1;
  }
  printf("o = %#x ... %#x\n", o[0], o[DIM - 1]);
  return 0;
}

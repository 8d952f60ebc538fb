/* Part of kiln/kiln.h: packed weights. kiln/packed_weight.hpp says more about each field. */
#ifndef KILN_C_PACKED_WEIGHT_H_
#define KILN_C_PACKED_WEIGHT_H_

#include "kiln/c/core.h"

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
KILN_C_BEGIN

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

KILN_C_END
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KILN_C_PACKED_WEIGHT_H_ */

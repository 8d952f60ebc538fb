/* Kiln's C ABI: link libkiln.so. It mirrors the native C++ API, and docs/api.md describes both.
 *
 * An argument struct starts with its own size and grows only at its end, and zero is the default of
 * every optional field. So a program runs with any later library, and with an earlier one as long
 * as it leaves the newer fields at zero. Every function is thread-safe, and none throws.
 *
 * Start every argument struct from {sizeof(its type)}. A call that takes a stream is enqueued on
 * that hipStream_t or cudaStream_t, and can be captured in a graph.
 */
#ifndef KILN_KILN_H_
#define KILN_KILN_H_

#include "kiln/c/attention.h"
#include "kiln/c/attention_backward.h"
#include "kiln/c/core.h"
#include "kiln/c/gemm.h"
#include "kiln/c/moe.h"
#include "kiln/c/packed_weight.h"
#include "kiln/c/serving.h"

#endif /* KILN_KILN_H_ */

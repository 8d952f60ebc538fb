// From a caller's struct to the native API's. Each is defined beside the functions that take it.
#pragma once

#include "boundary.hpp"
#include "call.hpp"
#include "kiln/attention.hpp"
#include "kiln/gemm.hpp"
#include "kiln/kiln.h"
#include "kiln/kv_cache.hpp"
#include "kiln/merge.hpp"
#include "kiln/moe.hpp"

namespace kiln::c_api {

Status convert(const kiln_attention_args* given, Call<AttentionArgs>& call);
Status convert(const kiln_append_args* given, AppendArgs& args);
Status convert(const kiln_merge_args* given, MergeArgs& args);
Status convert(const kiln_gemm_args* given, Call<GemmArgs>& call);
Status convert(const kiln_moe_sort_args* given, MoeSortArgs& args);
Status convert(const kiln_moe_gemm_args* given, Call<MoeGemmArgs>& call);
Status convert(const kiln_fused_moe_args* given, FusedMoeArgs& args);

// Runs `body` on the native form of the caller's struct.
template <class Native, class Struct, class Body>
kiln_status with_native(const Struct* given, const Body& body) noexcept {
  return guarded([&]() -> Status {
    Native native;
    KILN_RETURN_IF_ERROR(convert(given, native));
    return body(native);
  });
}

}  // namespace kiln::c_api

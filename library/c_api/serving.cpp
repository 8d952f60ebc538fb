// The C ABI's appending and merging: each function converts its struct and calls the native API.
#include <cstddef>

#include "convert.hpp"
#include "fields.hpp"
#include "kiln/kiln.h"
#include "kiln/kv_cache.hpp"
#include "kiln/merge.hpp"

namespace kiln::c_api {
namespace {

static_assert(KILN_ROTARY_INTERLEAVED == static_cast<int>(Rotary::Pairs::kInterleaved));
static_assert(KILN_ROTARY_HALVES == static_cast<int>(Rotary::Pairs::kHalves));

constexpr std::size_t kFirstAppendSize = 400;
static_assert(offsetof(kiln_append_args, overflows) + sizeof(void*) == kFirstAppendSize,
              "released fields have moved: append to kiln_append_args, and change nothing else");
constexpr std::size_t kFirstMergeSize = 192;
static_assert(offsetof(kiln_merge_args, lse) + sizeof(kiln_lse) == kFirstMergeSize,
              "released fields have moved: append to kiln_merge_args, and change nothing else");

Rotary to_rotary(const kiln_rotary& rotary) {
  return {.dim = rotary.dim,
          .pairs = static_cast<Rotary::Pairs>(rotary.pairs),
          .cos = rotary.cos,
          .sin = rotary.sin,
          .positions = rotary.dim != 0 ? rotary.positions : kUnknownLength,
          .advance_queries = rotary.hold_queries == 0};
}

}  // namespace

Status convert(const kiln_append_args* given, AppendArgs& args) {
  kiln_append_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstAppendSize, c));
  args = {.dtype = static_cast<DataType>(c.dtype),
          .batch = c.batch,
          .num_heads_q = c.num_heads_q,
          .num_heads_kv = c.num_heads_kv,
          .head_dim_qk = c.head_dim_qk,
          .head_dim_v = c.head_dim_v,
          .query_length = c.query_length,
          .new_length = c.new_length,
          .lengths = c.lengths,
          .capacity = c.capacity,
          .q = to_view(c.q),
          .rotated_q = to_view(c.rotated_q),
          .k_new = to_view(c.k_new),
          .v_new = to_view(c.v_new),
          .k = to_view(c.k),
          .v = to_view(c.v),
          .v_layout = static_cast<Layout>(c.v_layout),
          .cache = to_cache(c.cache),
          .rotary = to_rotary(c.rotary),
          .kv_dtype = to_optional_dtype(c.kv_dtype),
          .k_descale = to_descale(c.k_descale),
          .v_descale = to_descale(c.v_descale),
          .overflows = c.overflows};
  return {};
}

Status convert(const kiln_merge_args* given, MergeArgs& args) {
  kiln_merge_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstMergeSize, c));
  args = {.dtype = static_cast<DataType>(c.dtype),
          .batch = c.batch,
          .num_heads = c.num_heads,
          .head_dim = c.head_dim,
          .queries = to_sequences(c.queries),
          .num_parts = c.num_parts,
          .part_o = to_view(c.part_o),
          .part_lse = to_lse(c.part_lse),
          .o_part_stride = c.o_part_stride,
          .lse_part_stride = c.lse_part_stride,
          .o = to_view(c.o),
          .lse = to_lse(c.lse),
          .out_dtype = to_optional_dtype(c.out_dtype)};
  return {};
}

}  // namespace kiln::c_api

namespace c_api = kiln::c_api;

kiln_status kiln_append_kv(const kiln_append_args* args, void* stream) {
  return c_api::with_native<kiln::AppendArgs>(
      args, [&](const auto& native) { return kiln::append_kv(native, stream); });
}

kiln_status kiln_merge_attention_states(const kiln_merge_args* args, void* stream) {
  return c_api::with_native<kiln::MergeArgs>(
      args, [&](const auto& native) { return kiln::merge_attention_states(native, stream); });
}

// The C ABI's attention: each function converts its struct and calls the native API.
#include "kiln/attention.hpp"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "convert.hpp"
#include "fields.hpp"
#include "kiln/attention_instances.hpp"
#include "kiln/kiln.h"

namespace kiln::c_api {
namespace {

static_assert(KILN_DTYPE_FP16 == static_cast<int>(DataType::kFp16));
static_assert(KILN_DTYPE_BF16 == static_cast<int>(DataType::kBf16));
static_assert(KILN_DTYPE_FP32 == static_cast<int>(DataType::kFp32));
static_assert(KILN_DTYPE_E4M3 == static_cast<int>(DataType::kE4m3));
static_assert(KILN_DTYPE_E5M2 == static_cast<int>(DataType::kE5m2));
static_assert(KILN_DTYPE_E4M3_FNUZ == static_cast<int>(DataType::kE4m3Fnuz));
static_assert(KILN_DTYPE_E5M2_FNUZ == static_cast<int>(DataType::kE5m2Fnuz));
static_assert(KILN_LAYOUT_ROW_MAJOR == static_cast<int>(Layout::kRowMajor));
static_assert(KILN_LAYOUT_COLUMN_MAJOR == static_cast<int>(Layout::kColumnMajor));
static_assert(KILN_SOFT_CAP_TANH == static_cast<int>(SoftCap::Kind::kTanh));
static_assert(KILN_SOFT_CAP_SOFTSIGN == static_cast<int>(SoftCap::Kind::kSoftsign));
static_assert(KILN_PIPELINE_AUTO == static_cast<int>(Pipeline::kAuto));
static_assert(KILN_PIPELINE_V2 == static_cast<int>(Pipeline::kV2));
static_assert(KILN_PIPELINE_V3 == static_cast<int>(Pipeline::kV3));
static_assert(KILN_UNKNOWN_LENGTH == kUnknownLength);

constexpr std::size_t kFirstArgsSize = 288;
static_assert(offsetof(kiln_attention_args, workspace) + sizeof(kiln_workspace) == kFirstArgsSize,
              "released fields have moved: append to kiln_attention_args, and change nothing else");

using ForwardCall = Call<AttentionArgs>;

Dropout to_dropout(const kiln_dropout& dropout) {
  return {.probability = dropout.probability,
          .seed = dropout.seed,
          .offset = dropout.offset,
          .device_seed = dropout.device_seed,
          .device_offset = dropout.device_offset,
          .random_bytes = to_typed_view<std::uint8_t>(dropout.random_bytes)};
}

Status convert_mask(const kiln_mask& given, Mask& mask) {
  mask = {.left = given.left, .right = given.right};
  switch (given.kind) {
    case KILN_MASK_BOTTOM_RIGHT: mask.alignment = Mask::Alignment::kBottomRight; return {};
    case KILN_MASK_TOP_LEFT: mask.alignment = Mask::Alignment::kTopLeft; return {};
    case KILN_MASK_NONE:
      if (given.left == 0 && given.right == 0) mask = {};
      if (!mask.bounded()) return {};
      return invalid_argument("mask.kind", "is KILN_MASK_NONE, but a bound is set");
    default: return invalid_argument("mask.kind", std::to_string(given.kind) + " is unknown");
  }
}

}  // namespace

Status convert(const kiln_attention_args* given, ForwardCall& call) {
  kiln_attention_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstArgsSize, c));
  call.general_only = c.pipeline == KILN_PIPELINE_GENERAL;
  AttentionArgs& args = call.args;
  args = {.dtype = static_cast<DataType>(c.dtype),
          .batch = c.batch,
          .num_heads_q = c.num_heads_q,
          .num_heads_kv = c.num_heads_kv,
          .head_dim_qk = c.head_dim_qk,
          .head_dim_v = c.head_dim_v,
          .queries = to_sequences(c.queries),
          .keys = to_sequences(c.keys),
          .q = to_view(c.q),
          .k = to_view(c.k),
          .v = to_view(c.v),
          .o = to_view(c.o),
          .lse = to_lse(c.lse),
          .workspace = to_workspace(c.workspace),
          .pipeline = to_pipeline(c.pipeline),
          .out_dtype = to_optional_dtype(c.out_dtype),
          .q_descale = to_descale(c.q_descale),
          .k_descale = to_descale(c.k_descale),
          .v_descale = to_descale(c.v_descale),
          .v_layout = static_cast<Layout>(c.v_layout),
          .soft_cap = {c.soft_cap.cap, static_cast<SoftCap::Kind>(c.soft_cap.kind)},
          .bias = to_view(c.bias),
          .alibi = {c.alibi.slopes, c.alibi.batch_stride},
          .sink_logits = c.sink_logits,
          .dropout = to_dropout(c.dropout),
          .skip_up_to = c.skip_up_to,
          .cache = to_cache(c.cache),
          .kv_dtype = to_optional_dtype(c.kv_dtype),
          .num_splits = c.num_splits,
          .partials = {to_typed_view<float>(c.partials.o), to_lse(c.partials.lse),
                       c.partials.o_split_stride, c.partials.lse_split_stride},
          .batch_invariant = c.batch_invariant != 0,
          .out_scale = c.out_scale == 0 ? 1 : c.out_scale};
  if (c.has_scale != 0) {
    args.scale = c.scale;
  } else if (c.scale != 0) {
    return invalid_argument("has_scale", "is 0, but scale is set");
  }
  KILN_RETURN_IF_ERROR(convert_mask(c.mask, args.mask));
  if (c.sink_tokens < 0) return invalid_argument("sink_tokens", "must not be negative");
  args.mask.sink_tokens = c.sink_tokens;
  return {};
}

namespace {

ForwardChoice choose(const ForwardCall& call) {
  const ForwardChoice choice = explain_attention_forward(call.args);
  return call.general_only ? among_general(choice) : choice;
}

Status launch(const ForwardCall& call, Stream stream) {
  if (!call.general_only) return attention_forward(call.args, stream);
  const ForwardChoice choice = choose(call);
  if (choice.chosen == nullptr) return choice.status;
  return attention_forward(call.args, *choice.chosen, stream);
}

}  // namespace
}  // namespace kiln::c_api

namespace c_api = kiln::c_api;

kiln_status kiln_attention_args_init(kiln_attention_args* args, size_t struct_size) {
  return c_api::guarded([&]() -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(args, "args"));
    KILN_RETURN_IF_ERROR(c_api::check_struct_size(struct_size, c_api::kFirstArgsSize));
    std::memset(args, 0, struct_size);
    args->struct_size = struct_size;
    args->mask = {.kind = KILN_MASK_NONE, .left = -1, .right = -1};
    return {};
  });
}

kiln_status kiln_attention_forward_workspace_bytes(const kiln_attention_args* args, size_t* bytes) {
  return c_api::with_native<c_api::ForwardCall>(args, [&](const auto& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(bytes, "bytes"));
    *bytes = kiln::attention_forward_workspace_bytes(call.args);
    return {};
  });
}

kiln_status kiln_attention_forward(const kiln_attention_args* args, void* stream) {
  return c_api::with_native<c_api::ForwardCall>(
      args, [&](const auto& call) { return c_api::launch(call, stream); });
}

kiln_status kiln_explain_attention_forward(const kiln_attention_args* args,
                                           const kiln_choice** choice) {
  c_api::Explanation& explanation = c_api::Explanation::start(choice);
  return c_api::with_native<c_api::ForwardCall>(args, [&](const auto& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(choice, "choice"));
    return explanation.finish(c_api::choose(call));
  });
}

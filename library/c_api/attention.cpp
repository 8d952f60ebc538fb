// The C ABI's attention: each function converts its struct and calls the native API.
#include "kiln/attention.hpp"

#include <cstddef>
#include <cstring>
#include <string>

#include "boundary.hpp"
#include "kiln/attention_instances.hpp"
#include "kiln/kiln.h"

namespace kiln::c_api {
namespace {

static_assert(KILN_DTYPE_FP16 == static_cast<int>(DataType::kFp16));
static_assert(KILN_DTYPE_BF16 == static_cast<int>(DataType::kBf16));
static_assert(KILN_PIPELINE_AUTO == static_cast<int>(Pipeline::kAuto));
static_assert(KILN_PIPELINE_V2 == static_cast<int>(Pipeline::kV2));
static_assert(KILN_PIPELINE_V3 == static_cast<int>(Pipeline::kV3));
static_assert(KILN_UNKNOWN_LENGTH == kUnknownLength);

constexpr std::size_t kFirstArgsSize = 288;
static_assert(offsetof(kiln_attention_args, workspace) + sizeof(kiln_workspace) == kFirstArgsSize,
              "released fields have moved: append to kiln_attention_args, and change nothing else");

template <class Tensor>
auto to_view(const Tensor& tensor) {
  return TensorView{tensor.data, tensor.batch_stride, tensor.head_stride, tensor.row_stride};
}

Sequences to_sequences(const kiln_sequences& sequences) {
  return {sequences.max_length, sequences.starts, sequences.lengths, sequences.cumulative_lengths};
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

Status convert(const kiln_attention_args* given, AttentionArgs& args) {
  kiln_attention_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstArgsSize, c));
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
          .lse = {c.lse.data, c.lse.batch_stride, c.lse.head_stride},
          .workspace = {c.workspace.data, c.workspace.bytes},
          .pipeline = static_cast<Pipeline>(c.pipeline)};
  if (c.has_scale != 0) {
    args.scale = c.scale;
  } else if (c.scale != 0) {
    return invalid_argument("has_scale", "is 0, but scale is set");
  }
  return convert_mask(c.mask, args.mask);
}

// Runs `body` on the native form of the caller's struct.
template <class Body>
kiln_status with_native(const kiln_attention_args* given, const Body& body) noexcept {
  return guarded([&]() -> Status {
    AttentionArgs args;
    KILN_RETURN_IF_ERROR(convert(given, args));
    return body(args);
  });
}

Status explain(const AttentionArgs& args, kiln_choice& choice) {
  thread_local std::string explanation;
  const ForwardChoice native = explain_attention_forward(args);
  explanation = native.describe();
  choice.explanation = explanation.c_str();
  if (native.chosen != nullptr) {
    choice.instance = native.chosen->name;
    choice.pipeline = static_cast<int>(native.chosen->config.pipeline);
    choice.general = native.chosen->config.general ? 1 : 0;
  }
  return native.status;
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
  return c_api::with_native(args, [&](const kiln::AttentionArgs& native) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(bytes, "bytes"));
    *bytes = kiln::attention_forward_workspace_bytes(native);
    return {};
  });
}

kiln_status kiln_attention_forward(const kiln_attention_args* args, void* stream) {
  return c_api::with_native(args, [&](const kiln::AttentionArgs& native) {
    return kiln::attention_forward(native, stream);
  });
}

kiln_status kiln_explain_attention_forward(const kiln_attention_args* args,
                                           const kiln_choice** choice) {
  thread_local kiln_choice latest;
  latest = {.instance = nullptr, .explanation = "", .pipeline = KILN_PIPELINE_AUTO, .general = 0};
  if (choice != nullptr) *choice = &latest;
  return c_api::with_native(args, [&](const kiln::AttentionArgs& native) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(choice, "choice"));
    return c_api::explain(native, latest);
  });
}

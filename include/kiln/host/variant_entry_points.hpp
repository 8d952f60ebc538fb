// The definitions of attention_variant.hpp's functions. Only a variant's generated table includes
// this, and instantiates them.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>

#include "kiln/attention_variant.hpp"
#include "kiln/host/attention_dispatch.hpp"
#include "kiln/kernel/attention/variant_traits.hpp"

namespace kiln::host {

// The generated file specialises it.
template <class Variant>
std::span<const ForwardInstance> variant_instances();

// For an option that reaches the scores only through a hook.
inline Status check_hooked_option(const char* name, bool given, bool used, const char* flag) {
  if (given == used) return {};
  return invalid_argument(name, std::string(given ? "is set, but the variant lacks "
                                                  : "must be set, as the variant has ") +
                                    flag);
}

template <class Variant>
Status check_variant_options(const AttentionArgs& args) {
  using Hooks = VariantTraits<Variant>;
  if (bytes_of(args.dtype) != 2) {
    return {StatusCode::kUnsupported, "dtype: variants take fp16 and bf16"};
  }
  if (args.bias.data != nullptr) {
    return {StatusCode::kUnsupported, "bias: variants take none; add it in LogitsTransform"};
  }
  if (is_split(args)) return {StatusCode::kUnsupported, "num_splits: variants take no splits"};
  if (kv_dtype(args) != args.dtype) {
    return {StatusCode::kUnsupported, "kv_dtype: variants take K and V of the queries' type"};
  }
  if (args.mask.sink_tokens > 0 && !Hooks::kTakesSinkTokens) {
    return invalid_argument("mask.sink_tokens",
                            "is set, but the variant overrides LogitsMask and not LogitsSinkMask");
  }
  KILN_RETURN_IF_ERROR(check_hooked_option("soft_cap.cap", args.soft_cap.cap != 0, Hooks::kSoftCap,
                                           "use_logits_soft_cap"));
  if constexpr (requires { Variant::soft_cap_kind; }) {
    if (args.soft_cap.kind != Variant::soft_cap_kind) {
      return invalid_argument("soft_cap.kind", "differs from the variant's soft_cap_kind");
    }
  } else if (args.soft_cap.kind != SoftCap::Kind::kTanh) {
    return invalid_argument("soft_cap.kind", "is set, but the variant has no soft_cap_kind");
  }
  return check_hooked_option("alibi.slopes", args.alibi.slopes != nullptr, Hooks::kAlibi,
                             "use_alibi");
}

template <class Variant>
Status prepare_variant(const AttentionArgs& args, const Variant& variant, ForwardCall& call) {
  const ForwardTable table{variant_instances<Variant>(),
                           "widen kiln_add_attention_variant()'s DATA_TYPES and HEAD_DIMS"};
  KILN_RETURN_IF_ERROR(prepare(args, table, call));
  KILN_RETURN_IF_ERROR(check_variant_options<Variant>(args));
  std::memcpy(call.params.variant.data, &variant, sizeof(variant));
  // Sink tokens matter without a left bound too, as the variant may have one of its own.
  call.params.sink_tokens = std::min(args.mask.sink_tokens, kMaxLength);
  return {};
}

}  // namespace kiln::host

namespace kiln {

template <AttentionVariant Variant>
Status attention_forward(const AttentionArgs& args, const Variant& variant, Stream stream) {
  host::ForwardCall call;
  KILN_RETURN_IF_ERROR(host::prepare_variant(args, variant, call));
  if (host::has_no_rows(args)) return {};
  return host::launch_best(call, stream);
}

template <AttentionVariant Variant>
Status attention_forward(const AttentionArgs& args, const Variant& variant,
                         const ForwardInstance& instance, Stream stream) {
  host::ForwardCall call;
  KILN_RETURN_IF_ERROR(host::prepare_variant(args, variant, call));
  if (host::has_no_rows(args)) return {};
  return host::launch_if_fit(instance, call, stream);
}

template <AttentionVariant Variant>
std::size_t attention_forward_workspace_bytes(const AttentionArgs& args,
                                              const Variant& /*variant*/) {
  return host::best_workspace_bytes(args, host::variant_instances<Variant>());
}

template <AttentionVariant Variant>
ForwardChoice explain_attention_forward(const AttentionArgs& args, const Variant& variant) {
  host::ForwardCall call;
  const Status status = host::prepare_variant(args, variant, call);
  if (!status.ok() || host::has_no_rows(args)) return {.status = status};
  return host::explain(call);
}

template <AttentionVariant Variant>
std::span<const ForwardInstance> attention_forward_instances() {
  return host::variant_instances<Variant>();
}

}  // namespace kiln

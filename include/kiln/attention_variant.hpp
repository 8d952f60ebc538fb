// Attention with hooks of the user's own. docs/variants.md is the guide.
//
//   S = LogitsTransform(QueryTransform(Q)·Kᵀ)
//   O = dropout(softmax(S, over the keys that both the call's mask and LogitsMask show)) · V
//
// A variant is a small, trivially copyable struct, which reaches the kernel by value. CMake's
// kiln_add_attention_variant() compiles its instances.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "kiln/attention_instances.hpp"
#include "kiln/config.hpp"

namespace kiln {

// The call's mask, for one sequence.
struct SequenceMask {
  std::int32_t offset;  // From a row to its diagonal, as in Mask.
  std::int32_t left;    // kMaxLength if there is no bound.
  std::int32_t right;
  std::int32_t sink_tokens;
  std::int32_t seqlen_k;

  KILN_HOST_DEVICE bool IsOutOfBound(std::int32_t row, std::int32_t key) const {
    return key < row + offset - left || is_past_end(row, key);
  }
  KILN_HOST_DEVICE bool IsOutOfSinkBound(std::int32_t row, std::int32_t key) const {
    return key < sink_tokens ? is_past_end(row, key) : IsOutOfBound(row, key);
  }
  KILN_HOST_DEVICE bool is_past_end(std::int32_t row, std::int32_t key) const {
    return key > row + offset + right || key >= seqlen_k;
  }
};

// What every hook gets first. If the variant has use_exp2, the four floats are in base 2: all but
// the reciprocal are multiplied by log₂e, and that one is scale / cap.
struct VariantParams {
  SequenceMask impl_mask;
  float sm_scale;
  float logits_soft_cap;  // These two are 0 unless the variant has use_logits_soft_cap.
  float logits_soft_cap_rcp;
  float alibi_slope;  // Of this sequence and head; 0 unless the variant has use_alibi.
  std::uint32_t seqlen_q;
  std::uint32_t seqlen_k;
  std::uint32_t query_start;  // The sequence's first packed row in group mode; else 0.
  std::uint32_t key_start;
};

// Rows and keys of one sequence, with both ends included. All of them exist.
struct ScoreBlock {
  std::uint32_t first_row;
  std::uint32_t last_row;
  std::uint32_t first_key;
  std::uint32_t last_key;
};

// How much of a ScoreBlock the variant's mask shows. kPartial is never wrong. kEmpty hides sink
// tokens too.
enum class Visibility { kEmpty, kPartial, kFull };

// Plain attention. A variant inherits the hooks that it does not change, and those cost nothing.
struct VariantBase {
  template <class Params, class T = float>
  KILN_DEVICE T QueryTransform(const Params& params, T q) const {
    return static_cast<T>(q * params.sm_scale);
  }

  template <class Params, class T = float>
  KILN_DEVICE T LogitsTransform(const Params& /*params*/, T logits, std::uint32_t /*batch_idx*/,
                                std::uint32_t /*qo_head_idx*/,
                                std::uint32_t /*kv_head_idx*/) const {
    return logits;
  }

  template <class Params>
  KILN_DEVICE bool LogitsMask(const Params& params, std::uint32_t /*batch_idx*/,
                              std::uint32_t qo_idx, std::uint32_t kv_idx,
                              std::uint32_t /*qo_head_idx*/, std::uint32_t /*kv_head_idx*/) const {
    return !params.impl_mask.IsOutOfBound(qo_idx, kv_idx);
  }

  // Takes LogitsMask's place in a call with sink tokens.
  template <class Params>
  KILN_DEVICE bool LogitsSinkMask(const Params& params, std::uint32_t /*batch_idx*/,
                                  std::uint32_t qo_idx, std::uint32_t kv_idx,
                                  std::uint32_t /*qo_head_idx*/,
                                  std::uint32_t /*kv_head_idx*/) const {
    return !params.impl_mask.IsOutOfSinkBound(qo_idx, kv_idx);
  }
};

// For a variant whose LogitsTransform applies the scale itself.
struct UnscaledVariantBase : VariantBase {
  template <class Params, class T = float>
  KILN_DEVICE T QueryTransform(const Params& /*params*/, T q) const {
    return q;
  }
};

// A variant's room in a kernel's parameters. Larger data goes behind a pointer.
struct VariantBytes {
  alignas(8) unsigned char data[128];
};

template <class T>
concept AttentionVariant = std::is_class_v<T> && std::is_trivially_copyable_v<T> &&
                           sizeof(T) <= sizeof(VariantBytes) && alignof(T) <= alignof(VariantBytes);

// The functions of attention.hpp and attention_instances.hpp, for a variant. Link its library.

template <AttentionVariant Variant>
Status attention_forward(const AttentionArgs& args, const Variant& variant,
                         Stream stream = nullptr);

template <AttentionVariant Variant>
Status attention_forward(const AttentionArgs& args, const Variant& variant,
                         const ForwardInstance& instance, Stream stream = nullptr);

template <AttentionVariant Variant>
std::size_t attention_forward_workspace_bytes(const AttentionArgs& args, const Variant& variant);

template <AttentionVariant Variant>
ForwardChoice explain_attention_forward(const AttentionArgs& args, const Variant& variant);

template <AttentionVariant Variant>
std::span<const ForwardInstance> attention_forward_instances();

}  // namespace kiln

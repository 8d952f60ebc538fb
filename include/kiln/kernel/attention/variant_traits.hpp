// What a variant's type says about it: which hooks are its own, and which options it takes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/attention_variant.hpp"

namespace kiln {

// The class that declares each hook. An override cannot pass for the hook that it hides, so what
// Kiln knows of its own hooks is never applied to a user's. Overloads count as the variant's own.
namespace hook_owner {

template <class Member, class Class>
Class* of(Member Class::*);

// Only an overload that is no template can take {} for its parameters.
#define KILN_HOOK_OWNER(Hook, ...)                                                           \
  template <class Variant>                                                                   \
    requires(!requires(const Variant& v) { v.Hook({}, __VA_ARGS__); })                       \
  auto find_##Hook(int) -> decltype(hook_owner::of(&Variant::template Hook<VariantParams>)); \
  template <class Variant>                                                                   \
  Variant* find_##Hook(...);                                                                 \
  template <class Variant>                                                                   \
  using Hook = std::remove_pointer_t<decltype(find_##Hook<Variant>(0))>

KILN_HOOK_OWNER(QueryTransform, 0.F);
KILN_HOOK_OWNER(LogitsTransform, 0.F, 0U, 0U, 0U);
KILN_HOOK_OWNER(LogitsMask, 0U, 0U, 0U, 0U, 0U);
KILN_HOOK_OWNER(LogitsSinkMask, 0U, 0U, 0U, 0U, 0U);
KILN_HOOK_OWNER(ClassifyBlock, 0U, ScoreBlock{}, 0U, 0U);
#undef KILN_HOOK_OWNER

}  // namespace hook_owner

template <class Variant>
class VariantTraits {
  using QueryOwner = hook_owner::QueryTransform<Variant>;
  using MaskOwner = hook_owner::LogitsMask<Variant>;
  using SinkMaskOwner = hook_owner::LogitsSinkMask<Variant>;
  using ClassifierOwner = hook_owner::ClassifyBlock<Variant>;

 public:
  static constexpr bool kBase2 = requires { requires Variant::use_exp2; };
  static constexpr bool kSoftCap = requires { requires Variant::use_logits_soft_cap; };
  static constexpr bool kAlibi = requires { requires Variant::use_alibi; };

  // Rounding a scaled Q to 16 bits would lose accuracy, so this factor waits for the scores.
  static constexpr bool kScalesQueries = std::is_same_v<QueryOwner, VariantBase>;
  static constexpr bool kTransformsQueries =
      !kScalesQueries && !std::is_same_v<QueryOwner, UnscaledVariantBase>;

  static constexpr bool kPositional = requires(const Variant& v, VariantParams p, std::uint32_t i) {
    v.LogitsTransform(p, 0.F, i, i, i, i, i);
  };
  static constexpr bool kChangesScores =
      !kScalesQueries || kPositional ||
      !std::is_same_v<hook_owner::LogitsTransform<Variant>, VariantBase>;

  // A hook that is inherited from above a mask knows nothing of that mask.
  static constexpr bool kTakesSinkTokens = std::is_base_of_v<MaskOwner, SinkMaskOwner>;
  static constexpr bool kMasks =
      !std::is_same_v<MaskOwner, VariantBase> || !std::is_same_v<SinkMaskOwner, VariantBase>;
  static constexpr bool kHasClassifier =
      requires(const Variant& v, VariantParams p, ScoreBlock block, std::uint32_t i) {
        v.ClassifyBlock(p, i, block, i, i);
      };
  static constexpr bool kClassifies = kHasClassifier &&
                                      std::is_base_of_v<MaskOwner, ClassifierOwner> &&
                                      std::is_base_of_v<SinkMaskOwner, ClassifierOwner>;

  static_assert(
      requires(const Variant& v, VariantParams p) { v.QueryTransform(p, 0.F); },
      "a variant needs QueryTransform(params, q) const: inherit kiln::VariantBase's");
  static_assert(
      kPositional || requires(const Variant& v, VariantParams p,
                              std::uint32_t i) { v.LogitsTransform(p, 0.F, i, i, i); },
      "a variant needs LogitsTransform(params, logits, batch_idx, [qo_idx, kv_idx,] "
      "qo_head_idx, kv_head_idx) const");
  static_assert(
      requires(const Variant& v, VariantParams p, std::uint32_t i) {
        v.LogitsMask(p, i, i, i, i, i);
        v.LogitsSinkMask(p, i, i, i, i, i);
      },
      "a variant needs LogitsMask and LogitsSinkMask(params, batch_idx, qo_idx, kv_idx, "
      "qo_head_idx, kv_head_idx) const");
  static_assert(
      kHasClassifier || (std::is_same_v<ClassifierOwner, Variant> && !requires {
        &Variant::template ClassifyBlock<VariantParams>;
      }), "the hook is ClassifyBlock(params, batch_idx, block, qo_head_idx, kv_head_idx) const");
  static_assert(!kSoftCap || kChangesScores,
                "with use_logits_soft_cap, LogitsTransform must apply the cap");
  static_assert(!kAlibi || kPositional,
                "with use_alibi, LogitsTransform must take qo_idx and kv_idx");
};

constexpr Feature feature_if(bool on) { return on ? Feature::kOn : Feature::kOff; }

// A built-in instance names no variant.
template <class Instance>
struct VariantOf {
  using Type = VariantBase;
};
template <class Instance>
  requires requires { typename Instance::Variant; }
struct VariantOf<Instance> {
  using Type = typename Instance::Variant;
};

}  // namespace kiln

// The activations of a mixture of experts. moe.hpp defines them.
#pragma once

#include <type_traits>

#include "kiln/moe.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln {

// σ(x · ln 2).
template <class Arch>
KILN_DEVICE float logistic_base2(float x) {
  return Arch::reciprocal(1.F + Arch::exp2(-x));
}

// Φ(x). The tail beyond |x| is t · 2^(p(t) − x² · log₂e / 2), with t = 1 / (1 + 3|x| / 8) and p a
// least-squares fit whose own relative error is 2.7e-7.
template <class Arch>
KILN_DEVICE float normal_distribution(float x) {
  constexpr Array<float, 9> kFit{0.203471437F, -1.16795087F, 2.63284349F,
                                 -2.74661279F, 1.11789513F,  -0.327245682F,
                                 0.592869937F, 1.43519986F,  -2.74047089F};
  const float t = Arch::reciprocal(Arch::fma(__builtin_fabsf(x), 0.375F, 1.F));
  float p = kFit[0];
  KILN_UNROLL
  for (int i = 1; i < 9; ++i) p = Arch::fma(p, t, kFit[i]);
  const float tail = t * Arch::exp2(Arch::fma(x * (-kLog2E / 2), x, p));
  return x < 0 ? tail : 1.F - tail;
}

template <class Arch, ActivationKind kKind>
KILN_DEVICE float activate([[maybe_unused]] const Activation& activation, float gate, float up) {
  if constexpr (kKind == ActivationKind::kSilu) {
    return gate * logistic_base2<Arch>(gate * kLog2E) * up;
  } else if constexpr (kKind == ActivationKind::kGelu) {
    return gate * normal_distribution<Arch>(gate) * up;
  } else if constexpr (kKind == ActivationKind::kGeluTanh) {
    // (1 + tanh y) / 2 is σ(2y).
    constexpr float kSlope = 2 * 0.797884561F * kLog2E;  // The factor is √(2/π).
    const float factor = Arch::fma(gate * gate, 0.044715F * kSlope, kSlope);
    return gate * logistic_base2<Arch>(gate * factor) * up;
  } else if constexpr (kKind == ActivationKind::kSwiglu) {
    const float capped = min_of(gate, activation.limit);  // These comparisons keep a NaN.
    return capped * logistic_base2<Arch>(capped * (activation.alpha * kLog2E)) *
           (clamp_to(up, -activation.limit, activation.limit) + 1.F);
  } else {
    return gate * up;
  }
}

// Calls visit(function), where function(gate, up) is the activation and has no branch.
template <class Arch, class Visit>
KILN_DEVICE void visit_activation(const Activation& activation, Visit visit) {
  const auto visit_kind = [&](auto kind) {
    visit([&](float gate, float up) {
      return activate<Arch, decltype(kind)::value>(activation, gate, up);
    });
  };
  using enum ActivationKind;
  switch (activation.kind) {
    case kSilu: return visit_kind(std::integral_constant<ActivationKind, kSilu>{});
    case kGelu: return visit_kind(std::integral_constant<ActivationKind, kGelu>{});
    case kGeluTanh: return visit_kind(std::integral_constant<ActivationKind, kGeluTanh>{});
    case kSwiglu: return visit_kind(std::integral_constant<ActivationKind, kSwiglu>{});
    case kNone: return visit_kind(std::integral_constant<ActivationKind, kNone>{});
  }
}

}  // namespace kiln

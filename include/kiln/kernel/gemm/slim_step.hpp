// A step of the slim GEMM in a wave's registers, so that its stage can be filled again at once.
//
// 8-bit elements are widened. A lane then has four adjacent columns of a product, and not two
// pairs, which does no harm as both operands share that order.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/gemm/slim_stages.hpp"
#include "kiln/tile/widen_word.hpp"

namespace kiln {

// A step of one stripe of 16-bit or 8-bit weights.
template <class Stages>
class PlainStripe {
  using Arch = typename Stages::Arch;
  static constexpr int kLoads = Stages::kStripeBytes / Stages::kWaveBytes;

 public:
  KILN_DEVICE void read(std::uint32_t address) {
    KILN_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      loaded_[i] =
          Arch::load_across_quads(address + i * Stages::kWaveBytes + Arch::lane() * kVectorBytes);
    }
  }

  KILN_DEVICE Array<Vector, Stages::kStepProducts> decode() const {
    if constexpr (!Stages::kWidensWeights) {
      return loaded_;
    } else {
      Array<Vector, Stages::kStepProducts> operands;
      KILN_UNROLL
      for (int i = 0; i < 4 * kLoads; ++i) {
        const Words<2> pairs = widen_word<Arch, typename Stages::Operand, Stages::kWeightType>(
            loaded_[i / 4][i % 4], Stages::kWeightType);
        operands[i / 2][i % 2] = pairs[0];
        operands[i / 2][i % 2 + 2] = pairs[1];
      }
      return operands;
    }
  }

 private:
  Array<Vector, kLoads> loaded_;
};

template <class Stages>
class SlimGemmStep {
  using Arch = typename Stages::Arch;
  using Operand = typename Stages::Operand;
  using Stripe =
      std::conditional_t<Stages::kMx, MxQuad<Arch, Operand, Stages::kWeightType, kStripeRows>,
                         PlainStripe<Stages>>;
  using Tokens = Array<Words<2>, Stages::kStepProducts>;  // Eight, as right operands.
  static constexpr int kEights = Stages::kTokens / Stages::kProductTokens;

 public:
  KILN_DEVICE SlimGemmStep(std::uint32_t stage, int stripes) : count_(stripes) {
    for_each_stripe([&](int i) {
      const std::uint32_t weights = stage + i * Stages::kStripeBytes;
      if constexpr (Stages::kMx) {
        stripes_[i].read(weights, stage + Stages::kScaleOffset + i * Stages::kScaleBytes, 0);
        has_rare_scale_ |= stripes_[i].has_rare_scale();
      } else {
        stripes_[i].read(weights);
      }
    });
    KILN_UNROLL
    for (int i = 0; i < kEights; ++i) {
      tokens_[i] = read_tokens(stage, i * Stages::kProductTokens);
    }
  }

  KILN_DEVICE void add_products(typename Stages::Sums& sums) {
    if constexpr (Stages::kMx) {
      if (!Arch::any(has_rare_scale_)) {
        return for_each_stripe([&](int i) { multiply(sums[i], stripes_[i].decode_quickly()); });
      }
    }
    for_each_stripe([&](int i) { multiply(sums[i], stripes_[i].decode()); });
  }

 private:
  template <class Visit>
  KILN_DEVICE void for_each_stripe(Visit visit) const {
    KILN_UNROLL
    for (int stripe = 0; stripe < Stages::kStripes; ++stripe) {
      if (stripe > 0 && stripe >= count_) break;
      visit(stripe);
    }
  }

  KILN_DEVICE static Tokens read_tokens(std::uint32_t stage, int first) {
    const unsigned lane = Arch::lane();
    Tokens tokens;
    if constexpr (Stages::kWidensOnlyWeights) {
      KILN_UNROLL
      for (int i = 0; i < Stages::kStepProducts; ++i) {
        tokens[i] = Arch::template load_shared<2>(
            Stages::token_address(stage, lane / 4, lane % 4 * sizeof(Words<2>), first,
                                  i * Arch::kMmaK * sizeof(Operand)));
      }
    } else {
      KILN_UNROLL
      for (int vector = 0; vector < Stages::kTokenBytes / kVectorBytes; vector += 4) {
        const Vector words = Arch::load_across_quads(Stages::token_address(
            stage, lane % 8, lane / 8 * kVectorBytes, first, vector * kVectorBytes));
        KILN_UNROLL
        for (int i = 0; i < 4; ++i) {
          if constexpr (Stages::kWidensWeights) {
            tokens[vector + i] =
                widen_word<Arch, Operand, Stages::kWeightType>(words[i], Stages::kWeightType);
          } else {
            tokens[(vector + i) / 2][i % 2] = words[i];
          }
        }
      }
    }
    return tokens;
  }

  KILN_DEVICE void multiply(Array<Array<float, 4>, kEights>& sums,
                            const Array<Vector, Stages::kStepProducts>& weights) const {
    KILN_UNROLL
    for (int product = 0; product < Stages::kStepProducts; ++product) {
      KILN_UNROLL
      for (int i = 0; i < kEights; ++i) {
        Arch::template slim_mma<Operand>(sums[i].data, weights[product], tokens_[i][product]);
      }
    }
  }

  int count_;  // Of its stripes: at least one.
  bool has_rare_scale_ = false;
  Array<Stripe, Stages::kStripes> stripes_;
  Array<Tokens, kEights> tokens_;
};

}  // namespace kiln

// What becomes of a sum: y = sum · the row's scale · the channel's scale + bias, and then an
// activation or a route's weight. These work on single numbers, in any layout of registers.
// Scales for blocks of K belong to the main loop.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/activation.hpp"
#include "kiln/kernel/gemm/params.hpp"
#include "kiln/kernel/gemm/row_map.hpp"
#include "kiln/tile/functions.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln {

struct RowTerms {
  std::int64_t c;  // C's row; negative for padding.
  float scale;
  float weight;  // Of a route in MoeStage::kDown, and otherwise 1.

  KILN_DEVICE static float scale_of(const GemmParams& call, std::int64_t row_of_a) {
    const auto& scales = call.a_scales;
    return scales.scaling == Scaling::kPerRow ? scales.data[row_of_a * scales.row_stride] : 1.F;
  }

  KILN_DEVICE static RowTerms of(const GemmParams& call, const RowTile& tile, int row) {
    const MappedRow mapped = MappedRow::of(call, tile, row);
    RowTerms terms{mapped.c, 1.F, 1.F};
    if (!mapped.is_live()) return terms;
    terms.scale = scale_of(call, mapped.a);
    if (call.routed.stage == MoeStage::kDown && call.routed.sorted.weights != nullptr)
      terms.weight = call.routed.sorted.weights[tile.first + row];
    return terms;
  }
};

// Of one of W's rows.
struct ChannelTerms {
  float scale;
  float bias;

  // A channel past the last gets the last one's.
  KILN_DEVICE static float scale_of(const GemmParams& call, std::int64_t group, unsigned channel) {
    if (call.weight.format.scaling != Scaling::kPerRow) return 1.F;
    return call.weight.scales[group * call.weight.n + min_of<unsigned>(channel, call.weight.n - 1)];
  }

  template <class Arch>
  KILN_DEVICE static ChannelTerms of(const GemmParams& call, std::int64_t group, unsigned channel) {
    channel = min_of<unsigned>(channel, call.weight.n - 1);
    ChannelTerms terms{scale_of(call, group, channel), 0.F};
    if (call.bias.data != nullptr) {
      visit_element<Fp32, Bf16, Fp16>(call.bias.dtype, [&](auto element) {
        const auto* const bias = static_cast<const decltype(element)*>(call.bias.data);
        terms.bias = float_of<Arch>(bias[group * call.bias.row_stride + channel]);
      });
    }
    return terms;
  }

  // y.
  template <class Arch>
  KILN_DEVICE float apply(float sum, float row_scale) const {
    return Arch::fma(sum * row_scale, scale, bias);
  }
};

}  // namespace kiln

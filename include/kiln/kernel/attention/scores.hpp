// From Q·Kᵀ to scores: the scale, the soft cap, the bias and ALiBi.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/kernel/attention/wave_rows.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/numeric/scaled_tanh.hpp"
#include "kiln/tile/functions.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// The scores of one wave's rows. A tile holds them in some unit, a positive factor that they still
// lack and that the softmax applies for free. So plain attention costs nothing here.
template <class Traits>
class WaveScores {
 public:
  using Arch = typename Traits::Arch;
  using Tile = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kBlockN>;
  using Offsets = RowOffsets<Arch, Traits::kWaveRows>;

  static_assert(!Traits::kFp32, "fp32 inputs take Float64Probabilities");

  WaveScores() = default;
  KILN_DEVICE WaveScores(const ForwardParams& params, const Work& work) {
    if constexpr (Traits::kDescaled) {
      descale_ = work.descale(params, params.q_descale) * work.descale(params, params.k_descale);
    }
    if (has_alibi<Traits>(params)) {
      const float* slopes = params.alibi.slopes + work.sequence * params.alibi.batch_stride;
      KILN_UNROLL
      for (int slot = 0; slot < Places::kHeadSlots; ++slot) {
        slopes_[slot] = slopes[Places::head(params, work, slot)] * Arch::reciprocal(unit(params));
      }
    }
  }

  KILN_DEVICE float scale_log2(const ForwardParams& params) const { return unit(params) * kLog2E; }

  KILN_DEVICE Offsets apply(const ForwardParams& params, const Work& work, int first_row, Tile& s,
                            int block) const {
    if (has_cap<Traits>(params)) {
      cap(s, scale(params) * params.cap_reciprocal, params.soft_cap.kind);
    } else if (must_scale(params)) {
      s.scale(scale(params));
    }
    if (has_bias<Traits>(params)) add_bias(params, work, first_row, s, block);
    if (!has_alibi<Traits>(params)) return {};
    return add_alibi(params, s, work.diagonal(params, first_row) - block * Traits::kBlockN);
  }

  // Whether the scale is one that cannot wait for the softmax.
  KILN_DEVICE bool must_scale(const ForwardParams& params) const {
    return (Traits::kGeneral || Traits::kDescaled) && !is_ordinary_scale(scale(params));
  }

  KILN_DEVICE bool has_only_tanh(const ForwardParams& params) const {
    return has_cap<Traits>(params) && params.soft_cap.kind == SoftCap::Kind::kTanh &&
           !has_bias<Traits>(params) && !has_alibi<Traits>(params);
  }

  // From Q·Kᵀ to a capped score times log₂ e.
  KILN_DEVICE ScaledTanh capping(const ForwardParams& params) const {
    if constexpr (!Traits::kQuantized) return params.capping;
    return ScaledTanh::of(scale(params) * params.cap_reciprocal, scale_log2(params));
  }

 private:
  using Rows = typename Tile::Rows;
  using Places = WaveRows<Traits>;
  using Lanes = typename Arch::Lanes;
  using Element = typename Traits::Element;
  using BiasElement = std::conditional_t<sizeof(Element) == 2, Element, float>;

  KILN_DEVICE float slope(int slot) const { return slopes_[slot % Places::kHeadSlots]; }
  KILN_DEVICE float scale(const ForwardParams& params) const {
    return Traits::kDescaled ? params.scale * descale_ : params.scale;
  }
  KILN_DEVICE float unit_before_bias(const ForwardParams& params) const {
    if (has_cap<Traits>(params)) return params.soft_cap.cap;
    return must_scale(params) ? 1.F : scale(params);
  }
  KILN_DEVICE float unit(const ForwardParams& params) const {
    return has_bias<Traits>(params) ? 1.F : unit_before_bias(params);
  }

  KILN_DEVICE static void cap(Tile& s, float factor, SoftCap::Kind kind) {
    if (kind == SoftCap::Kind::kSoftsign) {
      s.for_each([&](float& score, int, int) { score = softsign_of<Arch>(score * factor); });
    } else {
      s.for_each([&](float& score, int, int) { score = rough_tanh_of<Arch>(score * factor); });
    }
  }

  // `diagonal` is the column in which the wave's first row has no penalty. In a block that lies to
  // one side of every row's, the penalty is a column's part plus a row's, and only the first is
  // added.
  KILN_DEVICE Offsets add_alibi(const ForwardParams& params, Tile& s, int diagonal) const {
    const auto distance = [&](int slot) {
      return static_cast<float>(diagonal + Places::query(params, slot) -
                                Lanes::lane_column(Arch::lane()));
    };
    const bool before = diagonal >= Traits::kBlockN;
    const bool after = diagonal <= -Traits::kWaveRows;
    // The two parts cancel, which costs the last bits and could overflow.
    const bool gentle = !Traits::kPacksHeads && __builtin_fabsf(slope(0)) * unit(params) <= 16.F;
    Offsets offsets{.any = gentle && (before || after)};
    if (offsets.any) {
      const float rise = before ? slope(0) : -slope(0);
      s.for_each([&](float& score, int, int column) {
        score = Arch::fma(rise, static_cast<float>(column), score);
      });
      KILN_UNROLL
      for (int slot = 0; slot < Rows::kSlots; ++slot) offsets.values[slot] = -rise * distance(slot);
    } else {
      s.for_each([&](float& score, int slot, int column) {
        const float steps = distance(slot) - static_cast<float>(column);
        score = Arch::fma(-slope(slot), __builtin_fabsf(steps), score);
      });
    }
    return offsets;
  }

  // Rows and keys past the sequence's end read its last ones, and are dropped or hidden later.
  KILN_DEVICE void add_bias(const ForwardParams& params, const Work& work, int first_row, Tile& s,
                            int block) const {
    struct alignas(Lanes::kRun * sizeof(BiasElement) < 8 ? 4 : 8) Run
        : Array<BiasElement, Lanes::kRun> {};
    const int lane_key = block * Traits::kBlockN + Lanes::lane_column(Arch::lane());
    const auto row_of = [&](int slot) {
      const int row = min_of(first_row + Places::query(params, slot), work.queries.length - 1);
      return static_cast<const BiasElement*>(params.bias.data) +
             work.offset(params.bias, Places::head(params, work, slot), work.queries) +
             row * params.bias.row_stride;
    };
    const float unit = unit_before_bias(params);
    if (params.vector_bias && (block + 1) * Traits::kBlockN <= work.keys.length) {
      Run run;
      s.for_each([&](float& score, int slot, int column) {
        if (column % Lanes::kRun == 0)
          run = *reinterpret_cast<const Run*>(row_of(slot) + lane_key + column);
        score = Arch::fma(score, unit, to_float(run[column % Lanes::kRun]));
      });
    } else if (work.keys.length > 0) {
      s.for_each([&](float& score, int slot, int column) {
        score = Arch::fma(score, unit,
                          to_float(row_of(slot)[min_of(lane_key + column, work.keys.length - 1)]));
      });
    }
  }

  KILN_DEVICE static float to_float(float value) { return value; }
  KILN_DEVICE static float to_float(Element value) { return Arch::to_float(value); }

  float descale_ = 1.F;
  Array<float, Places::kHeadSlots> slopes_{};  // In the tile's unit.
};

}  // namespace kiln

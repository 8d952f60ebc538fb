// Writes a wave's finished rows: the LSE as soon as the last scores are in, and O after the last
// product. A split call's go to its part of the partial states.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/softmax.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

template <class Traits>
class Epilogue {
 public:
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Softmax = OnlineSoftmax<Arch, Traits::kWaveRows>;
  using Rows = typename Softmax::Rows;
  using Output = AccumulatorTile<Arch, Traits::kWaveRows, Traits::kHeadDimV>;

  KILN_DEVICE Epilogue(const ForwardParams& params, const Work& work, int first_row,
                       const typename Softmax::Totals& totals, float gain)
      : destination_(destination(params, work, first_row)),
        out_dtype_(is_part(params) ? DataType::kFp32 : params.out_dtype) {
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) factors_[slot] = totals.reciprocal[slot] * gain;
    if (is_part(params)) {
      const LseView& lse = params.partials.lse;
      if (lse.data == nullptr) return;
      store_lse(lse.data + work.part * params.partials.lse_split_stride +
                    work.sequence * lse.batch_stride + work.head * lse.head_stride +
                    first_part_row(params, work) + first_row,
                totals.lse);
    } else if (enabled<Traits::kLse>(params.lse.data != nullptr)) {
      store_lse(params.lse.data + work.batch * params.lse.batch_stride +
                    work.head * params.lse.head_stride + work.queries.start + first_row,
                totals.lse);
    }
  }

  KILN_DEVICE Epilogue times(const Rows& factors) const {
    Epilogue scaled = *this;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) scaled.factors_[slot] *= factors[slot];
    return scaled;
  }

  KILN_DEVICE void store(Output& o) const {
    store(o, [](const auto& destination, const Output& tile) { store_tile(destination, tile); });
  }

  // `write` stands in for store_tile().
  template <class Write>
  KILN_DEVICE void store(Output& o, const Write& write) const {
    o.scale_rows(Element::kType == DataType::kFp16 ? without_overflow(o) : factors_);
    if constexpr (Traits::kQuantized) {
      if (out_dtype_ == DataType::kBf16) return write(destination_.template as<Bf16>(), o);
    }
    if constexpr (!Traits::kFp32 && (Traits::kQuantized || Traits::kSplit != Feature::kOff)) {
      if (Traits::kSplit == Feature::kOn || out_dtype_ == DataType::kFp32)
        return write(destination_.template as<Fp32>(), o);
    }
    write(destination_, o);
  }

 private:
  KILN_DEVICE static bool is_part(const ForwardParams& params) {
    return enabled<Traits::kSplit>(is_split(params));
  }
  KILN_DEVICE static int first_part_row(const ForwardParams& params, const Work& work) {
    return params.packed_partials ? work.queries.start : 0;
  }

  // For a part, or with 8-bit inputs, the output's elements may be wider than the type says.
  KILN_DEVICE static GlobalTile<Element> destination(const ForwardParams& params, const Work& work,
                                                     int first_row) {
    if (is_part(params)) {
      const TensorView<float>& o = params.partials.o;
      float* const rows = o.data + work.part * params.partials.o_split_stride +
                          work.sequence * o.batch_stride + work.head * o.head_stride +
                          (first_part_row(params, work) + first_row) * o.row_stride;
      return {reinterpret_cast<Element*>(rows), o.row_stride, work.queries.length - first_row,
              params.head_dim_v, !Traits::kGeneral || params.vector_partials};
    }
    int widening = 1;
    if (Traits::kQuantized && params.out_dtype == DataType::kBf16) widening = sizeof(Bf16);
    if (Traits::kQuantized && params.out_dtype == DataType::kFp32) widening = sizeof(Fp32);
    const std::int64_t offset =
        work.offset(params.o, work.head, work.queries) + first_row * params.o.row_stride;
    return {static_cast<Element*>(params.o.data) + offset * widening, params.o.row_stride,
            work.queries.length - first_row, params.head_dim_v,
            !Traits::kGeneral || params.vector_output};
  }

  // P·V takes the probabilities rounded, and their sum does not. That can lift a mean of values
  // near fp16's largest by 2⁻¹¹, to where it would round to infinity: such a row gives it back.
  KILN_DEVICE Rows without_overflow(Output& o) const {
    const Rows largest = o.fold_rows(
        [](float a, float b) { return Arch::max(__builtin_fabsf(a), __builtin_fabsf(b)); });
    Rows factors = factors_;
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      if (largest[slot] * factors[slot] >= 65520.F) factors[slot] *= 1.F - 0x1p-11F;
    }
    return factors;
  }

  KILN_DEVICE void store_lse(float* rows, const Rows& lse) const {
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      const int row = Rows::row(slot);
      if (Arch::Lanes::member(Arch::lane()) == 0 && row < destination_.rows) rows[row] = lse[slot];
    }
  }

  GlobalTile<Element> destination_;
  DataType out_dtype_;
  Rows factors_;
};

}  // namespace kiln

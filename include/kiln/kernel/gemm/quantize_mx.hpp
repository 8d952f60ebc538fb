// Rounds activations to MX, on any target. Four adjacent lanes share a block, with a piece each.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/helper_kernel.hpp"
#include "kiln/kernel/gemm/packing.hpp"
#include "kiln/tile/piece.hpp"

namespace kiln {

template <class Instance>
struct QuantizeMx : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;

  struct Params {
    QuantizeArgs call;
    std::int64_t first_block = 0;
  };

  static std::int64_t threads(const QuantizeArgs& call) {
    return std::int64_t{call.m} * (call.k / kVectorElements);
  }

  KILN_DEVICE static void run(const Params& params) {
    const QuantizeArgs& call = params.call;
    const std::int64_t number = QuantizeMx::thread_number(params.first_block);
    const std::int64_t row = number / (call.k / kVectorElements);
    const auto column = static_cast<int>(number * kVectorElements - row * call.k);

    join_stream<Arch>();
    const PieceValues values = row < call.m ? load(call, row, column) : PieceValues{};
    const std::uint32_t largest = largest_of_block(values);
    if (row >= call.m) return;
    visit_element<E4m3, E2m3, E2m1>(call.values.dtype, [&](auto zero) {
      using T = decltype(zero);
      const E8m0 scale = E8m0::for_block<T>(largest, call.scale_rule);
      std::uint64_t codes = 0;
      KILN_UNROLL
      for (int i = 0; i < kVectorElements; ++i) {
        codes |= std::uint64_t{scale.quantize<T>(values[i]).bits} << i * kBitsOf<T>;
      }
      store<kBitsOf<T>>(static_cast<std::uint8_t*>(call.values.data) +
                            bytes_for(row * call.values.row_stride + column, kBitsOf<T>),
                        codes);
      if (column % kMxBlock == 0) {
        const MxScaleOffsets offsets = MxScaleOffsets::of(call.scales, call.k);
        call.scales.mx_data[offsets.offset(row, column / kMxBlock)] = scale.bits;
      }
    });
  }

 private:
  KILN_DEVICE static PieceValues load(const QuantizeArgs& call, std::int64_t row, int column) {
    PieceValues values;
    visit_element<Bf16, Fp16, Fp32>(call.source.dtype, [&](auto zero) {
      using T = decltype(zero);
      const auto source =
          row_at(static_cast<const T*>(call.source.data) + row * call.source.row_stride, call.k);
      values =
          values_of<Arch, T>(source.vectors ? source.load(0, column) : source.gather(0, column));
    });
    return values;
  }

  KILN_DEVICE static std::uint32_t largest_of_block(const PieceValues& values) {
    std::uint32_t largest = 0;
    KILN_UNROLL
    for (const float value : values.data) largest = max_of(largest, E8m0::magnitude_bits(value));
    KILN_UNROLL
    for (int step = 1; step < kMxBlock / kVectorElements; step *= 2) {
      largest = max_of(largest, Arch::shuffle_xor(largest, step));
    }
    return largest;
  }

  // The low bytes of `codes`, in the widest stores that their address allows.
  template <int kBytes>
  KILN_DEVICE static void store(std::uint8_t* first, std::uint64_t codes) {
    constexpr int kAlignment = kBytes & -kBytes;
    struct alignas(kAlignment) Aligned : Array<std::uint8_t, kBytes> {};
    Aligned bytes;
    __builtin_memcpy(&bytes, &codes, kBytes);
    if (reinterpret_cast<std::uintptr_t>(first) % kAlignment == 0) {
      *reinterpret_cast<Aligned*>(first) = bytes;
    } else {
      KILN_UNROLL
      for (int i = 0; i < kBytes; ++i) first[i] = bytes[i];
    }
  }
};

}  // namespace kiln

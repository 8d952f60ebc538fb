// Rounds activations to an 8-bit type, on any target.
//
// A segment is what shares a scale: a row, or a block of one. A team of threads finds its largest
// element and then rounds it. An aligned segment of up to 8,192 elements stays in registers in
// between, and so is read once.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/helper_kernel.hpp"
#include "kiln/numeric/quantization.hpp"
#include "kiln/tile/lanes.hpp"
#include "kiln/tile/piece.hpp"

namespace kiln {

// With kVectors, the rows of both matrices are whole, aligned pieces.
template <class Instance, bool kVectors>
struct Quantize : HelperKernel<Instance> {
  using Base = HelperKernel<Instance>;
  using Arch = typename Instance::Arch;

  struct Params {
    QuantizeArgs call;
    int segment_columns;
    int row_segments;
    int team_bits;  // A team has 2^team_bits threads: at most a block's.
    std::int64_t first_block = 0;
  };

  static constexpr int kBlocksPerCu = kVectors ? 3 : 2;
  static constexpr int kSharedBytes = Base::kWaves * sizeof(float);
  static constexpr int kPieces = kVectors ? 4 : 1;  // That a thread holds at a time.

  KILN_DEVICE static void run(const Params& params) {
    const QuantizeArgs& call = params.call;
    const int team = 1 << params.team_bits;
    const std::int64_t number = Base::thread_number(params.first_block) >> params.team_bits;
    const std::int64_t row = number / params.row_segments;
    const auto block = static_cast<int>(number % params.row_segments);
    const int start = block * params.segment_columns;
    const Segment segment{row, start,
                          row < call.m ? min_of(params.segment_columns, call.k - start) : 0,
                          team * kVectorElements};
    const int first = (Arch::thread_index() & (team - 1)) * kVectorElements;
    const int batch_columns = kPieces * segment.step;

    join_stream<Arch>();
    // Forward to find the scale, and back again to use it.
    Batch batch;
    float largest = 0.F;
    int column = first - batch_columns;
    do {
      column += batch_columns;
      load(call, segment, column, batch);
      KILN_UNROLL
      for (int i = 0; i < kPieces * kVectorElements; ++i) {
        largest =
            Arch::max(largest, finite_magnitude(batch[i / kVectorElements][i % kVectorElements]));
      }
    } while (column + batch_columns < segment.columns);

    const bool scaled = call.scales.scaling != Scaling::kNone;
    const float scale = scaled ? scale_for(max_of_team(largest, team), call.values.dtype) : 1.F;
    if (scaled && first == 0 && row < call.m) {
      call.scales.data[row * call.scales.row_stride + block * call.scales.block_stride] = scale;
    }
    while (true) {
      divide(batch, scale);
      store(call, segment, column, batch);
      column -= batch_columns;
      if (column < 0) break;
      load(call, segment, column, batch);
    }
  }

 private:
  using Batch = Array<PieceValues, kPieces>;

  struct Segment {
    std::int64_t row;
    int start;
    int columns;
    int step;  // From one of a thread's pieces to the next.

    template <class T, class Data>
    KILN_DEVICE GlobalTile<T> in(const MatrixView<Data>& matrix) const {
      return {static_cast<T*>(matrix.data) + row * matrix.row_stride + start, 0, 1, columns,
              kVectors};
    }
  };

  KILN_DEVICE static void load(const QuantizeArgs& call, const Segment& segment, int column,
                               Batch& batch) {
    visit_element<Bf16, Fp16, Fp32>(call.source.dtype, [&](auto zero) {
      using T = decltype(zero);
      const auto source = segment.template in<const T>(call.source);
      Array<Piece<T>, kPieces> pieces;
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        const int own = column + i * segment.step;
        pieces[i] = kVectors ? source.load(0, own) : source.gather(0, own);
      }
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i) batch[i] = values_of<Arch, T>(pieces[i]);
    });
  }

  KILN_DEVICE static float max_of_team(float value, int team) {
    value = max_of_lanes<Arch>(value, min_of(team, int{Arch::kWaveSize}));
    if (team <= Arch::kWaveSize) return value;
    const SharedNumbers<Arch, float> of_waves{0};
    const int wave = Arch::thread_index() / Arch::kWaveSize;
    if (Arch::lane() == 0) of_waves.set(wave, value);
    Arch::sync_block();
    for (int other = 1; other < team / Arch::kWaveSize; ++other) {
      value = max_of(value, of_waves.get(wave ^ other));
    }
    return value;
  }

  // One correction makes the product with a reciprocal the rounded quotient. It also makes NaN of
  // an infinity, which would otherwise saturate and pass for a number.
  KILN_DEVICE static void divide(Batch& batch, float scale) {
    const float reciprocal = 1.F / scale;
    KILN_UNROLL
    for (int i = 0; i < kPieces * kVectorElements; ++i) {
      float& value = batch[i / kVectorElements][i % kVectorElements];
      const float rough = value * reciprocal;
      value = Arch::fma(-Arch::fma(rough, scale, -value), reciprocal, rough);
    }
  }

  KILN_DEVICE static void store(const QuantizeArgs& call, const Segment& segment, int column,
                                const Batch& batch) {
    Array<Piece<E4m3>, kPieces> pieces;
    visit_element<E4m3, E5m2, E4m3Fnuz, E5m2Fnuz>(call.values.dtype, [&](auto zero) {
      KILN_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        const auto quads = bit_cast<Array<Array<float, 4>, 2>>(batch[i]);
        pieces[i] = {narrow<decltype(zero)>(quads[0]), narrow<decltype(zero)>(quads[1])};
      }
    });
    const auto bytes = segment.template in<std::uint8_t>(call.values);
    KILN_UNROLL
    for (int i = 0; i < kPieces; ++i) store_piece(bytes, column + i * segment.step, pieces[i]);
  }

  // Always to nearest even, however the build rounds attention's outputs.
  template <class T>
  KILN_DEVICE static std::uint32_t narrow(const Array<float, 4>& values) {
    if constexpr (requires { Arch::template narrow<T>(values); }) {
      return Arch::template narrow<T>(values);
    } else {
      std::uint32_t word = 0;
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) word |= std::uint32_t{T::from_float(values[i]).bits} << 8 * i;
      return word;
    }
  }
};

}  // namespace kiln

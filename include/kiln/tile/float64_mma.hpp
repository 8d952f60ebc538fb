// What ChunkedProducts does, for fp32 operands whose sums must keep every bit: in float64, on the
// vector unit. Sixteen terms of each sum lie in shared memory at a time.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/global_tile.hpp"
#include "kiln/tile/register_tile.hpp"

namespace kiln {

// A has kRows rows, an equal share for each wave, and B has kDepth. No result has over kWidth
// columns.
template <class Arch, int kRows, int kDepth, int kWidth, int kWaves>
class Float64Products {
  static constexpr int kTerms = 16;
  using Terms = Array<double, 2>;

  // An operand as [term / 2][line][term % 2], where a line is a row or column of the result. Gaps
  // keep the banks apart: one after every kGroup lines, and two at the end.
  template <int kLines, int kGroup = kLines>
  struct Chunk {
    static constexpr int kPitchBytes = (round_up(kLines + kLines / kGroup - 1, 8) + 2) * 16;
    static constexpr int kBytes = kTerms / 2 * kPitchBytes;

    std::uint32_t base;

    KILN_DEVICE Chunk from(unsigned line, unsigned term) const {
      return {base + term / 2 * kPitchBytes + (line + line / kGroup) * 16};
    }
    KILN_DEVICE Terms load() const { return bit_cast<Terms>(Arch::template load_shared<4>(base)); }
    KILN_DEVICE void store(double even, double odd) const {
      Arch::store_shared(base, bit_cast<Vector>(Terms{even, odd}));
    }
  };
  using Left = Chunk<kRows>;
  using Right = Chunk<kWidth, kVectorElements>;

 public:
  template <int kColumns>
  using Accumulator = AccumulatorTile<Arch, kRows / kWaves, kColumns, double>;
  using Result = Accumulator<kDepth>;
  // From the start of shared memory.
  static constexpr int kSharedBytes = Left::kBytes + Right::kBytes;
  static_assert(kDepth <= kWidth);

  // The wave's rows of a · bᵀ. There is no matrix instruction, and so no operand to adapt.
  template <class A, class B, class Adapt>
  KILN_DEVICE static Result abt(const A& a, const B& b, int wave_row, Adapt /*adapt*/) {
    const Chunk<kDepth> right{Arch::shared_base() + Left::kBytes};
    Result result;
    result.clear();
    KILN_NO_UNROLL
    for (int first = 0; first < b.columns; first += kTerms) {
      Arch::sync_block();  // No wave still reads the last chunk.
      copy_rows(left(), a.from_column(first));
      copy_rows(right, b.from_column(first));
      Arch::sync_block();
      if (wave_row < a.rows) accumulate(result, left().from(wave_row, 0), right);
    }
    return result;
  }

  // d += a · b.
  template <class B>
  KILN_DEVICE static void add_ab(Accumulator<kWidth>& d, Result& a, const B& b) {
    const Left own = left().from(Arch::thread_index() / Arch::kWaveSize * (kRows / kWaves), 0);
    const Right right{Arch::shared_base() + Left::kBytes};
    KILN_NO_UNROLL
    for (int first = 0; first < min_of(b.rows, kDepth); first += kTerms) {
      Arch::sync_block();  // No wave still reads the last chunk.
      store_columns(own, a, first);
      copy_columns(right, b.from_row(first));
      Arch::sync_block();
      accumulate(d, own, right);
    }
  }

 private:
  using Lanes = typename Arch::Lanes;
  using Rows = typename Result::Rows;
  using Floats = Array<float, kVectorElements>;
  static constexpr int kThreads = kWaves * Arch::kWaveSize;

  KILN_DEVICE static Left left() { return {Arch::shared_base()}; }

  template <class Source>
  KILN_DEVICE static Floats fetch(const Source& source, int row, int column) {
    const GlobalTile<const Fp32> line = source.line(row);
    return bit_cast<Floats>(line.vectors ? line.load(0, column) : line.gather(0, column));
  }

  template <int kLines, class Source>
  KILN_DEVICE static void copy_rows(const Chunk<kLines>& to, const Source& from) {
    KILN_NO_UNROLL
    for (int i = Arch::thread_index(); i < kLines * kTerms / kVectorElements; i += kThreads) {
      const int row = i % kLines;
      const int column = i / kLines * kVectorElements;
      const Floats terms = fetch(from, row, column);
      KILN_UNROLL
      for (int j = 0; j < kVectorElements; j += 2) {
        to.from(row, column + j).store(terms[j], terms[j + 1]);
      }
    }
  }

  template <class Source>
  KILN_DEVICE static void copy_columns(const Right& to, const Source& from) {
    constexpr int kAcross = kWidth / kVectorElements;
    KILN_NO_UNROLL
    for (int i = Arch::thread_index(); i < kAcross * kTerms / 2; i += kThreads) {
      const int row = i / kAcross * 2;
      const int column = i % kAcross * kVectorElements;
      const Floats even = fetch(from, row, column);
      const Floats odd = fetch(from, row + 1, column);
      KILN_UNROLL
      for (int j = 0; j < kVectorElements; ++j) {
        to.from(column, row).from(j, 0).store(even[j], odd[j]);
      }
    }
  }

  KILN_DEVICE static void store_columns(const Left& to, Result& from, int first_column) {
    const Left own = to.from(0, Lanes::lane_column(Arch::lane()));
    double even = 0;
    from.for_each([&](double value, int slot, int column) {
      if (column % 2 == 0) {
        even = value;
      } else if (column / kTerms * kTerms == first_column) {
        own.from(Rows::row(slot), column % kTerms).store(even, value);
      }
    });
  }

  template <int kColumns, int kGroup>
  KILN_DEVICE static void accumulate(Accumulator<kColumns>& d, const Left& a,
                                     const Chunk<kColumns, kGroup>& b) {
    KILN_NO_UNROLL
    for (int term = 0; term < kTerms; term += 2) {
      Terms rows[Rows::kSlots];
      KILN_UNROLL
      for (int slot = 0; slot < Rows::kSlots; ++slot) {
        rows[slot] = a.from(Rows::row(slot), term).load();
      }
      const auto own = b.from(Lanes::lane_column(Arch::lane()), term);
      Terms run[Lanes::kRun];
      d.for_each([&](double& sum, int slot, int column) {
        Terms& terms = run[column % Lanes::kRun];
        if (slot % Lanes::kRowsPerLane == 0) terms = own.from(column, 0).load();
        sum = sum + rows[slot][0] * terms[0] + rows[slot][1] * terms[1];
      });
    }
  }
};

}  // namespace kiln

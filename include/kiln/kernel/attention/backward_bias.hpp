// A wave's tile of the bias or of dbias, whose elements lie along the keys whatever its rows are.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/tile/functions.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

template <class Traits, Side kSide, int kRows, int kColumns, class T>
class BiasTile {
 public:
  using Arch = typename Traits::Arch;
  using Tile = AccumulatorTile<Arch, kRows, kColumns>;

  // The first column lies in the sequence.
  template <class Data>
  KILN_DEVICE BiasTile(const TensorView<Data>& tensor, const SequenceHead& head, int first_row,
                       int first_column)
      : rows_((kOfKeys ? head.keys : head.queries).length - first_row),
        columns_((kOfKeys ? head.queries : head.keys).length - first_column),
        pitch_(static_cast<Offset>(Arch::unhoisted(tensor.row_stride)) * kBytes) {
    // The pitch already fits 24 bits. A compiler that knows it uses a quicker product on AMD.
    if constexpr (!Traits::kGeneral) pitch_ %= 1U << 24;
    first_row += min_of(rows_ - 1, 0);
    data_ = static_cast<T*>(tensor.data) + head.offset(tensor, head.head, head.queries) +
            (kOfKeys ? first_column * tensor.row_stride + first_row
                     : first_row * tensor.row_stride + first_column);
  }

  // s = s · unit + bias. Rows and columns past the sequence's end read its last ones.
  KILN_DEVICE void add_to(Tile& s, float unit) const {
    std::remove_const_t<T> terms[Tile::kStrips * Tile::kElements];
    int count = 0;
    const unsigned first = min_of(lane_column(), columns_ - 1);
    const unsigned last = columns_ - 1 - first;
    s.for_each([&](float, int slot, int column) {
      const unsigned row = min_of(Tile::Rows::row(slot), max_of(rows_ - 1, 0));
      terms[count++] =
          element_at(data_, offset(row, first) + offset(0, min_of<unsigned>(column, last)));
    });
    // Otherwise each load would be awaited by itself.
    Arch::keep_strict_order();
    count = 0;
    s.for_each([&](float& x, int, int) { x = Arch::fma(x, unit, float_of<Arch>(terms[count++])); });
  }

  KILN_DEVICE void store(Tile& ds, float gain) const {
    const auto store_one = [&](float x, int slot, int column) {
      element_at(data_, offset(Tile::Rows::row(slot), lane_column()) + offset(0, column)) =
          output_of<Arch, T>(x * gain);
    };
    if (rows_ >= kRows && columns_ >= kColumns) return ds.for_each(store_one);
    ds.for_each([&](float x, int slot, int column) {
      if (column < (Tile::Rows::row(slot) < rows_ ? columns_ - lane_column() : 0)) {
        store_one(x, slot, column);
      }
    });
  }

 private:
  // Only a general instance takes row strides outside the range from 0 to kMaxVectorStride.
  using Offset = std::conditional_t<Traits::kGeneral, std::int64_t, std::uint32_t>;
  static constexpr Offset kBytes = sizeof(T);
  static constexpr bool kOfKeys = kSide == Side::kKeys;

  KILN_DEVICE static int lane_column() { return Arch::Lanes::lane_column(Arch::lane()); }

  KILN_DEVICE Offset offset(unsigned row, unsigned column) const {
    return kOfKeys ? column * pitch_ + row * kBytes : row * pitch_ + column * kBytes;
  }

  int rows_;  // That the sequence has left.
  int columns_;
  Offset pitch_;
  T* data_;
};

}  // namespace kiln

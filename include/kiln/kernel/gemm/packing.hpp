// Packs and unpacks a few elements. The host and the device both run this, and so agree in every
// bit.
#pragma once

#include <cstdint>

#include "kiln/numeric/quantization.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln {

// For device code, which cannot call bits_of().
template <class T>
inline constexpr int kBitsOf = bits_of(T::kType);

// Chips differ in the bits of the NaN that a product gives. This gives the same on all.
KILN_HOST_DEVICE float scaled_alike(float value, float scale) {
  const float product = value * scale;
  return __builtin_isnan(product) != 0 ? __builtin_nanf("") : product;
}

// Where some adjacent elements of a packed row start.
struct WeightPiece {
  int group;
  int row;
  int column;

  // These two are for a plain weight of n rows.
  template <class Data>
  KILN_HOST_DEVICE int row_in(const PlainWeight<Data>& plain, int n) const {
    if (!plain.interleaved_gates) return row;
    return row < n / 2 ? 2 * row : 2 * (row - n / 2) + 1;
  }
  template <class Data>
  KILN_HOST_DEVICE std::int64_t offset_in(const PlainWeight<Data>& plain, int n) const {
    return group * plain.group_stride + row_in(plain, n) * plain.row_stride +
           column * plain.column_stride;
  }
};

// `Data` is const void for packing, and void for unpacking.
template <class Data>
struct Packing {
  // A piece is this many adjacent elements of a row, which every layout keeps together.
  static constexpr int kPieceElements = 8;

  // The elements that share a scale.
  struct Region {
    int group;
    int first_row;
    int first_column;
    int rows;
    int columns;
  };

  PlainWeight<Data> plain;
  PackedWeight packed;
  PackedLayout layout;
  ScaleLayout scales;
  int element_bytes;  // Of the packed type.

  static Packing of(const PlainWeight<Data>& plain, const PackedWeight& packed) {
    return {plain, packed, PackedLayout::of(packed), ScaleLayout::of(packed),
            bytes_of(packed.format.dtype)};
  }

  // With the padding.
  KILN_HOST_DEVICE std::int64_t rows() const { return layout.rows; }
  KILN_HOST_DEVICE std::int64_t columns() const { return layout.columns; }

  KILN_HOST_DEVICE bool converts() const { return plain.dtype != packed.format.dtype; }
  KILN_HOST_DEVICE bool uses_scales() const { return converts() && scales.columns > 0; }

  KILN_HOST_DEVICE Region region(std::int64_t scale) const {
    const auto group = static_cast<int>(scale / scales.group_scales());
    const std::int64_t in_group = scale % scales.group_scales();
    if (!scales.blocks) return {group, static_cast<int>(in_group), 0, 1, packed.k};
    const int row = static_cast<int>(in_group / scales.columns) * kScaleBlock;
    const int column = static_cast<int>(in_group % scales.columns) * kScaleBlock;
    return {group, row, column, min_of(packed.n - row, int{kScaleBlock}),
            min_of(packed.k - column, int{kScaleBlock})};
  }

  // Among every `step`th of the region's columns, from `first` on.
  KILN_HOST_DEVICE float largest_magnitude(const Region& region, int first, int step) const {
    return visit_element<Bf16, Fp16, Fp32>(plain.dtype, [&](auto zero) {
      float largest = 0.F;
      for (int row = 0; row < region.rows; ++row) {
        const auto* elements =
            static_cast<const decltype(zero)*>(plain.data) +
            plain_offset({region.group, region.first_row + row, region.first_column});
        for (int column = first; column < region.columns; column += step) {
          largest =
              max_of(largest, finite_magnitude(elements[column * plain.column_stride].to_float()));
        }
      }
      return largest;
    });
  }

  // The piece may lie in the padding. If there are scales to use, they are already set.
  KILN_HOST_DEVICE void pack(WeightPiece piece) const {
    if (converts()) {
      pack_rounded(piece);
    } else if (element_bytes == 2) {
      store_packed(piece, load_plain<std::uint16_t>(piece));
    } else {
      store_packed(piece, load_plain<std::uint8_t>(piece));
    }
  }

  KILN_HOST_DEVICE void unpack(WeightPiece piece) const {
    if (count(piece) == 0) return;
    if (converts()) {
      unpack_rounded(piece);
    } else if (element_bytes == 2) {
      store_plain(piece, load_packed<std::uint16_t>(piece));
    } else {
      store_plain(piece, load_packed<std::uint8_t>(piece));
    }
  }

 private:
  template <class T>
  using Elements = Array<T, kPieceElements>;

  // Of a piece's elements, those that are not padding.
  KILN_HOST_DEVICE int count(WeightPiece piece) const {
    return piece.row < packed.n ? clamp_to(packed.k - piece.column, 0, int{kPieceElements}) : 0;
  }

  KILN_HOST_DEVICE float scale_of(WeightPiece piece) const {
    if (!uses_scales() || count(piece) == 0) return 1.F;
    return packed.scales[scales.index(piece.group, piece.row, piece.column)];
  }

  KILN_HOST_DEVICE void pack_rounded(WeightPiece piece) const {
    Elements<float> values = visit_element<Bf16, Fp16, Fp32>(
        plain.dtype, [&](auto zero) { return widened(load_plain<decltype(zero)>(piece)); });
    if (element_bytes == 1) {
      const float scale = scale_of(piece);
      KILN_UNROLL
      for (float& value : values.data) {
        // Saturated, an infinity would pass for a number.
        value = __builtin_fabsf(value) < kInfinity ? value / scale : __builtin_nanf("");
      }
    }
    visit_element<Bf16, Fp16, E4m3, E5m2, E4m3Fnuz, E5m2Fnuz>(packed.format.dtype, [&](auto zero) {
      store_packed(piece, rounded<decltype(zero)>(values));
    });
  }

  KILN_HOST_DEVICE void unpack_rounded(WeightPiece piece) const {
    Elements<float> values;
    visit_element<Bf16, Fp16, E4m3, E5m2, E4m3Fnuz, E5m2Fnuz>(packed.format.dtype, [&](auto zero) {
      values = widened(load_packed<decltype(zero)>(piece));
    });
    const float scale = scale_of(piece);
    KILN_UNROLL
    for (float& value : values.data) value = scaled_alike(value, scale);
    visit_element<Bf16, Fp16, Fp32>(
        plain.dtype, [&](auto zero) { store_plain(piece, rounded<decltype(zero)>(values)); });
  }

  template <class T>
  KILN_HOST_DEVICE static Elements<float> widened(const Elements<T>& elements) {
    Elements<float> values;
    KILN_UNROLL
    for (int i = 0; i < kPieceElements; ++i) values[i] = elements[i].to_float();
    return values;
  }

  template <class T>
  KILN_HOST_DEVICE static Elements<T> rounded(const Elements<float>& values) {
    Elements<T> elements;
    KILN_UNROLL
    for (int i = 0; i < kPieceElements; ++i) elements[i] = T::from_float(values[i]);
    return elements;
  }

  KILN_HOST_DEVICE std::int64_t plain_offset(WeightPiece piece) const {
    return piece.offset_in(plain, packed.n);
  }

  template <class T>
  KILN_HOST_DEVICE Elements<T> load_plain(WeightPiece piece) const {
    const int valid = count(piece);
    const std::int64_t first = plain_offset(piece);
    Elements<T> elements{};
    KILN_UNROLL
    for (int i = 0; i < kPieceElements; ++i) {
      if (i < valid)
        elements[i] = static_cast<const T*>(plain.data)[first + i * plain.column_stride];
    }
    return elements;
  }

  template <class T>
  KILN_HOST_DEVICE void store_plain(WeightPiece piece, const Elements<T>& elements) const {
    const int valid = count(piece);
    T* first = static_cast<T*>(plain.data) + plain_offset(piece);
    KILN_UNROLL
    for (int i = 0; i < kPieceElements; ++i) {
      if (i < valid) first[i * plain.column_stride] = elements[i];
    }
  }

  template <class T>
  struct alignas(sizeof(Elements<T>)) PackedPiece : Words<sizeof(Elements<T>) / 4> {};

  template <class T>
  KILN_HOST_DEVICE PackedPiece<T>* packed_address(WeightPiece piece) const {
    return reinterpret_cast<PackedPiece<T>*>(static_cast<T*>(packed.data) +
                                             piece.group * layout.group_elements() +
                                             layout.offset(piece.row, piece.column));
  }

  template <class T>
  KILN_HOST_DEVICE Elements<T> load_packed(WeightPiece piece) const {
    return bit_cast<Elements<T>>(*packed_address<T>(piece));
  }

  template <class T>
  KILN_HOST_DEVICE void store_packed(WeightPiece piece, const Elements<T>& elements) const {
    *packed_address<T>(piece) = bit_cast<PackedPiece<T>>(elements);
  }
};

}  // namespace kiln

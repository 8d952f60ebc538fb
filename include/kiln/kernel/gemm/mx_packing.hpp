// Packs and unpacks one block of an MX weight, with its scale. The host and the device both run
// this, and so agree in every bit.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/packing.hpp"
#include "kiln/numeric/mx_block.hpp"

namespace kiln {

// `Data` is const void for packing, and void for unpacking.
template <class Data>
struct MxPacking {
  static constexpr int kPieceElements = kMxBlock;

  PlainWeight<Data> plain;
  PackedWeight packed;
  PackedLayout layout;
  MxScaleOffsets scales;

  static MxPacking of(const PlainWeight<Data>& plain, const PackedWeight& packed) {
    return {plain, packed, PackedLayout::of(packed), MxScaleOffsets::of(packed)};
  }

  // With the padding of the scales, which has at least that of the elements.
  KILN_HOST_DEVICE std::int64_t rows() const {
    return round_up<std::int64_t>(packed.n, MxScaleOffsets::kTileRows);
  }
  KILN_HOST_DEVICE std::int64_t columns() const { return scales.row_stride * kMxBlock; }

  KILN_HOST_DEVICE void pack(WeightPiece piece) const {
    const bool is_given = !is_padding(piece);
    Values values{};
    if (is_given && converts()) values = load_values(piece);
    E8m0 scale{};
    visit_element<E4m3, E2m3, E2m1>(packed.format.dtype, [&](auto zero) {
      using T = decltype(zero);
      Block<T> block{};
      if (converts()) {
        scale = quantize<T>(values, block);
      } else if (is_given) {
        scale = {plain_scale(piece)};
        block = load_plain<T>(piece);
      }
      if (piece.row < layout.rows && piece.column < packed.k) {
        store_packed<T>(piece, is_paired() ? block.to_paired() : block);
      }
    });
    packed_scale(piece) = scale.bits;
  }

  KILN_HOST_DEVICE void unpack(WeightPiece piece) const {
    if (is_padding(piece)) return;
    const E8m0 scale{packed_scale(piece)};
    Values values{};
    visit_element<E4m3, E2m3, E2m1>(packed.format.dtype, [&](auto zero) {
      using T = decltype(zero);
      Block<T> block = load_packed<T>(piece);
      if (is_paired()) block = block.to_plain();
      if (converts()) {
        KILN_UNROLL
        for (int i = 0; i < kMxBlock; ++i) values[i] = T{block.code(i)}.to_float();
      } else {
        store_plain<T>(piece, block);
        plain_scale(piece) = scale.bits;
      }
    });
    if (converts()) store_values(piece, values, scale.to_float());
  }

 private:
  using Values = Array<float, kMxBlock>;
  template <class T>
  using Block = MxBlock<kBitsOf<T>>;

  // What every packed block is made of, and aligned to.
  struct alignas(8) Unit : Words<2> {};

  KILN_HOST_DEVICE bool converts() const { return plain.dtype != packed.format.dtype; }
  KILN_HOST_DEVICE bool is_paired() const {
    return packed.layout == WeightLayout::kStripes16Paired;
  }
  KILN_HOST_DEVICE bool is_padding(WeightPiece piece) const {
    return piece.row >= packed.n || piece.column >= packed.k;
  }

  template <class T>
  KILN_HOST_DEVICE E8m0 quantize(const Values& values, Block<T>& block) const {
    std::uint32_t largest = 0;
    KILN_UNROLL
    for (const float value : values.data) largest = max_of(largest, E8m0::magnitude_bits(value));
    const E8m0 scale = E8m0::for_block<T>(largest, plain.scale_rule);
    KILN_UNROLL
    for (int i = 0; i < kMxBlock; ++i) block.set_code(i, scale.quantize<T>(values[i]).bits);
    return scale;
  }

  KILN_HOST_DEVICE Values load_values(WeightPiece piece) const {
    return visit_element<Bf16, Fp16, Fp32>(plain.dtype, [&](auto zero) {
      const auto* first =
          static_cast<const decltype(zero)*>(plain.data) + piece.offset_in(plain, packed.n);
      Values values;
      KILN_UNROLL
      for (int i = 0; i < kMxBlock; ++i) values[i] = first[i * plain.column_stride].to_float();
      return values;
    });
  }

  KILN_HOST_DEVICE void store_values(WeightPiece piece, const Values& values, float scale) const {
    visit_element<Bf16, Fp16, Fp32>(plain.dtype, [&](auto zero) {
      using T = decltype(zero);
      T* first = static_cast<T*>(plain.data) + piece.offset_in(plain, packed.n);
      KILN_UNROLL
      for (int i = 0; i < kMxBlock; ++i) {
        first[i * plain.column_stride] = T::from_float(scaled_alike(values[i], scale));
      }
    });
  }

  // Byte by byte: only whole bytes can have a stride, and a row need not be aligned.
  template <class T>
  KILN_HOST_DEVICE Block<T> load_plain(WeightPiece piece) const {
    const auto* first = static_cast<const std::uint8_t*>(plain.data) +
                        bytes_for(piece.offset_in(plain, packed.n), kBitsOf<T>);
    Block<T> block{};
    KILN_UNROLL
    for (int i = 0; i < 4 * kBitsOf<T>; ++i) {
      block.words[i / 4] |= std::uint32_t{first[i * plain.column_stride]} << i % 4 * 8;
    }
    return block;
  }

  template <class T>
  KILN_HOST_DEVICE void store_plain(WeightPiece piece, const Block<T>& block) const {
    auto* first = static_cast<std::uint8_t*>(plain.data) +
                  bytes_for(piece.offset_in(plain, packed.n), kBitsOf<T>);
    KILN_UNROLL
    for (int i = 0; i < 4 * kBitsOf<T>; ++i) {
      first[i * plain.column_stride] = static_cast<std::uint8_t>(block.words[i / 4] >> i % 4 * 8);
    }
  }

  KILN_HOST_DEVICE auto& plain_scale(WeightPiece piece) const {
    const auto& given = plain.mx_scales;
    return given
        .data[piece.group * given.group_stride + piece.row_in(plain, packed.n) * given.row_stride +
              piece.column / kMxBlock * given.block_stride];
  }

  KILN_HOST_DEVICE std::uint8_t& packed_scale(WeightPiece piece) const {
    return packed.mx_scales[piece.group * scales.tile_bytes(packed.n) +
                            scales.offset(piece.row, piece.column / kMxBlock)];
  }

  // A block of FP8 is two vectors, and the other rows' first ones lie between them.
  template <class T>
  KILN_HOST_DEVICE Unit& packed_unit(WeightPiece piece, int unit) const {
    const std::int64_t first =
        piece.group * layout.group_elements() + layout.offset(piece.row, piece.column);
    auto* units = reinterpret_cast<Unit*>(static_cast<std::uint8_t*>(packed.data) +
                                          bytes_for(first, kBitsOf<T>));
    return units[unit < 2 || kBitsOf<T> < 8 ? unit : 2 * layout.stripe_rows + unit - 2];
  }

  template <class T>
  KILN_HOST_DEVICE Block<T> load_packed(WeightPiece piece) const {
    Array<Unit, kBitsOf<T> / 2> units;
    KILN_UNROLL
    for (int i = 0; i < kBitsOf<T> / 2; ++i) units[i] = packed_unit<T>(piece, i);
    return bit_cast<Block<T>>(units);
  }

  template <class T>
  KILN_HOST_DEVICE void store_packed(WeightPiece piece, const Block<T>& block) const {
    const auto units = bit_cast<Array<Unit, kBitsOf<T> / 2>>(block);
    KILN_UNROLL
    for (int i = 0; i < kBitsOf<T> / 2; ++i) packed_unit<T>(piece, i) = units[i];
  }
};

}  // namespace kiln

#include "kiln/reference/mx.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kiln/reference/format.hpp"
#include "kiln/reference/gemm.hpp"
#include "products.hpp"

namespace kiln::reference {
namespace {

constexpr int kScaleBias = 127;
constexpr std::uint8_t kNanScale = 255;

// The bit of a block that holds each bit of each code.
using BitPlaces = std::array<std::array<int, 8>, kMxBlock>;

BitPlaces paired_places(int bits) {
  // In a quarter's word, of the four high bits of each pair's even element. The odd one's are 16
  // further round.
  constexpr int kHighBits[4][4] = {{6, 7, 8, 15}, {0, 1, 2, 9}, {12, 13, 14, 21}, {10, 3, 4, 11}};
  BitPlaces places{};
  for (int element = 0; element < kMxBlock; ++element) {
    const int pair = element / 8;
    const int quarter = element % 8 / 2;
    const int odd = element % 2;
    for (int bit = 0; bit < bits; ++bit) {
      int& place = places[element][bit];
      if (bits == 8) {
        place = 8 * (16 * (pair / 2) + 4 * quarter + 2 * (pair % 2) + odd) + bit;
      } else if (bit < bits - 4) {
        place = 8 * (16 + 2 * quarter + odd) + 2 * pair + bit;
      } else {
        place = 32 * quarter + (kHighBits[pair][bit - (bits - 4)] + 16 * odd) % 32;
      }
    }
  }
  return places;
}

// A block's bytes. Those from the 16th on lie `gap` further.
template <class Byte>
struct BlockBytes {
  Byte* first;
  int bits;
  bool paired = false;
  int gap = 0;

  template <class Visit>
  void for_each_bit(Visit visit) const {
    static const std::array kPaired{paired_places(4), paired_places(6), paired_places(8)};
    for (int element = 0; element < kMxBlock; ++element) {
      for (int bit = 0; bit < bits; ++bit) {
        const int place = paired ? kPaired[bits / 2 - 2][element][bit] : element * bits + bit;
        visit(element, bit, first[place / 8 + (place < 128 ? 0 : gap)], place % 8);
      }
    }
  }

  MxCodes read() const {
    MxCodes codes{};
    for_each_bit([&](int element, int bit, Byte& byte, int shift) {
      codes[element] |= (byte >> shift & 1) << bit;
    });
    return codes;
  }

  void write(const MxCodes& codes) const {
    for_each_bit([&](int element, int bit, Byte& byte, int shift) {
      byte = (byte & ~(1 << shift)) | (codes[element] >> bit & 1) << shift;
    });
  }
};

template <class Byte>
BlockBytes<Byte> plain_block(DataType type, Byte* row, std::int64_t block) {
  return {row + block * 4 * bits_of(type), bits_of(type)};
}

BlockBytes<std::uint8_t> packed_block(const PackedWeight& weight, std::int64_t group, int row,
                                      std::int64_t block) {
  const int bits = bits_of(weight.format.dtype);
  const std::int64_t first =
      group * packed_elements(weight) + packed_offset(weight, row, block * kMxBlock);
  return {static_cast<std::uint8_t*>(weight.data) + first * bits / 8, bits,
          weight.layout == WeightLayout::kStripes16Paired, bits == 8 ? 15 * 16 : 0};
}

std::int64_t tiled_offset(MxScaleLayout layout, int k, std::int64_t row, std::int64_t block) {
  if (layout == MxScaleLayout::kTiles4) {
    return (row / 32 * pieces(k, 128) + block / 4) * 128 + row % 32 * 4 + block % 4;
  }
  return (row / 32 * pieces(k, 256) + block / 8) * 256 + block % 4 * 64 + row % 16 * 4 +
         block / 4 % 2 * 2 + row / 16 % 2;
}

}  // namespace

double mx_scale_value(std::uint8_t scale) {
  return scale == kNanScale ? std::numeric_limits<double>::quiet_NaN()
                            : std::ldexp(1.0, scale - kScaleBias);
}

std::uint8_t mx_scale_for(DataType type, double largest, MxScaleRule rule) {
  if (!std::isfinite(largest)) return kNanScale;
  if (largest == 0) return 0;
  const double limit = format_of(type).largest;
  int exponent = std::ilogb(largest) - std::ilogb(limit);
  if (rule == MxScaleRule::kRoundUp && largest > std::ldexp(limit, exponent)) ++exponent;
  return static_cast<std::uint8_t>(std::clamp(exponent, -kScaleBias, kScaleBias) + kScaleBias);
}

MxCodes read_codes(DataType type, const void* row, int block) {
  return plain_block(type, static_cast<const std::uint8_t*>(row), block).read();
}

void write_codes(DataType type, void* row, int block, const MxCodes& codes) {
  plain_block(type, static_cast<std::uint8_t*>(row), block).write(codes);
}

MxCodes read_codes(const PackedWeight& weight, std::int64_t group, int row, int block) {
  return packed_block(weight, group, row, block).read();
}

void write_codes(const PackedWeight& weight, std::int64_t group, int row, int block,
                 const MxCodes& codes) {
  packed_block(weight, group, row, block).write(codes);
}

std::int64_t mx_tile_bytes(MxScaleLayout layout, std::int64_t rows, int k) {
  return tiled_offset(layout, k, pieces(rows, 32) * 32, 0);
}

std::int64_t mx_scale_offset(const PackedWeight& weight, std::int64_t group, int row, int block) {
  return group * mx_tile_bytes(weight.mx_scale_layout, weight.n, weight.k) +
         tiled_offset(weight.mx_scale_layout, weight.k, packed_row(weight, row), block);
}

std::int64_t mx_scale_offset(const ActivationScales<const float>& scales, int k, std::int64_t row,
                             int block) {
  if (scales.mx_layout != MxScaleLayout::kStrided)
    return tiled_offset(scales.mx_layout, k, row, block);
  return row * scales.row_stride + block * scales.block_stride;
}

}  // namespace kiln::reference

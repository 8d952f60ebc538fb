#include "programs/mx_matrix.hpp"

#include <cmath>
#include <cstddef>

#include "kiln/numeric/elements.hpp"
#include "kiln/packed_layout.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::example {

namespace {

constexpr int kDrawnScales = 4;

// `next()` gives the next element's code.
template <class Next>
void set_codes(Matrix& matrix, Next next) {
  const int bits = bits_of(matrix.dtype);
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    std::uint8_t* byte = matrix.bytes.data() + bytes_for(row * matrix.stride, bits);
    unsigned pending = 0;
    int pending_bits = 0;
    for (int column = 0; column < matrix.columns; ++column) {
      pending |= unsigned{next()} << pending_bits;
      pending_bits += bits;
      if (pending_bits < 8) continue;
      *byte++ = static_cast<std::uint8_t>(pending);
      pending >>= 8;
      pending_bits -= 8;
    }
  }
}

std::vector<std::uint8_t> scales_for(const Matrix& matrix, float scale) {
  const auto code = static_cast<std::uint8_t>(E8m0::kOne + std::ilogb(scale));
  std::vector<std::uint8_t> scales(matrix.rows * (matrix.columns / kMxBlock), code);
  return scales;
}

}  // namespace

std::vector<std::uint8_t> fill_mx_randomly(Matrix& matrix, float limit, Random& random) {
  const bool has_nan = matrix.dtype == DataType::kE4m3;
  const unsigned mask = (1U << bits_of(matrix.dtype)) - 1;
  set_codes(matrix, [&, drawn = std::uint64_t{0}, count = std::size_t{0}]() mutable {
    drawn = count++ % sizeof(drawn) == 0 ? random() : drawn >> 8;
    const auto code = static_cast<std::uint8_t>(drawn & mask);
    return has_nan && (code & 0x7f) == 0x7f ? static_cast<std::uint8_t>(code - 1) : code;
  });
  const float above_largest = has_nan ? 512 : 8;
  std::vector<std::uint8_t> scales = scales_for(matrix, limit / above_largest);
  for (std::uint8_t& scale : scales) scale -= random() % kDrawnScales;
  return scales;
}

std::vector<std::uint8_t> fill_mx_evenly(Matrix& matrix, float element, float scale) {
  std::uint8_t code = 0;
  reference::encode(matrix.dtype, element, &code);
  set_codes(matrix, [&] { return code; });
  return scales_for(matrix, scale);
}

std::vector<std::uint8_t> in_tiles(const std::vector<std::uint8_t>& scales, int columns,
                                   MxScaleLayout layout) {
  const int blocks = columns / kMxBlock;
  const MxScaleOffsets offsets = MxScaleOffsets::of_tiles(layout, columns);
  std::vector<std::uint8_t> tiles(offsets.tile_bytes(std::ssize(scales) / blocks), E8m0::kNan);
  for (std::int64_t i = 0; i < std::ssize(scales); ++i) {
    tiles[offsets.offset(i / blocks, static_cast<int>(i % blocks))] = scales[i];
  }
  return tiles;
}

}  // namespace kiln::example

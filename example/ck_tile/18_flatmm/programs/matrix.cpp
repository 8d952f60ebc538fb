#include "programs/matrix.hpp"

#include <algorithm>
#include <new>

#include "kiln/packed_layout.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::example {

namespace {

constexpr int kPaletteBits = 12;
constexpr int kRampLength = 251;  // A prime, so that the rows of a tile differ.

// Rounding is slow, so a matrix takes its elements from a few thousand that are rounded once.
std::vector<std::uint8_t> palette_of(DataType type, Pattern pattern, Interval interval,
                                     Random& random) {
  std::vector<float> values{1};
  if (pattern == Pattern::kUniform) values = draw_floats(1 << kPaletteBits, interval, random);
  if (pattern == Pattern::kRamp) {
    values.resize(kRampLength);
    const float step = (interval.most - interval.least) / kRampLength;
    for (int i = 0; i < kRampLength; ++i) values[i] = interval.least + step * i;
  }
  std::vector<std::uint8_t> palette(values.size() * bytes_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    reference::encode(type, values[i], &palette[i * bytes_of(type)]);
  }
  return palette;
}

// `next()` gives the next element's place in the palette.
template <int kBytes, class Next>
void paint(Matrix& matrix, const std::vector<std::uint8_t>& palette, Next next) {
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    std::uint8_t* element = matrix.bytes.data() + row * matrix.stride * kBytes;
    for (int column = 0; column < matrix.columns; ++column) {
      element = std::copy_n(&palette[next() * kBytes], kBytes, element);
    }
  }
}

}  // namespace

std::vector<float> draw_floats(std::size_t count, Interval interval, Random& random) {
  std::vector<float> values(count);
  std::uniform_real_distribution<float> uniform(interval.least, interval.most);
  for (float& value : values) value = uniform(random);
  return values;
}

Matrix Matrix::poisoned(DataType dtype, std::int64_t rows, int columns, int stride) {
  if (static_cast<double>(rows) * stride > 0x1p48) throw std::bad_alloc();
  return {dtype, rows, columns, stride,
          std::vector<std::uint8_t>(bytes_for(rows * stride, bits_of(dtype)), poison_of(dtype))};
}

void Matrix::fill(Pattern pattern, Interval interval, Random& random) {
  const std::vector<std::uint8_t> palette = palette_of(dtype, pattern, interval, random);
  const std::size_t length = palette.size() / bytes_of(dtype);
  const auto next = [&, bits = std::uint64_t{0}, count = std::uint64_t{0}]() mutable {
    if (pattern != Pattern::kUniform) return count++ % length;
    bits = count++ % (64 / kPaletteBits) == 0 ? random() : bits >> kPaletteBits;
    return bits % (1 << kPaletteBits);
  };
  bytes_of(dtype) == 1 ? paint<1>(*this, palette, next) : paint<2>(*this, palette, next);
}

std::size_t Matrix::written_outside(std::span<const std::int64_t> written_rows) const {
  std::vector<bool> written(rows);
  for (const std::int64_t row : written_rows) written[row] = true;
  const int size = bytes_of(dtype);
  const std::uint8_t poison = poison_of(dtype);
  std::size_t count = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (int column = written[row] ? columns : 0; column < stride; ++column) {
      const std::uint8_t* element = &bytes[(row * stride + column) * size];
      count += std::count(element, element + size, poison) < size ? 1 : 0;
    }
  }
  return count;
}

}  // namespace kiln::example

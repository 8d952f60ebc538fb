// The sums that every kind of GEMM is made of.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kiln/reference/gemm.hpp"

namespace kiln::reference {

constexpr std::int64_t pieces(std::int64_t size, int piece) { return (size + piece - 1) / piece; }

// Its place among the rows of a packed weight.
std::int64_t packed_row(const PackedWeight& weight, std::int64_t row);

// One row of activations times one group of the weight.
struct RowProduct {
  std::int64_t row;
  std::int32_t group;
};

// Writes a row's k activations, with their scales applied.
using RowReader = std::function<void(std::int64_t row, std::span<Bounded> values)>;

RowReader reader_of(const MatrixView<const void>& a, const ActivationScales<const float>& scales);

// Returns [products.size(), weight.n] sums with their bias. `a_dtype` is what the kernel
// multiplies.
std::vector<Bounded> multiply(std::span<const RowProduct> products, const RowReader& read_row,
                              DataType a_dtype, const PackedWeight& weight, const GemmBias& bias,
                              GemmArithmetic arithmetic);

template <class Data>
double element_of(const MatrixView<Data>& matrix, std::int64_t row, std::int64_t column) {
  const std::int64_t element = row * matrix.row_stride + column;
  return decode(matrix.dtype,
                static_cast<const std::byte*>(matrix.data) + element * bytes_of(matrix.dtype));
}

}  // namespace kiln::reference

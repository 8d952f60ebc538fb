// Dense and grouped GEMM, and the check of any kind's C.
#include "kiln/reference/gemm.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <sstream>
#include <stdexcept>

#include "products.hpp"

namespace kiln::reference {
namespace {

std::vector<RowProduct> products_of(const GemmArgs& args) {
  std::vector<RowProduct> products;
  const auto add = [&](int group, std::int64_t base, std::int64_t first, std::int64_t end) {
    if (end < first || end > args.m) throw std::out_of_range("groups.indices: one is out of range");
    for (std::int64_t row = first; row < end; ++row) products.push_back({base + row, group});
  };
  const std::int32_t* indices = args.groups.indices;
  switch (args.groups.grouping) {
    case Grouping::kNone: add(0, 0, 0, args.m); break;
    case Grouping::kEnds:
      for (int g = 0; g < args.weight.groups; ++g)
        add(g, 0, g > 0 ? indices[g - 1] : 0, indices[g]);
      break;
    case Grouping::kRowIndices:
      for (std::int64_t row = 0; row < args.m; row += kGroupAlignment) {
        const std::int64_t end = std::min<std::int64_t>(row + kGroupAlignment, args.m);
        if (indices[row] >= 0) add(indices[row], 0, row, end);
      }
      break;
    case Grouping::kMasked:
      for (int g = 0; g < args.weight.groups; ++g) add(g, std::int64_t{g} * args.m, 0, indices[g]);
      break;
  }
  return products;
}

// Infinite for a NaN, but 0 for what must overflow or be NaN, and did.
double miss(DataType type, const Bounded& expected, double actual) {
  if (!std::isfinite(expected.value) && !std::isfinite(actual)) return 0;
  if (std::isinf(actual)) {
    const double reach = (actual < 0 ? -expected.value : expected.value) + expected.error;
    if (reach > format_of(type).largest) return 0;
  }
  const double error = std::abs(actual - expected.value);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

}  // namespace

GemmResult gemm(const GemmArgs& args, GemmArithmetic arithmetic) {
  const std::vector<RowProduct> products = products_of(args);
  GemmResult result{.arithmetic = arithmetic, .columns = args.weight.n};
  for (const RowProduct& product : products) result.rows.push_back(product.row);
  result.c = multiply(products, reader_of(args.a, args.a_scales), args.a.dtype, args.weight,
                      args.bias, arithmetic);
  return result;
}

Verdict compare(const GemmResult& expected, const MatrixView<void>& c) {
  Verdict verdict;
  std::int64_t wrong = 0;
  for (std::size_t i = 0; i < expected.c.size(); ++i) {
    const std::int64_t row = expected.rows[i / expected.columns];
    const auto column = static_cast<std::int64_t>(i % expected.columns);
    const Bounded& right = expected.c[i];
    const double actual = element_of(c, row, column);
    const double error = miss(c.dtype, right, actual);
    if (error == 0) continue;
    const double bound = with_rounding(c.dtype, right.value, right.error, expected.arithmetic);
    verdict.o_error = std::max(verdict.o_error, error);
    verdict.o_ratio = std::max(verdict.o_ratio, error / bound);
    if ((error <= bound && std::isfinite(error)) || ++wrong > 1) continue;
    std::ostringstream text;
    text.precision(9);
    text << "C[" << row << ", " << column << "] is " << actual << ", but must be within " << bound
         << " of " << right.value;
    verdict.failure = text.str();
  }
  if (wrong > 1) {
    verdict.failure +=
        "; " + std::to_string(wrong) + " of " + std::to_string(expected.c.size()) + " are wrong";
  }
  return verdict;
}

}  // namespace kiln::reference

// Multiplies a panel of weights at a time, on all of the CPU's threads. Each sum is taken in runs
// of 32 columns, whose sizes give the bound that docs/testing.md derives.
#include "products.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

#include "kiln/reference/mx.hpp"

namespace kiln::reference {
namespace {

constexpr int kRun = 32;
constexpr int kRunsPerBlock = kScaleBlock / kRun;
constexpr int kPanel = 16;          // Rows of the weight.
constexpr int kRowsAtOnce = 1024;   // Of activations.
constexpr int kOtherRoundings = 8;  // The scales and the bias.
// Hopper cuts each of 32 products, the running sum and the result to 13 fraction bits of the
// largest.
constexpr double kFp8StepError = (kRun + 2) * 0x1p-13;

static_assert(kRun == kMxBlock);

// What an MX element times its scale may lose when it is rounded to a 16-bit type.
double underflow_error(DataType type, double value) {
  const double size = std::abs(value);
  if (type == DataType::kFp16) return size > 0 && size < 0x1p-14 ? 0x1p-24 : 0;
  return size < 0x1p-126 ? size : 0;
}

struct Stripes {
  int rows;
  int vector;  // Elements.

  explicit Stripes(const PackedWeight& weight)
      : rows(weight.layout == WeightLayout::kStripes32 ? 32 : 16),
        vector(weight.layout == WeightLayout::kStripes16Narrow
                   ? 8
                   : std::max(16 / bytes_of(weight.format.dtype),
                              bits_of(weight.format.dtype) < 8 ? kMxBlock : 0)) {}
};

// `kRows` rows of an operand, with their scales, and with zeros up to a whole block.
template <int kRows>
struct Operand {
  using Column = std::array<double, kRows>;

  std::vector<Column> values;
  std::vector<Column> peaks;  // Each run's largest magnitude.
  std::vector<Column> lost;   // Each run's sum of underflow_error(), in a weight.
  std::vector<Column> norms;  // Each block's.

  explicit Operand(int k)
      : values(pieces(k, kScaleBlock) * kScaleBlock),
        peaks(values.size() / kRun),
        lost(peaks.size()),
        norms(values.size() / kScaleBlock) {}

  void measure() {
    for (std::size_t column = 0; column < values.size(); ++column) {
      for (int row = 0; row < kRows; ++row) {
        const double value = values[column][row];
        peaks[column / kRun][row] = std::max(peaks[column / kRun][row], std::abs(value));
        norms[column / kScaleBlock][row] += value * value;
      }
    }
    for (Column& block : norms) {
      for (double& norm : block) norm = std::sqrt(norm);
    }
  }
};

struct ActivationRow : Operand<1> {
  std::vector<double> errors;  // Each column's; none if all are exact.

  ActivationRow(const RowReader& read_row, std::int64_t row, int k) : Operand(k) {
    std::vector<Bounded> read(k);
    read_row(row, read);
    for (int column = 0; column < k; ++column) values[column][0] = read[column].value;
    if (std::ranges::any_of(read, [](const Bounded& x) { return x.error != 0; })) {
      for (const Bounded& x : read) errors.push_back(x.error);
    }
    measure();
  }
};

double weight_scale(const PackedWeight& weight, std::int64_t group, int row, int column) {
  if (weight.format.scaling == Scaling::kNone) return 1;
  if (weight.format.scaling == Scaling::kPerRow) return weight.scales[group * weight.n + row];
  const std::int64_t block_row = group * pieces(weight.n, kScaleBlock) + row / kScaleBlock;
  return weight.scales[block_row * pieces(weight.k, kScaleBlock) + column / kScaleBlock];
}

// The kernel may round its values to `a_dtype`.
Operand<kPanel> read_mx_panel(const PackedWeight& weight, std::int64_t group, int first_row,
                              DataType a_dtype) {
  const std::span<const float> table = values_of(weight.format.dtype);
  Operand<kPanel> panel(weight.k);
  for (int row = first_row; row < std::min(first_row + kPanel, weight.n); ++row) {
    for (int block = 0; block < weight.k / kMxBlock; ++block) {
      const MxCodes codes = read_codes(weight, group, row, block);
      const double scale =
          mx_scale_value(weight.mx_scales[mx_scale_offset(weight, group, row, block)]);
      for (int i = 0; i < kMxBlock; ++i) {
        const double value = table[codes[i]] * scale;
        panel.values[block * kMxBlock + i][row - first_row] = value;
        panel.lost[block][row - first_row] += underflow_error(a_dtype, value);
      }
    }
  }
  panel.measure();
  return panel;
}

void read_mx_row(const MatrixView<const void>& a, const ActivationScales<const float>& scales,
                 std::int64_t row, std::span<Bounded> values) {
  const std::span<const float> table = values_of(a.dtype);
  const auto* first =
      static_cast<const std::byte*>(a.data) + row * a.row_stride * bits_of(a.dtype) / 8;
  const auto k = static_cast<int>(values.size());
  for (int block = 0; block < k / kMxBlock; ++block) {
    const MxCodes codes = read_codes(a.dtype, first, block);
    const double scale = mx_scale_value(scales.mx_data[mx_scale_offset(scales, k, row, block)]);
    for (int i = 0; i < kMxBlock; ++i) {
      const double value = table[codes[i]] * scale;
      values[block * kMxBlock + i] = {value, underflow_error(DataType::kBf16, value)};
    }
  }
}

Operand<kPanel> read_panel(const PackedWeight& weight, std::int64_t group, int first_row) {
  const std::span<const float> table = values_of(weight.format.dtype);
  const bool narrow = bytes_of(weight.format.dtype) == 1;
  const Stripes stripes(weight);
  Operand<kPanel> panel(weight.k);
  for (int row = first_row; row < std::min(first_row + kPanel, weight.n); ++row) {
    std::int64_t vector = group * packed_elements(weight) + packed_offset(weight, row, 0);
    for (int first = 0; first < weight.k; first += stripes.vector) {
      const double scale = weight_scale(weight, group, row, first);
      for (int i = 0; i < std::min(stripes.vector, weight.k - first); ++i) {
        const int code = narrow ? static_cast<const std::uint8_t*>(weight.data)[vector + i]
                                : static_cast<const std::uint16_t*>(weight.data)[vector + i];
        panel.values[first + i][row - first_row] = table[code] * scale;
      }
      vector += stripes.rows * stripes.vector;
    }
  }
  panel.measure();
  return panel;
}

// A row's sums with a panel, and the sizes that their errors are proportional to.
struct PanelSums {
  using Column = Operand<kPanel>::Column;

  Column total{};
  Column runs{};       // Σ |a run's sum|
  Column block{};      // No block's Σ|a·w| is larger.
  Column steps{};      // Σ over the runs of the largest value that a tensor core's step meets.
  Column inherited{};  // From the operands' own errors.

  PanelSums(const ActivationRow& a, const Operand<kPanel>& w) {
    Column running{};
    for (std::size_t run = 0; run < a.peaks.size(); ++run) {
      Column sums{};
      for (std::size_t column = run * kRun; column < (run + 1) * kRun; ++column) {
        for (int j = 0; j < kPanel; ++j) sums[j] += a.values[column][0] * w.values[column][j];
      }
      if (run % kRunsPerBlock == 0) running = {};
      const std::size_t b = run / kRunsPerBlock;
      for (int j = 0; j < kPanel; ++j) {
        const double before = std::abs(running[j]);
        running[j] += sums[j];
        total[j] += sums[j];
        runs[j] += std::abs(sums[j]);
        block[j] = std::max(block[j], a.norms[b][0] * w.norms[b][j]);
        steps[j] +=
            std::max(std::max(before, std::abs(running[j])), a.peaks[run][0] * w.peaks[run][j]);
        inherited[j] += a.peaks[run][0] * w.lost[run][j];
      }
    }
    for (std::size_t column = 0; column < a.errors.size(); ++column) {
      for (int j = 0; j < kPanel; ++j)
        inherited[j] += a.errors[column] * std::abs(w.values[column][j]);
    }
  }
};

void in_parallel(std::int64_t count, const std::function<void(std::int64_t)>& work) {
  std::atomic<std::int64_t> next = 0;
  const auto take = [&] {
    for (std::int64_t item = next++; item < count; item = next++) work(item);
  };
  const std::int64_t workers =
      std::min<std::int64_t>(std::thread::hardware_concurrency(), count / 8);
  std::vector<std::jthread> threads;
  for (int worker = 1; worker < workers; ++worker) threads.emplace_back(take);
  take();
}

// For each group, its places in the list.
std::map<int, std::vector<std::size_t>> by_group(std::span<const RowProduct> products, int groups) {
  std::map<int, std::vector<std::size_t>> places;
  for (std::size_t i = 0; i < products.size(); ++i) {
    const int group = products[i].group;
    if (group < 0 || group >= groups) {
      throw std::out_of_range("weight: has no group " + std::to_string(group));
    }
    places[group].push_back(i);
  }
  return places;
}

}  // namespace

std::int64_t packed_elements(const PackedWeight& weight) {
  const Stripes stripes(weight);
  const int rows = weight.layout == WeightLayout::kStripes16Interleaved ? 256 : stripes.rows;
  return pieces(weight.n, rows) * rows * pieces(weight.k, stripes.vector) * stripes.vector;
}

std::int64_t packed_row(const PackedWeight& weight, std::int64_t row) {
  if (weight.layout == WeightLayout::kStripes16Interleaved) {
    return row / 256 * 256 + row % 4 * 64 + row / 64 % 4 * 16 + row / 4 % 16;
  }
  if (weight.layout != WeightLayout::kStripes16GateUp) return row;
  const int gates = weight.n / 2;
  return row % gates / 16 * 32 + row / gates * 16 + row % 16;
}

std::int64_t packed_offset(const PackedWeight& weight, std::int64_t row, std::int64_t column) {
  row = packed_row(weight, row);
  const auto [rows, vector] = Stripes(weight);
  return ((row / rows * pieces(weight.k, vector) + column / vector) * rows + row % rows) * vector +
         column % vector;
}

RowReader reader_of(const MatrixView<const void>& a, const ActivationScales<const float>& scales) {
  if (scales.scaling == Scaling::kMx) return std::bind_front(read_mx_row, a, scales);
  return [=](std::int64_t row, std::span<Bounded> values) {
    for (std::int64_t column = 0; column < std::ssize(values); ++column) {
      values[column] = {element_of(a, row, column)};
      if (scales.scaling == Scaling::kNone) continue;
      const std::int64_t block = scales.scaling == Scaling::kPerBlock ? column / kScaleBlock : 0;
      values[column].value *= scales.data[row * scales.row_stride + block * scales.block_stride];
    }
  };
}

std::vector<Bounded> multiply(std::span<const RowProduct> products, const RowReader& read_row,
                              DataType a_dtype, const PackedWeight& weight, const GemmBias& bias,
                              GemmArithmetic arithmetic) {
  const double unit = arithmetic.exact_sums ? 0 : kFloatError;
  const bool mx = weight.format.scaling == Scaling::kMx;
  const bool cut =
      arithmetic.fp8_tensor_core && bytes_of(a_dtype) == 1 && !mx && !arithmetic.exact_sums;
  // Only MX scales make products too small for a float.
  const double underflow = mx && !arithmetic.exact_sums ? weight.k * 0x1p-126 : 0;
  const double roundings = static_cast<double>(weight.k) + kOtherRoundings;
  std::vector<Bounded> results(products.size() * weight.n);
  const auto multiply_rows = [&](int group, std::span<const std::size_t> places) {
    std::vector<ActivationRow> rows;
    for (const std::size_t place : places)
      rows.emplace_back(read_row, products[place].row, weight.k);
    in_parallel(pieces(weight.n, kPanel), [&](std::int64_t index) {
      const int first = static_cast<int>(index) * kPanel;
      const Operand<kPanel> panel =
          mx ? read_mx_panel(weight, group, first, a_dtype) : read_panel(weight, group, first);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        const PanelSums sums(rows[i], panel);
        for (int j = 0; j < std::min(kPanel, weight.n - first); ++j) {
          const double addend = bias.data != nullptr ? element_of(bias, group, first + j) : 0;
          results[places[i] * weight.n + first + j] = {
              sums.total[j] + addend,
              unit * (roundings * (sums.runs[j] + sums.block[j]) + std::abs(addend)) +
                  (cut ? kFp8StepError * sums.steps[j] : 0) + sums.inherited[j] + underflow};
        }
      }
    });
  };
  for (const auto& [group, places] : by_group(products, weight.groups)) {
    for (std::size_t first = 0; first < places.size(); first += kRowsAtOnce) {
      multiply_rows(group, std::span(places).subspan(
                               first, std::min<std::size_t>(kRowsAtOnce, places.size() - first)));
    }
  }
  return results;
}

}  // namespace kiln::reference

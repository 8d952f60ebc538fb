// The stages of a mixture of experts, and the whole layer. A stage's errors go on into the next.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <stdexcept>
#include <tuple>

#include "functions.hpp"
#include "kiln/reference/gemm.hpp"
#include "kiln/reference/mx.hpp"
#include "products.hpp"

namespace kiln::reference {
namespace {

constexpr double kSteepestGate = 1.13;  // GELU's largest slope. SiLU's is 1.1.
constexpr double kGateError = 0x1p-20;  // Of σ or Φ, and of the products with it.

struct Route {
  std::int64_t token;
  int slot;
  int expert;
  double weight;
};

// In the order of the tokens, and then of the slots.
std::vector<Route> routes_of(const MoeGemmArgs& args) {
  const auto& sorted = args.sorted;
  if (*sorted.used_rows > sorted.capacity) throw std::out_of_range("sorted.used_rows: too many");
  std::vector<Route> routes;
  for (int row = 0; row < *sorted.used_rows; ++row) {
    const auto word = static_cast<std::uint32_t>(sorted.rows[row]);
    const Route route{word & 0xffffffU, static_cast<int>(word >> 24),
                      sorted.experts[row / sorted.block],
                      sorted.weights != nullptr ? sorted.weights[row] : 1};
    if (route.token >= args.tokens || route.expert < 0) continue;
    if (route.slot >= args.top_k) throw std::out_of_range("sorted.rows: a slot is past top_k");
    routes.push_back(route);
  }
  std::ranges::sort(routes, {}, [](const Route& r) { return std::tuple(r.token, r.slot); });
  return routes;
}

std::vector<Route> routes_of(const Routes& given, int experts) {
  std::vector<Route> routes;
  for (std::int64_t token = 0; token < given.tokens; ++token) {
    for (int slot = 0; slot < given.top_k; ++slot) {
      const std::int64_t i = token * given.experts_stride + slot;
      const std::int64_t expert = given.wide_experts
                                      ? static_cast<const std::int64_t*>(given.experts)[i]
                                      : static_cast<const std::int32_t*>(given.experts)[i];
      if (expert < 0 || expert >= experts) continue;
      const double weight =
          given.weights.data != nullptr ? element_of(given.weights, token, slot) : 1;
      routes.push_back({token, slot, static_cast<int>(expert), weight});
    }
  }
  return routes;
}

// What multiplies the gate: from 0 to 1.
double opening(const Activation& activation, double g) {
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  switch (activation.kind) {
    case ActivationKind::kNone: return 1;
    case ActivationKind::kSilu: return logistic(g);
    case ActivationKind::kGelu: return std::erfc(-g / std::numbers::sqrt2) / 2;
    case ActivationKind::kGeluTanh:
      return (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g))) / 2;
    case ActivationKind::kSwiglu: break;
  }
  return logistic(activation.alpha * g);
}

Bounded activate(const Activation& activation, Bounded gate, Bounded up) {
  if (activation.kind == ActivationKind::kSwiglu) {
    const double limit = activation.limit;
    gate.value = std::min(gate.value, limit);
    up.value = std::min(std::max(up.value, -limit), limit) + 1;
  }
  const double gated = gate.value * opening(activation, gate.value);
  const double gated_error = kSteepestGate * gate.error + kGateError * std::abs(gate.value);
  return {gated * up.value,
          gated_error * (std::abs(up.value) + up.error) + std::abs(gated) * up.error};
}

// One of the two products, on routes.
struct Stage {
  const std::vector<Route>& routes;
  int tokens;
  int top_k;
  DataType a_dtype;
  const PackedWeight& weight;
  const GemmBias& bias;
  GemmArithmetic arithmetic;

  GemmResult up(const RowReader& read_token, bool gated, const Activation& activation) const {
    GemmResult result{.arithmetic = arithmetic, .columns = gated ? weight.n / 2 : weight.n};
    std::vector<RowProduct> products;
    for (const Route& route : routes) {
      products.push_back({route.token, route.expert});
      result.rows.push_back(route.token * top_k + route.slot);
    }
    const auto y = multiply(products, read_token, a_dtype, weight, bias, arithmetic);
    for (std::size_t row = 0; row < y.size(); row += weight.n) {
      for (std::size_t i = row; i < row + result.columns; ++i) {
        result.c.push_back(activate(activation, y[i], gated ? y[i + result.columns] : Bounded{1}));
      }
    }
    return result;
  }

  // Each route's term, and each sum so far, may be rounded to C's type.
  GemmResult down(const RowReader& read_route, DataType c_dtype) const {
    GemmResult result{.arithmetic = arithmetic, .columns = weight.n};
    for (int token = 0; token < tokens; ++token) result.rows.push_back(token);
    result.c.resize(result.rows.size() * weight.n);
    std::vector<RowProduct> products;
    for (const Route& r : routes) products.push_back({r.token * top_k + r.slot, r.expert});
    const auto y = multiply(products, read_route, a_dtype, weight, bias, arithmetic);
    for (std::size_t i = 0; i < y.size(); ++i) {
      const Route& route = routes[i / weight.n];
      Bounded& sum = result.c[route.token * weight.n + i % weight.n];
      const double term = route.weight * y[i].value;
      const double error = std::abs(route.weight) * y[i].error + kFloatError * std::abs(term);
      if (sum.error > 0) sum.error = with_rounding(c_dtype, sum.value, sum.error, arithmetic);
      sum.value += term;
      sum.error +=
          with_rounding(c_dtype, term, error, arithmetic) + kFloatError * std::abs(sum.value);
    }
    return result;
  }
};

// What a kernel may hold. Rounding keeps the order of values, so most ranges come out as one value.
struct Range {
  double low;
  double high;
};

Range rounded(DataType type, const Bounded& x, Arithmetic arithmetic) {
  if (type == DataType::kBf16 && arithmetic.truncates_bf16) {
    const double error = with_rounding(type, x.value, x.error, arithmetic);
    return {x.value - error, x.value + error};
  }
  return {round_to(format_of(type), x.value - x.error),
          round_to(format_of(type), x.value + x.error)};
}

// Of the largest magnitude.
Range peak_of(std::span<const Range> values) {
  Range peak{0, 0};
  for (const auto [low, high] : values) {
    peak = {std::max({peak.low, low, -high}), std::max({peak.high, high, -low})};
  }
  return peak;
}

// Rounds values that share a scale as quantize() does, and multiplies them by it again.
void requantize(DataType type, std::span<Range> values) {
  const Format format = format_of(type);
  const Range peak = peak_of(values);
  const auto scale_of = [&](double size) {
    return std::max(static_cast<float>(size) / format.largest, 0x1p-126F);
  };
  const auto code_of = [&](double value, float scale) {
    return round_to(format,
                    std::clamp(static_cast<float>(value) / scale, -format.largest, format.largest));
  };
  const float least = scale_of(peak.low);
  const float most = scale_of(peak.high);
  for (auto& [low, high] : values) {
    low = low < 0 ? code_of(low, least) * most : code_of(low, most) * least;
    high = high < 0 ? code_of(high, most) * least : code_of(high, least) * most;
  }
}

// The same for an MX block, with every scale that it may get. A NaN stays one, and so reaches every
// sum that the block is part of.
void requantize_mx(DataType type, MxScaleRule rule, std::span<Range> values) {
  const Format format = format_of(type);
  const Range peak = peak_of(values);
  const auto with_scale = [&](double value, int code) {
    const double scale = mx_scale_value(static_cast<std::uint8_t>(code));
    return round_to(format, std::clamp<double>(value / scale, -format.largest, format.largest)) *
           scale;
  };
  const int least = mx_scale_for(type, peak.low, rule);
  const int most = mx_scale_for(type, peak.high, rule);
  for (Range& value : values) {
    Range all{with_scale(value.low, most), with_scale(value.high, most)};
    for (int code = least; code < most; ++code) {
      all = {std::min(all.low, with_scale(value.low, code)),
             std::max(all.high, with_scale(value.high, code))};
    }
    value = all;
  }
}

DataType hidden_type(const FusedMoeArgs& args) {
  if (bytes_of(args.down.format.dtype) == 2) return args.down.format.dtype;
  return bytes_of(args.x.dtype) == 2 ? args.x.dtype : DataType::kBf16;
}

// What `down` multiplies.
DataType second_type(const FusedMoeArgs& args) {
  const auto [down, scaling] = args.down.format;
  if (scaling != Scaling::kMx) return bytes_of(args.x.dtype) == 1 ? down : hidden_type(args);
  if (args.x_scales.scaling != Scaling::kMx) return hidden_type(args);
  return args.x.dtype == DataType::kE2m3 || down == DataType::kE2m3 ? down : args.x.dtype;
}

}  // namespace

SortResult moe_sort(const Routes& given, int num_experts, int block) {
  std::vector<Route> routes = routes_of(given, num_experts);
  std::ranges::stable_sort(routes, {}, &Route::expert);
  SortResult sorted;
  const auto add = [&](std::int64_t token, std::int64_t slot, double weight) {
    sorted.rows.push_back(static_cast<std::int32_t>(slot << 24 | token));
    sorted.weights.push_back(static_cast<float>(weight));
  };
  for (std::size_t i = 0; i < routes.size(); ++i) {
    add(routes[i].token, routes[i].slot, routes[i].weight);
    if (i + 1 < routes.size() && routes[i + 1].expert == routes[i].expert) continue;
    while (sorted.rows.size() % block != 0) add(given.tokens, given.top_k, 0);
    sorted.experts.resize(sorted.rows.size() / block, routes[i].expert);
  }
  return sorted;
}

GemmResult moe_gemm(const MoeGemmArgs& args, GemmArithmetic arithmetic) {
  const std::vector<Route> routes = routes_of(args);
  const Stage stage{routes,      args.tokens, args.top_k, args.a.dtype,
                    args.weight, args.bias,   arithmetic};
  const RowReader read_row = reader_of(args.a, args.a_scales);
  if (args.stage == MoeStage::kDown) return stage.down(read_row, args.c.dtype);
  return stage.up(read_row, args.stage == MoeStage::kGateUp, args.activation);
}

GemmResult fused_moe(const FusedMoeArgs& args, GemmArithmetic arithmetic,
                     Arithmetic down_arithmetic) {
  const std::vector<Route> routes = routes_of(args.routes, args.gate_up.groups);
  const int tokens = args.routes.tokens;
  const int top_k = args.routes.top_k;
  const GemmResult hidden =
      Stage{routes, tokens, top_k, args.x.dtype, args.gate_up, args.gate_up_bias, arithmetic}.up(
          reader_of(args.x, args.x_scales), args.gate_up.n != args.down.k, args.activation);

  const DataType type = second_type(args);
  const Scaling scaling = args.down.format.scaling;
  const auto read_route = [&](std::int64_t row, std::span<Bounded> values) {
    const std::size_t size = values.size();
    const auto place = std::ranges::lower_bound(hidden.rows, row) - hidden.rows.begin();
    std::vector<Range> ranges;
    for (const Bounded& value : std::span(hidden.c).subspan(place * size, size)) {
      ranges.push_back(rounded(hidden_type(args), value, arithmetic));
    }
    const std::size_t block = scaling == Scaling::kPerBlock ? kScaleBlock : size;
    const std::size_t shared = scaling == Scaling::kMx ? kMxBlock : block;
    for (std::size_t first = 0; bytes_of(type) == 1 && first < size; first += shared) {
      const auto sharers = std::span(ranges).subspan(first, std::min(shared, size - first));
      if (scaling == Scaling::kMx) {
        requantize_mx(type, args.scale_rule, sharers);
      } else {
        requantize(type, sharers);
      }
    }
    std::ranges::transform(ranges, values.begin(), [](const Range& range) {
      return Bounded{(range.low + range.high) / 2, (range.high - range.low) / 2};
    });
  };
  return Stage{routes, tokens, top_k, type, args.down, args.down_bias, {down_arithmetic}}.down(
      read_route, args.out.dtype);
}

}  // namespace kiln::reference

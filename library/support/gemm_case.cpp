#include "support/gemm_case.hpp"

#include <algorithm>
#include <utility>

#include "support/rules.hpp"

namespace kiln::test {
namespace {

bool is_mx_type(DataType type) { return std::ranges::count(kMxDataTypes, type) > 0; }

bool is_mx_layout(WeightLayout layout) {
  return layout == WeightLayout::kStripes16GateUp || layout == WeightLayout::kStripes16Paired;
}

bool is_tiled(ScaleOrder order) {
  return order == ScaleOrder::kTiles4 || order == ScaleOrder::kTiles8;
}

void check_rows(Rules& rules, const std::string& name, const Rows& rows) {
  rules.require(rows.offset >= 0 && rows.gap >= 0, name, "has no negative offset or gap");
}

// `widest` is the most that a 16-bit type may have.
void check_scaling(Rules& rules, const std::string& name, Scaling scaling, DataType type,
                   Scaling widest) {
  rules.require(scaling <= widest || bytes_of(type) == 1, name + ".scaling", "is for 8-bit types");
  rules.require(scaling == Scaling::kMx ? is_mx_type(type) : bits_of(type) >= 8, name + ".scaling",
                "is mx for e2m3 and e2m1, and may be for e4m3");
}

void check_weight(Rules& rules, const std::string& name, const WeightCase& w, DataType type, int n,
                  int k, Scaling widest = Scaling::kNone) {
  const bool mx = w.scaling == Scaling::kMx;
  check_scaling(rules, name, w.scaling, type, widest);
  rules.require(w.layout == WeightLayout::kStripes16 || is_mx_layout(w.layout) == mx,
                name + ".layout", "does not go with the scaling");
  rules.require(mx || w.scale_layout == MxScaleLayout::kTiles4, name + ".scale_layout",
                "is for MX");
  rules.require(!mx || k % kMxBlock == 0, name + ".scaling", "needs whole blocks");
  rules.require(w.layout != WeightLayout::kStripes16GateUp || n % 32 == 0, name + ".layout",
                "needs a multiple of 32 rows");
  rules.require(w.layout != WeightLayout::kStripes16Narrow || bytes_of(type) == 1, name + ".layout",
                "is for 8-bit types");
  rules.require(!w.bias || bytes_of(*w.bias) > 1, name + ".bias", "has 16 or 32 bits");
  check_rows(rules, name + ".bias", w.bias_rows);
}

Rules rules_of(const ProductCase& c, Scaling widest = Scaling::kNone) {
  Rules rules;
  rules.require(c.n >= 0 && c.k >= 0 && c.idle_groups >= 0, "n, k, idle_groups",
                "must not be negative");
  rules.require(can_multiply({c.a.dtype, c.a.scaling}, {c.w_dtype(), c.w.scaling}), "w.dtype",
                "does not go with a.dtype");
  check_scaling(rules, "a", c.a.scaling, c.a.dtype, widest);
  rules.require(!is_tiled(c.a.scale_order) || c.a.scaling == Scaling::kMx, "a.scale_order",
                "has tiles only for MX");
  rules.require(c.a.scale_gap >= 0, "a.scale_gap", "must not be negative");
  check_rows(rules, "a", c.a.rows);
  check_weight(rules, "w", c.w, c.w_dtype(), c.n, c.k, widest);
  rules.require(bytes_of(c.c.dtype) > 1, "c.dtype", "has 16 or 32 bits");
  check_rows(rules, "c", c.c.rows);
  rules.require(c.c.rows.step == Step::kForward, "c.step", "an output steps forward");
  return rules;
}

void check_routes(Rules& rules, const RoutesCase& routes, bool gated, int n) {
  rules.require(routes.tokens >= 0 && routes.absent_one_in >= 0, "tokens, absent_one_in",
                "must not be negative");
  rules.require(routes.top_k > 0 && routes.experts > 0, "top_k, experts", "must be positive");
  rules.require(routes.repeats || routes.top_k <= routes.experts, "top_k", "exceeds the experts");
  rules.require(!gated || n % 2 == 0, "n", "must be even for gates and up values");
}

void round_up(auto& size, int unit) { size = (size + unit - 1) / unit * unit; }

ProductCase with_float_scales(ProductCase c, const GemmConfig& config) {
  const DataType narrow = bits_of(c.w_dtype()) == 8 ? c.w_dtype() : DataType::kE4m3;
  c.a.dtype = config.a_dtype == kAny8Bit ? narrow : config.a_dtype;
  c.w.dtype = config.w_dtype == kAny8Bit ? narrow : config.w_dtype;
  for (const auto& [scaling, type] :
       {std::pair(&c.a.scaling, c.a.dtype), std::pair(&c.w.scaling, c.w_dtype())}) {
    if (*scaling == Scaling::kMx) *scaling = Scaling::kPerRow;
    if (*scaling != Scaling::kPerBlock && config.block_scales == Feature::kOn) {
      *scaling = Scaling::kPerBlock;
    } else if (*scaling == Scaling::kPerBlock && config.block_scales == Feature::kOff) {
      *scaling = Scaling::kPerRow;
    }
    if (bytes_of(type) > 1) *scaling = Scaling::kNone;
  }
  if (!config.general || is_mx_layout(c.w.layout) ||
      (c.w.layout == WeightLayout::kStripes16Narrow && bytes_of(c.w_dtype()) > 1)) {
    c.w.layout = WeightLayout::kStripes16;
  }
  c.w.scale_layout = MxScaleLayout::kTiles4;
  return c;
}

ProductCase with_mx_scales(ProductCase c, const GemmConfig& config) {
  const DataType given = is_mx_type(c.w_dtype()) ? c.w_dtype() : DataType::kE2m1;
  const WeightFormat w{config.w_dtype == kAny8Bit ? given : config.w_dtype, Scaling::kMx};
  if (config.a_dtype != kAny8Bit) {
    c.a.dtype = config.a_dtype;
  } else if (!is_mx_type(c.a.dtype) || !can_multiply({c.a.dtype, Scaling::kMx}, w)) {
    c.a.dtype = w.dtype;
  }
  c.a.scaling = is_mx_type(c.a.dtype) ? Scaling::kMx : Scaling::kNone;
  c.w.dtype = w.dtype;
  c.w.scaling = w.scaling;
  if (!is_mx_layout(c.w.layout)) c.w.layout = WeightLayout::kStripes16;
  if (config.pipeline == Pipeline::kV3 && config.family == Family::kSm90) {
    c.w.layout = WeightLayout::kStripes16Paired;
    c.w.scale_layout = MxScaleLayout::kTiles4;
    if (config.gated != Feature::kOff) round_up(c.n, 64);
  } else if (config.pipeline == Pipeline::kV3 && c.w.layout == WeightLayout::kStripes16Paired) {
    c.w.layout = WeightLayout::kStripes16;
  }
  round_up(c.k, kMxBlock);
  if (c.w.layout == WeightLayout::kStripes16GateUp) round_up(c.n, 32);
  return c;
}

}  // namespace

bool can_multiply(WeightFormat a, WeightFormat w) {
  const bool is_half = bytes_of(a.dtype) == 2;
  if (w.scaling == Scaling::kMx && is_half) return a.scaling == Scaling::kNone;
  if (w.scaling == Scaling::kMx || a.scaling == Scaling::kMx) {
    return a.scaling == w.scaling && (a.dtype == DataType::kE2m3) == (w.dtype == DataType::kE2m3);
  }
  if (is_half) return w.dtype == a.dtype || bytes_of(w.dtype) == 1;
  return bytes_of(a.dtype) == 1 && w.dtype == a.dtype;
}

bool runs_on(Target target, const GemmConfig& config) {
  const bool needs_gfx942 = config.family == Family::kGfx9 && is_fnuz(config.a_dtype);
  return config.family == family_of(target) && (!needs_gfx942 || target == Target::kGfx942);
}

ProductCase suited(ProductCase c, const GemmConfig& config) {
  c = config.mx ? with_mx_scales(c, config) : with_float_scales(c, config);
  if (c.w.dtype == c.a.dtype) c.w.dtype.reset();
  if (c.a.scaling != Scaling::kMx && is_tiled(c.a.scale_order))
    c.a.scale_order = ScaleOrder::kByRow;
  if (config.general) return c;

  const bool has_fp6_rows = c.a.dtype == DataType::kE2m3;
  c.k = std::max(c.k, 1);
  const int vector_elements = 16 / bytes_of(config.slim ? c.a.dtype : c.w_dtype());
  round_up(c.k, config.mx ? (has_fp6_rows ? 64 : kMxBlock) : vector_elements);
  const auto align = [](Rows& rows) {
    rows = {.gap = rows.gap};
    round_up(rows.gap, 16);
  };
  align(c.a.rows);
  if (has_fp6_rows) round_up(c.a.rows.gap, 48);
  if (config.slim) return c;

  round_up(c.n, config.gated == Feature::kOff ? 8 : config.block_scales == Feature::kOn ? 128 : 32);
  align(c.c.rows);
  if (c.c.dtype == DataType::kFp32) c.c.dtype = DataType::kBf16;
  return c;
}

GemmCase suited(GemmCase c, const GemmConfig& config) {
  c.product = suited(c.product, config);
  if (!config.slim) return c;
  c.product.idle_groups = 0;
  return {.m = std::min(c.m, config.block_m), .product = c.product};
}

std::string flaw_of(const GemmCase& c) {
  Rules rules = rules_of(c.product);
  rules.require(c.m >= 0, "m", "must not be negative");
  rules.require(!c.group_rows.empty() && std::ranges::min(c.group_rows) >= 0, "group_rows",
                "lists at least one count, and no negative one");
  rules.require(c.grouping != Grouping::kNone || c.product.idle_groups == 0, "idle_groups",
                "needs a grouping");
  rules.require(c.split_k >= 0 && c.split_k <= kMaxSplitK, "split_k", "is from 0 to 64");
  rules.require(c.split_k <= 1 || c.product.workspace, "split_k", "needs a workspace");
  return rules.flaw;
}

std::string flaw_of(const MoeCase& c) {
  Rules rules = rules_of(c.product, Scaling::kPerRow);
  check_routes(rules, c.routes, c.stage == MoeStage::kGateUp, c.product.n);
  rules.require(c.block > 0 && c.block % 16 == 0, "block", "is a multiple of 16");
  return rules.flaw;
}

std::string flaw_of(const LayerCase& c) {
  Rules rules = rules_of(c.product);
  check_routes(rules, c.routes, c.gated, c.product.n);
  rules.require(c.down_n >= 0 && c.routes_gap >= 0, "down_n, routes_gap", "must not be negative");
  rules.require(bytes_of(c.weights_dtype) > 1, "weights_dtype", "has 16 or 32 bits");
  const DataType down = c.down.dtype.value_or(c.product.w_dtype());
  // The layer itself suits the activations between its products to an MX weight.
  const bool has_mx = c.product.is_mx() || c.down.scaling == Scaling::kMx;
  rules.require(has_mx || can_multiply({c.product.a.dtype}, {down}), "down.dtype",
                "does not go with a.dtype");
  check_weight(rules, "down", c.down, down, c.down_n, c.product.n / (c.gated ? 2 : 1));
  rules.require(c.scale_rule == MxScaleRule::kOcp ||
                    (c.product.a.scaling == Scaling::kMx && c.down.scaling == Scaling::kMx),
                "scale_rule", "is for a layer whose x and down are MX");
  return rules.flaw;
}

}  // namespace kiln::test

#include "support/gemm_case.hpp"

#include <algorithm>
#include <utility>

#include "support/rules.hpp"

namespace kiln::test {
namespace {

void check_rows(Rules& rules, const std::string& name, const Rows& rows) {
  rules.require(rows.offset >= 0 && rows.gap >= 0, name, "has no negative offset or gap");
}

// `widest` is the most that a 16-bit type may have.
void check_scaling(Rules& rules, const std::string& name, Scaling scaling, DataType type,
                   Scaling widest) {
  rules.require(scaling <= widest || bytes_of(type) == 1, name + ".scaling", "is for 8-bit types");
}

void check_weight(Rules& rules, const std::string& name, const WeightCase& w, DataType type,
                  Scaling widest = Scaling::kNone) {
  check_scaling(rules, name, w.scaling, type, widest);
  rules.require(w.layout != WeightLayout::kStripes16Narrow || bytes_of(type) == 1, name + ".layout",
                "is for 8-bit types");
  rules.require(!w.bias || bytes_of(*w.bias) > 1, name + ".bias", "has 16 or 32 bits");
  check_rows(rules, name + ".bias", w.bias_rows);
}

Rules rules_of(const ProductCase& c, Scaling widest = Scaling::kNone) {
  Rules rules;
  rules.require(c.n >= 0 && c.k >= 0 && c.idle_groups >= 0, "n, k, idle_groups",
                "must not be negative");
  rules.require(can_multiply(c.a.dtype, c.w_dtype()), "w.dtype", "does not go with a.dtype");
  check_scaling(rules, "a", c.a.scaling, c.a.dtype, widest);
  rules.require(c.a.scale_gap >= 0, "a.scale_gap", "must not be negative");
  check_rows(rules, "a", c.a.rows);
  check_weight(rules, "w", c.w, c.w_dtype(), widest);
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

}  // namespace

bool can_multiply(DataType a, DataType w) {
  if (bytes_of(a) == 2) return w == a || bytes_of(w) == 1;
  return bytes_of(a) == 1 && w == a;
}

bool runs_on(Target target, const GemmConfig& config) {
  const bool needs_gfx942 = config.family == Family::kGfx9 && is_fnuz(config.a_dtype);
  return config.family == family_of(target) && (!needs_gfx942 || target == Target::kGfx942);
}

ProductCase suited(ProductCase c, const GemmConfig& config) {
  const DataType narrow = bytes_of(c.w_dtype()) == 1 ? c.w_dtype() : DataType::kE4m3;
  c.a.dtype = config.a_dtype == kAny8Bit ? narrow : config.a_dtype;
  c.w.dtype = config.w_dtype == kAny8Bit ? narrow : config.w_dtype;
  if (c.w.dtype == c.a.dtype) c.w.dtype.reset();

  for (const auto& [scaling, type] :
       {std::pair(&c.a.scaling, c.a.dtype), std::pair(&c.w.scaling, c.w_dtype())}) {
    if (*scaling != Scaling::kPerBlock && config.block_scales == Feature::kOn) {
      *scaling = Scaling::kPerBlock;
    } else if (*scaling == Scaling::kPerBlock && config.block_scales == Feature::kOff) {
      *scaling = Scaling::kPerRow;
    }
    if (bytes_of(type) > 1) *scaling = Scaling::kNone;
  }
  if (!config.general ||
      (c.w.layout == WeightLayout::kStripes16Narrow && bytes_of(c.w_dtype()) > 1)) {
    c.w.layout = WeightLayout::kStripes16;
  }
  if (config.general) return c;

  const auto round_up = [](auto& size, int unit) { size = (size + unit - 1) / unit * unit; };
  c.k = std::max(c.k, 1);
  round_up(c.k, 16 / bytes_of(c.w_dtype()));
  round_up(c.n, config.gated == Feature::kOff ? 8 : config.block_scales == Feature::kOn ? 128 : 32);
  for (Rows* rows : {&c.a.rows, &c.c.rows}) {
    *rows = {.gap = rows->gap};
    round_up(rows->gap, 16);
  }
  if (c.c.dtype == DataType::kFp32) c.c.dtype = DataType::kBf16;
  return c;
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
  rules.require(can_multiply(c.product.a.dtype, down), "down.dtype", "does not go with a.dtype");
  check_weight(rules, "down", c.down, down);
  return rules.flaw;
}

}  // namespace kiln::test

// Draws valid GEMM calls. Sizes favour the edges of vectors, stripes, scale blocks and tiles.
#include "sweep/draw_gemm.hpp"

#include <algorithm>
#include <vector>

namespace kiln::test {
namespace {

using enum DataType;

const GemmInstance* pick_instance(Random& random, Target target, const std::string& name,
                                  Feature unwanted_routing) {
  std::vector<const GemmInstance*> choices;
  for (const GemmInstance& instance : gemm_instances()) {
    if (runs_on(target, instance.config) && instance.config.routed != unwanted_routing &&
        (name.empty() || name == instance.name)) {
      choices.push_back(&instance);
    }
  }
  if (choices.empty() || (name.empty() && random.one_in(4))) return nullptr;
  return choices[random.bits() % choices.size()];
}

Rows draw_rows(Random& random, bool output) {
  Rows rows;
  if (random.one_in(3)) rows.gap = random.pick({1, 3, 8, 16, 80});
  if (random.one_in(6)) rows.offset = random.between(1, 15);
  if (!output && random.one_in(10)) rows.step = random.pick({Step::kBroadcast, Step::kBackward});
  return rows;
}

Values draw_values(Random& random) {
  if (!random.one_in(4)) return {};
  using enum Distribution;
  return {random.pick({kNormal, kPositive, kEdge, kOutliers}), random.pick({1.F, -2.F, 0.1F})};
}

Scaling draw_scaling(Random& random, DataType type) {
  if (bytes_of(type) > 1) return Scaling::kNone;
  return random.pick({Scaling::kNone, Scaling::kPerRow, Scaling::kPerRow, Scaling::kPerBlock});
}

WeightCase draw_weight(Random& random, DataType type) {
  using enum WeightLayout;
  WeightCase w{.dtype = type, .scaling = draw_scaling(random, type), .values = draw_values(random)};
  if (random.one_in(3)) {
    w.layout = random.pick(
        {kStripes32, kStripes16Interleaved, bytes_of(type) == 1 ? kStripes16Narrow : kStripes32});
  }
  if (random.one_in(2)) {
    w.bias = draw_wide_type(random);
    w.bias_rows = draw_rows(random, false);
  }
  return w;
}

void draw_mx_format(Random& random, WeightCase& w) {
  using enum WeightLayout;
  w.dtype = random.pick({kE4m3, kE2m3, kE2m1, kE2m1});
  w.scaling = Scaling::kMx;
  w.layout =
      random.pick({kStripes16, kStripes16, kStripes16Paired, kStripes16Paired, kStripes16GateUp});
  w.scale_layout = random.pick({MxScaleLayout::kTiles4, MxScaleLayout::kTiles8});
}

int whole_blocks(int size, int block) { return (size + block - 1) / block * block; }

void make_mx(Random& random, ProductCase& c) {
  using enum ScaleOrder;
  draw_mx_format(random, c.w);
  c.a.scaling = bytes_of(c.a.dtype) == 1 ? Scaling::kMx : Scaling::kNone;
  if (c.a.scaling == Scaling::kMx) {
    c.a.dtype = c.w.dtype == kE2m3 ? kE2m3 : random.pick({kE4m3, kE2m1});
    c.a.scale_order = random.pick({c.a.scale_order, c.a.scale_order, kTiles4, kTiles8});
  }
  c.k = whole_blocks(c.k, kMxBlock);
  if (c.w.layout == WeightLayout::kStripes16GateUp) c.n = whole_blocks(c.n, 32);
}

ProductCase draw_product(Random& random, int max_length, const GemmInstance* aim) {
  using enum ScaleOrder;
  const DataType narrow = random.pick({kE4m3, kE5m2, kE4m3Fnuz, kE5m2Fnuz});
  const bool mx = aim != nullptr ? aim->config.mx : random.one_in(3);
  const DataType a = mx && aim != nullptr ? narrow : random.pick({kFp16, kBf16, narrow, narrow});
  ProductCase c{.n = draw_size(random, max_length),
                .k = draw_size(random, 3 * max_length),
                .a = {.dtype = a,
                      .scaling = draw_scaling(random, narrow),
                      .scale_order = random.pick({kByRow, kByRow, kByBlock, kShared}),
                      .scale_gap = random.pick({0, 0, 1, 4}),
                      .rows = draw_rows(random, false),
                      .values = draw_values(random)},
                .w = draw_weight(random, aim != nullptr || random.one_in(3) ? narrow : a),
                .c = {draw_wide_type(random), draw_rows(random, true)},
                .exact = random.one_in(4),
                .workspace = !random.one_in(3),
                .seed = random.bits() % 1000};
  if (mx) make_mx(random, c);
  if (aim != nullptr) return suited(c, aim->config);
  if (bytes_of(a) > 1) c.a.scaling = Scaling::kNone;
  if (random.one_in(8)) c.pipeline = Pipeline::kV2;
  return c;
}

RoutesCase draw_routes(Random& random, int max_length) {
  RoutesCase routes{.top_k = random.pick({1, 2, 2, 3, 8}),
                    .experts = random.pick({1, 2, 4, 8, 9, 70}),
                    .skewed = random.one_in(3),
                    .absent_one_in = random.pick({0, 0, 0, 1, 2, 5})};
  routes.tokens = draw_size(random, std::max(max_length / routes.top_k, 1));
  routes.repeats = routes.top_k > routes.experts || random.one_in(8);
  return routes;
}

// Every busy expert costs a whole weight.
int expert_length(int max_length, const RoutesCase& routes) {
  return std::max(max_length / (routes.experts > 16 ? 6 : 1), 1);
}

Activation draw_activation(Random& random) {
  using enum ActivationKind;
  Activation activation{random.pick({kNone, kSilu, kSilu, kGelu, kGeluTanh, kSwiglu})};
  if (activation.kind == kSwiglu && random.one_in(2)) activation = {kSwiglu, 0.8F, 1.5F};
  return activation;
}

// Products of products must stay within fp16's range.
void tame(ProductCase& c) {
  if (c.a.dtype == kFp16 || c.c.dtype == kFp16) c.exact = false;
  for (Values* values : {&c.a.values, &c.w.values}) {
    if (values->distribution == Distribution::kPositive) values->magnitude = 0.1F;
    if (values->distribution == Distribution::kOutliers) values->magnitude = 0.5F;
  }
}

}  // namespace

int draw_size(Random& random, int most) {
  if (random.one_in(60)) return 0;
  if (random.one_in(4)) return random.between(1, std::min(most, 20));
  if (random.one_in(2)) return random.between(1, most);
  const int unit = random.pick({16, 32, 64, 128, 256});
  return std::clamp(random.between(1, most / unit + 1) * unit + random.between(-1, 1), 1, most);
}

DataType draw_wide_type(Random& random) { return random.pick({kFp16, kBf16, kFp32}); }

const GemmInstance* GemmOperation::aim(Random& random, Target target, const std::string& name) {
  return pick_instance(random, target, name, Feature::kOn);
}

GemmCase GemmOperation::draw(Random& random, int max_length, const GemmInstance* aim) {
  using enum GemmSchedule;
  GemmCase c{.m = draw_size(random, random.one_in(3) ? std::min(max_length, 64) : max_length),
             .product = draw_product(random, max_length, aim),
             .split_k = random.pick({0, 0, 0, 1, 2, 3, 4, 8, random.between(5, kMaxSplitK)}),
             .schedule = random.pick({kAuto, kAuto, kTilePerBlock, kPersistent})};
  if (aim != nullptr && aim->config.slim) {
    c.m = draw_size(random, aim->config.block_m);
    return suited(c, aim->config);
  }
  if (c.split_k > 1) c.product.workspace = true;
  if (random.one_in(2)) return c;
  c.grouping = random.pick({Grouping::kEnds, Grouping::kRowIndices, Grouping::kMasked});
  c.product.idle_groups = random.pick({0, 0, 0, 1, 70});
  c.group_rows.resize(random.between(1, 5));
  const auto groups = static_cast<int>(c.group_rows.size());
  const bool masked = c.grouping == Grouping::kMasked;
  if (masked) c.m = c.m / (groups + c.product.idle_groups / 8) + 1;
  for (int& rows : c.group_rows) {
    rows = random.one_in(5) ? 0 : draw_size(random, masked ? c.m + 8 : 2 * c.m / groups + 1);
  }
  return c;
}

const GemmInstance* MoeOperation::aim(Random& random, Target target, const std::string& name) {
  return pick_instance(random, target, name, Feature::kOff);
}

MoeCase MoeOperation::draw(Random& random, int max_length, const GemmInstance* aim) {
  using enum MoeStage;
  MoeCase c{.stage = random.pick({kGateOnly, kGateUp, kDown}),
            .routes = draw_routes(random, max_length),
            .block = random.pick({16, 32, 32, 48, 64, 128, 256})};
  c.product = draw_product(random, expert_length(max_length, c.routes), aim);
  c.product.idle_groups = random.pick({0, 0, 2});
  if (aim != nullptr && aim->config.gated == Feature::kOn) c.stage = kGateUp;
  if (aim != nullptr && aim->config.gated == Feature::kOff && c.stage == kGateUp) c.stage = kDown;
  if (aim != nullptr && !aim->config.general && !random.one_in(4)) c.block = aim->config.block_m;
  if (c.stage == kGateUp) c.product.n += c.product.n % 2;
  if (c.stage == kDown) {
    c.weighted = !random.one_in(6);
  } else {
    c.activation = draw_activation(random);
  }
  if (bytes_of(c.product.w_dtype()) == 2 && random.one_in(4)) {
    c.product.a.scaling = c.product.w.scaling = Scaling::kPerRow;
  }
  return c;
}

LayerCase LayerOperation::draw(Random& random, int max_length, const GemmInstance* aim) {
  LayerCase c{.routes = draw_routes(random, max_length),
              .wide_experts = random.one_in(2),
              .routes_gap = random.pick({0, 0, 3}),
              .weights_dtype = draw_wide_type(random),
              .gated = !random.one_in(4),
              .activation = draw_activation(random)};
  // With 128 routes for each expert v3 keeps the hidden rows in sorted order, and long rows of x.
  const bool crowded = aim != nullptr && aim->config.pipeline == Pipeline::kV3 && random.one_in(2);
  if (crowded) {
    c.routes.experts = std::clamp(max_length / 128, 1, c.routes.experts);
    c.routes.tokens = std::max(max_length / c.routes.top_k, 1);
    c.routes.repeats |= c.routes.top_k > c.routes.experts;
    c.as_if_large = random.one_in(2);
  }
  const int length = expert_length(max_length, c.routes);
  c.product = draw_product(random, length, aim);
  if (crowded) c.product.k += 768;
  tame(c.product);
  if (c.gated) c.product.n += c.product.n % 2;
  c.down_n = draw_size(random, length);
  c.down = draw_weight(random, c.product.w_dtype());
  c.down.values = {};
  if (aim != nullptr && !aim->config.general) {
    c.down_n = (c.down_n + 7) / 8 * 8;
    c.down.layout = c.product.w.layout;
    c.down.scaling = c.product.w.scaling;
  }
  if (c.product.is_mx()) {
    draw_mx_format(random, c.down);
    if (aim != nullptr && !aim->config.general) {
      c.down.dtype = c.product.w_dtype();
      c.down.layout = c.product.w.layout;
      c.down.scale_layout = c.product.w.scale_layout;
    }
    if (c.down.layout == WeightLayout::kStripes16GateUp) c.down_n = whole_blocks(c.down_n, 32);
    c.product.n = whole_blocks(c.product.n, (c.gated ? 2 : 1) * kMxBlock);
    if (c.product.a.scaling == Scaling::kMx && random.one_in(2))
      c.scale_rule = MxScaleRule::kRoundUp;
  }
  return c;
}

}  // namespace kiln::test

// GEMM calls as plain data. They print to, and parse from, kiln_gemm_sweep commands.
//
// An option's default must be "off": commands leave defaults out, and shrinking aims at them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/gemm_instances.hpp"
#include "support/fields.hpp"
#include "support/tensor.hpp"
#include "support/values.hpp"

namespace kiln {

inline test::Names<Scaling> names_of(Scaling /*tag*/) {
  using enum Scaling;
  return {{kNone, "none"}, {kPerRow, "row"}, {kPerBlock, "block"}, {kMx, "mx"}};
}

inline test::Names<MxScaleLayout> names_of(MxScaleLayout /*tag*/) {
  return {{MxScaleLayout::kTiles4, "tiles4"}, {MxScaleLayout::kTiles8, "tiles8"}};
}

inline test::Names<MxScaleRule> names_of(MxScaleRule /*tag*/) {
  return {{MxScaleRule::kOcp, "ocp"}, {MxScaleRule::kRoundUp, "round_up"}};
}

inline test::Names<WeightLayout> names_of(WeightLayout /*tag*/) {
  using enum WeightLayout;
  return {{kStripes16, "16"},
          {kStripes32, "32"},
          {kStripes16Interleaved, "interleaved"},
          {kStripes16Narrow, "narrow"},
          {kStripes16GateUp, "gate_up"},
          {kStripes16Paired, "paired"}};
}

inline test::Names<Grouping> names_of(Grouping /*tag*/) {
  using enum Grouping;
  return {{kNone, "none"}, {kEnds, "ends"}, {kRowIndices, "row_indices"}, {kMasked, "masked"}};
}

inline test::Names<GemmSchedule> names_of(GemmSchedule /*tag*/) {
  using enum GemmSchedule;
  return {{kAuto, "auto"}, {kTilePerBlock, "tile_per_block"}, {kPersistent, "persistent"}};
}

inline test::Names<MoeStage> names_of(MoeStage /*tag*/) {
  using enum MoeStage;
  return {{kGateOnly, "gate_only"}, {kGateUp, "gate_up"}, {kDown, "down"}};
}

inline test::Names<ActivationKind> names_of(ActivationKind /*tag*/) {
  using enum ActivationKind;
  return {{kNone, "none"},
          {kSilu, "silu"},
          {kGelu, "gelu"},
          {kGeluTanh, "gelu_tanh"},
          {kSwiglu, "swiglu"}};
}

}  // namespace kiln

namespace kiln::test {

// Where a matrix's rows lie. Of 4- and 6-bit elements, the offset and the gap count bytes, and a
// gap of FP6 is rounded up to whole elements.
struct Rows {
  int offset = 0;        // Elements from a 16-byte boundary to the first one.
  std::int64_t gap = 0;  // Elements between rows.
  Step step = Step::kForward;

  void for_each_field(auto&& visit) {
    visit("offset", offset);
    visit("gap", gap);
    visit("step", step);
  }
};

// The scales of A: a row's together, a block's together, one for the whole matrix, or MX's tiles.
enum class ScaleOrder { kByRow, kByBlock, kShared, kTiles4, kTiles8 };

inline Names<ScaleOrder> names_of(ScaleOrder /*tag*/) {
  using enum ScaleOrder;
  return {{kByRow, "by_row"},
          {kByBlock, "by_block"},
          {kShared, "shared"},
          {kTiles4, "tiles4"},
          {kTiles8, "tiles8"}};
}

struct ActivationsCase {
  DataType dtype = DataType::kBf16;
  Scaling scaling = Scaling::kNone;
  ScaleOrder scale_order = ScaleOrder::kByRow;
  int scale_gap = 0;  // Of tiles: the words from a 16-byte boundary to the first one.
  Rows rows{};
  Values values{};

  void for_each_field(auto&& visit) {
    visit("dtype", dtype);
    visit("scaling", scaling);
    visit("scale_order", scale_order);
    visit("scale_gap", scale_gap);
    rows.for_each_field(visit);
    values.for_each_field(visit);
  }
};

struct WeightCase {
  std::optional<DataType> dtype{};  // The activations', if none.
  Scaling scaling = Scaling::kNone;
  WeightLayout layout = WeightLayout::kStripes16;
  Values values{};                 // They are then made smaller, so that sums stay near 1.
  std::optional<DataType> bias{};  // Its type, if there is one.
  Rows bias_rows{};
  MxScaleLayout scale_layout = MxScaleLayout::kTiles4;

  void for_each_field(auto&& visit) {
    visit("dtype", dtype);
    visit("scaling", scaling);
    visit("layout", layout);
    values.for_each_field(visit);
    visit("bias", bias);
    visit_nested("bias", bias_rows, visit);
    visit("scale_layout", scale_layout);
  }
};

struct OutputCase {
  DataType dtype = DataType::kBf16;
  Rows rows{};

  void for_each_field(auto&& visit) {
    visit("dtype", dtype);
    rows.for_each_field(visit);
  }
};

// What every kind of call has.
struct ProductCase {
  int n = 16;
  int k = 16;
  ActivationsCase a{};
  WeightCase w{};
  OutputCase c{};
  // So many groups or experts come before those that are used. If they are large, their memory is
  // only reserved.
  int idle_groups = 0;
  // Small integers, and scales that are powers of two. No sum may then be rounded.
  bool exact = false;
  bool workspace = false;
  Pipeline pipeline = Pipeline::kAuto;
  std::uint64_t seed = 0;

  DataType w_dtype() const { return w.dtype.value_or(a.dtype); }
  bool is_mx() const { return w.scaling == Scaling::kMx; }

  void for_each_field(auto&& visit) {
    visit("n", n);
    visit("k", k);
    visit_nested("a", a, visit);
    visit_nested("w", w, visit);
    visit_nested("c", c, visit);
    visit("idle_groups", idle_groups);
    visit("exact", exact);
    visit("workspace", workspace);
    visit("pipeline", pipeline);
    visit("seed", seed);
  }
};

struct GemmCase {
  static constexpr const char* kProgram = "kiln_gemm_sweep";
  static constexpr const char* kOperation = "gemm";

  int m = 1;
  ProductCase product{};
  Grouping grouping = Grouping::kNone;
  // Each group's rows, as far as m has room. With row indices the groups come last first, and an
  // empty one leaves a run of padding.
  std::vector<int> group_rows{1};
  int split_k = 0;
  GemmSchedule schedule = GemmSchedule::kAuto;

  void for_each_field(auto&& visit) {
    visit("m", m);
    product.for_each_field(visit);
    visit("grouping", grouping);
    visit("group_rows", group_rows);
    visit("split_k", split_k);
    visit("schedule", schedule);
  }
};

struct RoutesCase {
  int tokens = 1;
  int top_k = 1;
  int experts = 1;
  bool skewed = false;    // Towards the first experts.
  bool repeats = false;   // A token may take an expert more than once.
  int absent_one_in = 0;  // So many routes have an expert of −1, or past the last. 0 for none.

  void for_each_field(auto&& visit) {
    visit("tokens", tokens);
    visit("top_k", top_k);
    visit("experts", experts);
    visit("skewed", skewed);
    visit("repeats", repeats);
    visit("absent_one_in", absent_one_in);
  }
};

void visit_activation(Activation& activation, auto& visit) {
  visit("activation", activation.kind);
  visit("alpha", activation.alpha);
  visit("limit", activation.limit);
}

struct MoeCase {
  static constexpr const char* kProgram = GemmCase::kProgram;
  static constexpr const char* kOperation = "moe";

  MoeStage stage = MoeStage::kGateOnly;
  RoutesCase routes{};
  int block = 32;
  bool weighted = true;  // For kDown.
  ProductCase product{};
  Activation activation{};

  void for_each_field(auto&& visit) {
    visit("stage", stage);
    routes.for_each_field(visit);
    visit("block", block);
    visit("weighted", weighted);
    product.for_each_field(visit);
    visit_activation(activation, visit);
  }
};

// `product` is the first of the two, except that its C is the layer's output.
struct LayerCase {
  static constexpr const char* kProgram = GemmCase::kProgram;
  static constexpr const char* kOperation = "layer";

  RoutesCase routes{};
  bool wide_experts = false;
  int routes_gap = 0;
  DataType weights_dtype = DataType::kFp32;
  bool gated = false;
  ProductCase product{};
  int down_n = 16;
  WeightCase down{};  // With no type, the first weight's.
  Activation activation{};
  MxScaleRule scale_rule = MxScaleRule::kOcp;
  bool as_if_large = false;  // Run as a PlannedLayer.

  void for_each_field(auto&& visit) {
    routes.for_each_field(visit);
    visit("wide_experts", wide_experts);
    visit("routes_gap", routes_gap);
    visit("weights_dtype", weights_dtype);
    visit("gated", gated);
    product.for_each_field(visit);
    visit("down_n", down_n);
    visit_nested("down", down, visit);
    visit_activation(activation, visit);
    visit("scale_rule", scale_rule);
    visit("as_if_large", as_if_large);
  }
};

// Why the case is not a valid call, starting with the field. Empty if it is one.
std::string flaw_of(const GemmCase& c);
std::string flaw_of(const MoeCase& c);
std::string flaw_of(const LayerCase& c);

// The case with the instance's types and scales. For a specialised instance it also has a layout
// that the instance reads, rows of whole and aligned vectors, and a C of 16 bits. A slim one takes
// any C, but only dense calls of a few rows.
ProductCase suited(ProductCase c, const GemmConfig& config);
GemmCase suited(GemmCase c, const GemmConfig& config);

// Of gfx9's chips, only gfx942 has the matrix instructions for FNUZ.
bool runs_on(Target target, const GemmConfig& config);

// Whether the two may be the types of A and W.
bool can_multiply(WeightFormat a, WeightFormat w);

}  // namespace kiln::test

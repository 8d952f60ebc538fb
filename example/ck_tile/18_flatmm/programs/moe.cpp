// The programs of one product of a mixture of experts: moe_flatmm and a16w4_moe_flatmm.
#include <set>
#include <sstream>
#include <string_view>
#include <vector>

#include "kiln/kernel/gemm/sorted_row.hpp"
#include "programs/flags.hpp"
#include "programs/routing.hpp"

namespace kiln::example {

namespace {

using Kind = ck_tile::MoeFlatmmKind;

// The reference takes the routes unsorted, in blocks of one, so that a fault of the sort shows too.
auto routed_answer(const Routing& routing, const moe_flatmm_traits& traits,
                   const std::vector<float>& bias) {
  return [=](const GemmArgs& operands, reference::GemmArithmetic arithmetic) {
    const int count = routing.count();
    std::vector<int> rows(count);
    for (int i = 0; i < count; ++i)
      rows[i] = SortedRow{i / routing.top_k, i % routing.top_k}.word();
    return reference::moe_gemm(
        {.stage = traits.kind == Kind::kFFN_gemm2           ? MoeStage::kDown
                  : traits.kind == Kind::kFFN_gemm1_gate_up ? MoeStage::kGateUp
                                                            : MoeStage::kGateOnly,
         .tokens = routing.tokens,
         .top_k = routing.top_k,
         .sorted = {1, count, rows.data(), routing.experts.data(), &count, routing.weights.data()},
         .a = operands.a,
         .a_scales = operands.a_scales,
         .weight = operands.weight,
         .c = operands.c,
         .bias = {DataType::kFp32, bias.empty() ? nullptr : bias.data(), operands.weight.n},
         .activation = traits.kind == Kind::kFFN_gemm1_split_k ? Activation{ActivationKind::kNone}
                                                               : traits.activation},
        arithmetic);
  };
}

Kind read_kind(const CommandLine& line) {
  return line.choice<Kind>("gemm_kind", {{"gemm1_gate_only", Kind::kFFN_gemm1_gate_only},
                                         {"gemm1_gate_up", Kind::kFFN_gemm1_gate_up},
                                         {"gemm2", Kind::kFFN_gemm2},
                                         {"gemm1_split_k", Kind::kFFN_gemm1_split_k}});
}

moe_flatmm_traits read_moe_traits(const CommandLine& line, const Settings& settings) {
  using enum ActivationKind;
  const moe_flatmm_traits traits{
      settings.name.data_type,
      settings.name.warp_tile,
      read_kind(line),
      line.integer("block_m", 16, 1024),
      {line.choice<ActivationKind>(
          "activation",
          {{"silu", kSilu}, {"gelu", kGelu}, {"gelu_tanh", kGeluTanh}, {"swiglu", kSwiglu}})},
      settings.name.native_layout};
  if (traits.block_m % 16 != 0) line.reject("block_m", "must be a multiple of 16");
  const bool activates = traits.kind != Kind::kFFN_gemm2 && traits.kind != Kind::kFFN_gemm1_split_k;
  if (!activates && !line.is_default("activation")) {
    line.reject("activation", line.text("gemm_kind") + " has none");
  }
  return traits;
}

ProductShape read_routed_shape(const CommandLine& line, const Settings& settings,
                               const Routing& routing, Kind kind) {
  const int n = line.integer("N", 1, kLargestSize);
  const int k = read_depth(line, "K", settings);
  const bool gated = kind == Kind::kFFN_gemm1_gate_up;
  const bool down = kind == Kind::kFFN_gemm2;
  if (gated && n % 2 != 0) line.reject("N", "must be even for gemm1_gate_up");
  if (settings.format.layout == WeightLayout::kStripes16GateUp && n % 32 != 0) {
    line.reject("N", "must be a multiple of 32 for upstream's shuffle; try -native_layout=1");
  }
  return with_strides(
      {down ? routing.count() : routing.tokens, down ? routing.tokens : routing.count(),
       routing.num_experts, n, k, gated ? n / 2 : n},
      line, settings, {"stride_A", "stride_B", "stride_C"});
}

// Only real routes count as work, and only the experts that they reach.
void describe(Problem& problem, const CommandLine& line, const Routing& routing, const char* name) {
  const ProductShape& shape = problem.products.front().shape;
  const double busy = std::set(routing.experts.begin(), routing.experts.end()).size();
  problem.count_work(2.0 * routing.count() * shape.n * shape.k, 1.0 * shape.a_rows * shape.k,
                     busy * shape.n * shape.k, 1.0 * shape.c_rows * shape.c_columns);
  std::ostringstream heading;
  heading << "moe_flatmm:\n  num_experts: " << routing.num_experts
          << "\n  num_tokens: " << routing.tokens << "\n  topk: " << routing.top_k << "\nPerf: ";
  problem.heading = heading.str();
  problem.trailer = "Moe Gemm";
  problem.json = {{"name", name},
                  {"prec", problem.settings.name.data_type},
                  {"gemm_kind", line.text("gemm_kind")},
                  {"experts", routing.num_experts},
                  {"NumTokens", routing.tokens},
                  {"TopK", routing.top_k},
                  {"N", shape.n},
                  {"K", shape.k}};
}

// Gives a problem that has its settings all the rest.
void add_routed_product(Problem& problem, const CommandLine& line, Pattern pattern) {
  Settings& settings = problem.settings;
  Routing routing = read_routing(line);
  settings.run.stream.rotating_count_ = line.integer("rotating_count", 1);
  const moe_flatmm_traits traits = read_moe_traits(line, settings);
  const ProductShape shape = read_routed_shape(line, settings, routing, traits.kind);
  const bool is_bare = traits.kind == Kind::kFFN_gemm1_split_k;
  const bool has_bias = line.boolean("bias") && !is_bare;
  if (is_bare && line.boolean("bias") && !line.is_default("bias")) {
    line.reject("bias", "gemm1_split_k has none");
  }

  draw_routes(routing, problem.random);
  problem.add_product(shape, {.pattern = pattern, .a = {0, 1}, .scales = {0, 1}});
  const std::vector<float> bias =
      draw_floats(has_bias ? std::int64_t{shape.groups} * shape.n : 0, {-1, 1}, problem.random);
  const SortedRoutes<int, float> sorted = sort_on_device(routing, traits.block_m, problem.pool);
  problem.answer = routed_answer(routing, traits, bias);
  describe(problem, line, routing, settings.format.mx ? "a16w4_moe_flatmm" : "moe_flatmm");

  const Operands& operands = problem.products.front();
  const auto set_call = [&]<class ScaleM, class ScaleN>(ScaleM scale_m, ScaleN scale_n) {
    with_scale_type(has_bias, [&]<class Bias>(Bias) {
      const ck_tile::MoeFlatmmHostArgs<ScaleM, ScaleN, Bias> args(
          sorted.rows, sorted.weights, sorted.experts, sorted.used_rows, operands.device.a,
          operands.device.b, operands.device.c, routing.tokens, routing.num_experts, routing.top_k,
          /*parts=*/1, sorted.capacity, shape.n, shape.k, shape.stride_a, shape.stride_b,
          shape.stride_c, scale_m, scale_n, problem.pool.upload(bias));
      problem.set_call(moe_flatmm<ScaleM, ScaleN, Bias>, traits, args);
    });
  };
  if (settings.format.mx) {
    set_call(ck_tile::FlatmmScalePointer<-1>{}, operands.device_mx.scale_n);
    return;
  }
  with_scale_type(settings.scaled, [&]<class Scales>(Scales) {
    set_call(Scales(operands.device.scale_m), Scales(operands.device.scale_n));
  });
}

Problem make_moe_problem(const CommandLine& line) {
  Problem problem = start_problem(line, "validate", upstream::kernel_of(read_kind(line)));
  add_routed_product(problem, line, Pattern::kUniform);
  return problem;
}

Problem make_a16w4_problem(const CommandLine& line) {
  if (line.integer("k_batch", 1) != 1) {
    line.reject("k_batch", "must be 1, as experts' sums are not split");
  }
  Problem problem = start_mx_problem(line, "validate", upstream::kernel_of(read_kind(line)), true);
  add_routed_product(problem, line, read_pattern(line));
  return problem;
}

// The defaults in which the two programs differ.
struct RoutedDefaults {
  std::string_view kind, bias, activation, block_m;
};

std::vector<Flag> with_routed_flags(const RoutedDefaults& defaults, std::vector<Flag> own) {
  own.insert(
      own.begin(),
      {{"gemm_kind", defaults.kind, "gemm1_gate_only, gemm1_gate_up, gemm2 or gemm1_split_k"},
       {"experts", "8", "the matrices in B"},
       {"NumTokens", "128", "the tokens"},
       {"TopK", "3", "the experts that each token takes"},
       {"N", "4096", "each expert's rows"},
       {"K", "4096", "and its columns"},
       {"bias", defaults.bias, "a bias for each expert"},
       {"activation", defaults.activation, "of the gates: silu, gelu, gelu_tanh or swiglu"},
       {"block_m", defaults.block_m, "the rows that the sort pads each expert to"},
       {"stride_A", "", "between A's rows; empty is no padding"},
       {"stride_B", "", "between B's, before its shuffle"},
       {"stride_C", "", "between C's"},
       {"validate", "1", "0: no check; 1 or 2: check on the CPU"},
       {"repeat", "10", "timed runs"},
       {"rotating_count", "50", "the copies of A and B that runs take turns on"}});
  return own;
}

}  // namespace

const Program& moe_program() {
  static const std::vector<Flag> own{{"prec", "fp16", upstream::kFlatmmTypeNames},
                                     {"scale", "1", "scales for each row of A and each channel"}};
  static const Program program{
      with_common_flags(with_routed_flags({"gemm1_gate_only", "0", "silu", "64"}, own),
                        "moe_flatmm.json"),
      make_moe_problem};
  return program;
}

const Program& a16w4_moe_program() {
  static const std::vector<Flag> own{
      {"mixed_prec", "bf16xfp4", upstream::kMixedTypeNames},
      {"init", "0", "0: every code, and a scale for each block; 1: ones"},
      {"k_batch", "1", "the parts of each sum; only 1 is supported"}};
  static const Program program{with_common_flags(with_mx_flags(with_routed_flags(
                                                     {"gemm1_gate_up", "1", "swiglu", "32"}, own)),
                                                 "a16w4_moe_flatmm.json"),
                               make_a16w4_problem};
  return program;
}

}  // namespace kiln::example

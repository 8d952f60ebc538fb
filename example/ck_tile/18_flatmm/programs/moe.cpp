// tile_example_moe_flatmm: one product of a mixture of experts.
#include <set>
#include <sstream>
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
         .activation = traits.activation},
        arithmetic);
  };
}

moe_flatmm_traits read_moe_traits(const CommandLine& line, const Settings& settings) {
  using enum ActivationKind;
  const moe_flatmm_traits traits{
      settings.data_type,
      settings.warp_tile,
      line.choice<Kind>("gemm_kind", {{"gemm1_gate_only", Kind::kFFN_gemm1_gate_only},
                                      {"gemm1_gate_up", Kind::kFFN_gemm1_gate_up},
                                      {"gemm2", Kind::kFFN_gemm2}}),
      line.integer("block_m", 16, 1024),
      {line.choice<ActivationKind>(
          "activation",
          {{"silu", kSilu}, {"gelu", kGelu}, {"gelu_tanh", kGeluTanh}, {"swiglu", kSwiglu}})}};
  if (traits.block_m % 16 != 0) line.reject("block_m", "must be a multiple of 16");
  if (traits.kind == Kind::kFFN_gemm2 && !line.is_default("activation")) {
    line.reject("activation", "gemm2 has none");
  }
  return traits;
}

ProductShape read_routed_shape(const CommandLine& line, const Routing& routing, Kind kind) {
  const int n = line.integer("N", 1, kLargestSize);
  const int k = line.integer("K", 1, kLargestSize);
  const bool gated = kind == Kind::kFFN_gemm1_gate_up;
  const bool down = kind == Kind::kFFN_gemm2;
  if (gated && n % 2 != 0) line.reject("N", "must be even for gemm1_gate_up");
  return with_strides(
      {down ? routing.count() : routing.tokens, down ? routing.tokens : routing.count(),
       routing.num_experts, n, k, gated ? n / 2 : n},
      line, {"stride_A", "stride_B", "stride_C"});
}

Problem make_moe_problem(const CommandLine& line) {
  Routing routing = read_routing(line);
  Problem problem = start_problem(line, "validate", false);
  problem.settings.run.stream.rotating_count_ = line.integer("rotating_count", 1);
  const moe_flatmm_traits traits = read_moe_traits(line, problem.settings);
  const ProductShape shape = read_routed_shape(line, routing, traits.kind);
  const bool has_bias = line.boolean("bias");

  draw_routes(routing, problem.random);
  problem.add_product(shape, {.pattern = Pattern::kUniform, .a = {0, 1}, .scales = {0, 1}});
  const std::vector<float> bias =
      draw_floats(has_bias ? std::int64_t{shape.groups} * shape.n : 0, {-1, 1}, problem.random);
  const SortedRoutes<int, float> sorted = sort_on_device(routing, traits.block_m, problem.pool);
  problem.answer = routed_answer(routing, traits, bias);

  with_scale_type(problem.settings.scaled, [&]<class Scales>(Scales) {
    with_scale_type(has_bias, [&]<class Bias>(Bias) {
      const auto& [a, b, c, scale_m, scale_n] = problem.products.front().device;
      const ck_tile::MoeFlatmmHostArgs<Scales, Scales, Bias> args(
          sorted.rows, sorted.weights, sorted.experts, sorted.used_rows, a, b, c, routing.tokens,
          routing.num_experts, routing.top_k, 1, sorted.capacity, shape.n, shape.k, shape.stride_a,
          shape.stride_b, shape.stride_c, scale_m, scale_n, problem.pool.upload(bias));
      problem.set_call(moe_flatmm<Scales, Scales, Bias>, traits, args);
    });
  });

  // Only real routes count, and only the experts that they reach.
  const double busy = std::set(routing.experts.begin(), routing.experts.end()).size();
  problem.count_work(2.0 * routing.count() * shape.n * shape.k, 1.0 * shape.a_rows * shape.k,
                     busy * shape.n * shape.k, 1.0 * shape.c_rows * shape.c_columns);
  std::ostringstream heading;
  heading << "moe_flatmm:\n  num_experts: " << routing.num_experts
          << "\n  num_tokens: " << routing.tokens << "\n  topk: " << routing.top_k << "\nPerf: ";
  problem.heading = heading.str();
  problem.trailer = "Moe Gemm";
  problem.json = {{"name", "moe_flatmm"},
                  {"prec", traits.data_type},
                  {"gemm_kind", line.text("gemm_kind")},
                  {"experts", routing.num_experts},
                  {"NumTokens", routing.tokens},
                  {"TopK", routing.top_k},
                  {"N", shape.n},
                  {"K", shape.k}};
  return problem;
}

}  // namespace

const Program& moe_program() {
  static const Program program{
      with_common_flags(
          {{"gemm_kind", "gemm1_gate_only", "gemm1_gate_only, gemm1_gate_up or gemm2"},
           {"experts", "8", "the matrices in B"},
           {"NumTokens", "128", "the tokens"},
           {"TopK", "3", "the experts that each token takes"},
           {"N", "4096", "each expert's rows"},
           {"K", "4096", "and its columns"},
           {"prec", "fp16", upstream::kFlatmmTypeNames},
           {"scale", "1", "scales for each row of A and each channel"},
           {"bias", "0", "a bias for each expert"},
           {"activation", "silu", "of gemm1: silu, gelu, gelu_tanh or swiglu"},
           {"block_m", "64", "the rows that the sort pads each expert to"},
           {"stride_A", "", "between A's rows; empty is no padding"},
           {"stride_B", "", "between B's, before its shuffle"},
           {"stride_C", "", "between C's"},
           {"validate", "1", "0: no check; 1 or 2: check on the CPU"},
           {"repeat", "10", "timed runs"},
           {"rotating_count", "50", "the copies of A and B that runs take turns on"}},
          "moe_flatmm.json"),
      make_moe_problem};
  return program;
}

}  // namespace kiln::example

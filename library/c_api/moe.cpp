// The C ABI's mixtures of experts: each function converts its struct and calls the native API.
#include "kiln/moe.hpp"

#include <cstddef>
#include <cstdint>
#include <limits>

#include "convert.hpp"
#include "gemm_call.hpp"
#include "kiln/host/checks.hpp"

namespace kiln::c_api {
namespace {

static_assert(KILN_ACTIVATION_NONE == static_cast<int>(ActivationKind::kNone));
static_assert(KILN_ACTIVATION_SILU == static_cast<int>(ActivationKind::kSilu));
static_assert(KILN_ACTIVATION_GELU == static_cast<int>(ActivationKind::kGelu));
static_assert(KILN_ACTIVATION_GELU_TANH == static_cast<int>(ActivationKind::kGeluTanh));
static_assert(KILN_ACTIVATION_SWIGLU == static_cast<int>(ActivationKind::kSwiglu));
static_assert(KILN_MOE_GATE_ONLY == static_cast<int>(MoeStage::kGateOnly));
static_assert(KILN_MOE_GATE_UP == static_cast<int>(MoeStage::kGateUp));
static_assert(KILN_MOE_DOWN == static_cast<int>(MoeStage::kDown));

constexpr std::size_t kFirstSortSize = 128;
static_assert(offsetof(kiln_moe_sort_args, workspace) + sizeof(kiln_workspace) == kFirstSortSize,
              "released fields have moved: append to kiln_moe_sort_args, and change nothing else");
constexpr std::size_t kFirstProductSize = 256;
static_assert(offsetof(kiln_moe_gemm_args, workspace) + sizeof(kiln_workspace) == kFirstProductSize,
              "released fields have moved: append to kiln_moe_gemm_args, and change nothing else");
constexpr std::size_t kFirstLayerSize = 320;
static_assert(offsetof(kiln_fused_moe_args, down_bias) + sizeof(kiln_matrix_input) ==
                  kFirstLayerSize,
              "released fields have moved: append to kiln_fused_moe_args, and change nothing else");

using ProductCall = Call<MoeGemmArgs>;

Routes to_routes(const kiln_routes& routes) {
  return {.tokens = routes.tokens,
          .top_k = routes.top_k,
          .experts = routes.experts,
          .wide_experts = routes.wide_experts != 0,
          .experts_stride = routes.experts_stride,
          .weights = to_matrix(routes.weights)};
}

template <class Sorted>
Sorted to_sorted(const kiln_sorted_routes& c) {
  return {c.block, c.capacity, c.rows, c.experts, c.used_rows, c.weights};
}

Status convert_activation(const kiln_activation& c, Activation& activation) {
  if (c.kind != KILN_ACTIVATION_SWIGLU && (c.alpha != 0 || c.limit != 0)) {
    return invalid_argument("activation.kind", "is not SwiGLU, but alpha or limit is set");
  }
  activation.kind = static_cast<ActivationKind>(c.kind);
  if (c.alpha != 0) activation.alpha = c.alpha;
  if (c.limit != 0) activation.limit = c.limit;
  return {};
}

}  // namespace

Status convert(const kiln_moe_sort_args* given, MoeSortArgs& args) {
  kiln_moe_sort_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstSortSize, c));
  args = {.routes = to_routes(c.routes),
          .num_experts = c.num_experts,
          .sorted = to_sorted<decltype(args.sorted)>(c.sorted),
          .workspace = to_workspace(c.workspace)};
  return {};
}

Status convert(const kiln_moe_gemm_args* given, ProductCall& call) {
  kiln_moe_gemm_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstProductSize, c));
  KILN_RETURN_IF_ERROR(check_no_rule(c.mx));
  call.general_only = c.pipeline == KILN_PIPELINE_GENERAL;
  call.args = {.stage = static_cast<MoeStage>(c.stage),
               .tokens = c.tokens,
               .top_k = c.top_k,
               .sorted = to_sorted<decltype(call.args.sorted)>(c.sorted),
               .a = to_matrix(c.a),
               .a_scales = to_scales(c.a_scales, c.mx),
               .c = to_matrix(c.c),
               .bias = to_matrix(c.bias),
               .workspace = to_workspace(c.workspace),
               .pipeline = to_pipeline(c.pipeline)};
  KILN_RETURN_IF_ERROR(to_weight("weight", c.weight, call.args.weight));
  return convert_activation(c.activation, call.args.activation);
}

Status convert(const kiln_fused_moe_args* given, FusedMoeArgs& args) {
  kiln_fused_moe_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstLayerSize, c));
  if (c.pipeline == KILN_PIPELINE_GENERAL) return refuse_general("a whole layer");
  args = {.routes = to_routes(c.routes),
          .x = to_matrix(c.x),
          .x_scales = to_scales(c.x_scales, c.mx),
          .gate_up_bias = to_matrix(c.gate_up_bias),
          .down_bias = to_matrix(c.down_bias),
          .out = to_matrix(c.out),
          .workspace = to_workspace(c.workspace),
          .pipeline = to_pipeline(c.pipeline),
          .scale_rule = static_cast<MxScaleRule>(c.mx.scale_rule)};
  KILN_RETURN_IF_ERROR(to_weight("gate_up", c.gate_up, args.gate_up));
  KILN_RETURN_IF_ERROR(to_weight("down", c.down, args.down));
  return convert_activation(c.activation, args.activation);
}

namespace {

Status find_capacity(const MoeSortArgs& args, std::int32_t& capacity) {
  KILN_RETURN_IF_ERROR(host::check_at_least("routes.tokens", args.routes.tokens, 0));
  KILN_RETURN_IF_ERROR(host::check_at_least("routes.top_k", args.routes.top_k, 1));
  KILN_RETURN_IF_ERROR(host::check_at_least("num_experts", args.num_experts, 1));
  KILN_RETURN_IF_ERROR(host::check_at_least("sorted.block", args.sorted.block, 1));
  const std::int64_t routes = std::int64_t{args.routes.tokens} * args.routes.top_k;
  const std::int64_t rows = sorted_capacity(routes, args.num_experts, args.sorted.block);
  KILN_RETURN_IF_ERROR(
      host::check_limit("sorted.capacity", rows, std::numeric_limits<std::int32_t>::max()));
  capacity = static_cast<std::int32_t>(rows);
  return {};
}

GemmChoice choose(const ProductCall& call) {
  const GemmChoice choice = explain_moe_gemm(call.args);
  return call.general_only ? among_general(choice) : choice;
}

Status launch(const ProductCall& call, Stream stream) {
  if (!call.general_only) return moe_gemm(call.args, stream);
  const GemmChoice choice = choose(call);
  if (choice.chosen == nullptr) return choice.status;
  return moe_gemm(call.args, *choice.chosen, stream);
}

}  // namespace
}  // namespace kiln::c_api

namespace c_api = kiln::c_api;

kiln_status kiln_moe_sort_capacity(const kiln_moe_sort_args* args, int32_t* capacity) {
  return c_api::with_native<kiln::MoeSortArgs>(args, [&](const auto& native) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(capacity, "capacity"));
    return c_api::find_capacity(native, *capacity);
  });
}

kiln_status kiln_moe_sort_workspace_bytes(const kiln_moe_sort_args* args, size_t* bytes) {
  return c_api::with_native<kiln::MoeSortArgs>(args, [&](const auto& native) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(bytes, "bytes"));
    *bytes = kiln::moe_sort_workspace_bytes(native);
    return {};
  });
}

kiln_status kiln_moe_sort(const kiln_moe_sort_args* args, void* stream) {
  return c_api::with_native<kiln::MoeSortArgs>(
      args, [&](const auto& native) { return kiln::moe_sort(native, stream); });
}

kiln_status kiln_moe_gemm_workspace_bytes(const kiln_moe_gemm_args* args, size_t* bytes) {
  return c_api::with_native<c_api::ProductCall>(args, [&](const auto& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(bytes, "bytes"));
    *bytes = kiln::moe_gemm_workspace_bytes(call.args);
    return {};
  });
}

kiln_status kiln_moe_gemm(const kiln_moe_gemm_args* args, void* stream) {
  return c_api::with_native<c_api::ProductCall>(
      args, [&](const auto& call) { return c_api::launch(call, stream); });
}

kiln_status kiln_explain_moe_gemm(const kiln_moe_gemm_args* args, const kiln_choice** choice) {
  c_api::Explanation& explanation = c_api::Explanation::start(choice);
  return c_api::with_native<c_api::ProductCall>(args, [&](const auto& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(choice, "choice"));
    return explanation.finish(c_api::choose(call));
  });
}

kiln_status kiln_fused_moe_workspace_bytes(const kiln_fused_moe_args* args, size_t* bytes) {
  return c_api::with_native<kiln::FusedMoeArgs>(args, [&](const auto& native) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(bytes, "bytes"));
    *bytes = kiln::fused_moe_workspace_bytes(native);
    return {};
  });
}

kiln_status kiln_fused_moe(const kiln_fused_moe_args* args, void* stream) {
  return c_api::with_native<kiln::FusedMoeArgs>(
      args, [&](const auto& native) { return kiln::fused_moe(native, stream); });
}

kiln_status kiln_explain_fused_moe(const kiln_fused_moe_args* args, const kiln_choice** gate_up,
                                   const kiln_choice** down) {
  c_api::Explanation& first = c_api::Explanation::start(gate_up, 0);
  c_api::Explanation& second = c_api::Explanation::start(down, 1);
  return c_api::with_native<kiln::FusedMoeArgs>(args, [&](const auto& native) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(gate_up, "gate_up"));
    KILN_RETURN_IF_ERROR(c_api::require(down, "down"));
    const auto choices = kiln::explain_fused_moe(native);
    KILN_RETURN_IF_ERROR(first.finish(choices[0]));
    return second.finish(choices[1]);
  });
}

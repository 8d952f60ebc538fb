// The definitions of the functions of mixtures of experts. Only the generated table of the kernels
// around a product includes this.
#pragma once

#include "kiln/gemm_instances.hpp"
#include "kiln/host/moe_dispatch.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {

std::size_t moe_sort_workspace_bytes(const MoeSortArgs& args) {
  return host::validate_shape(args).ok() ? host::sort_bytes(args.routes, args.num_experts) : 0;
}

Status moe_sort(const MoeSortArgs& args, Stream stream) {
  KILN_RETURN_IF_ERROR(host::validate(args));
  return host::run_helper("sort", &GemmHelpers::sort, host::sort_params(args),
                          host::pointers_of(args), stream);
}

std::size_t moe_gemm_workspace_bytes(const MoeGemmArgs& args) {
  return host::validate_shape(args).ok() ? host::down_bytes(args) : 0;
}

static Status run_moe_gemm(const MoeGemmArgs& args, const GemmInstance* instance, Stream stream) {
  host::GemmCall bound;
  const GemmHelpers* helpers = nullptr;
  KILN_RETURN_IF_ERROR(host::bind_routed(args, bound, helpers));
  if (helpers == nullptr) return {};
  host::RoutedProduct product(args, bound);
  KILN_RETURN_IF_ERROR(product.choose(instance));
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(bound.device.index));
  KILN_RETURN_IF_ERROR(
      host::run_check_if_asked(stream, [&] { return host::check_sorted_routes(args); }));
  KILN_RETURN_IF_ERROR(product.mark_routes(*helpers, stream));
  return product.launch(*helpers, stream);
}

Status moe_gemm(const MoeGemmArgs& args, Stream stream) {
  return run_moe_gemm(args, nullptr, stream);
}

Status moe_gemm(const MoeGemmArgs& args, const GemmInstance& instance, Stream stream) {
  return run_moe_gemm(args, &instance, stream);
}

GemmChoice explain_moe_gemm(const MoeGemmArgs& args) {
  host::GemmCall bound;
  const GemmHelpers* helpers = nullptr;
  const Status status = host::bind_routed(args, bound, helpers);
  return helpers == nullptr ? GemmChoice{.status = status}
                            : host::RoutedProduct(args, bound).explain();
}

std::size_t fused_moe_workspace_bytes(const FusedMoeArgs& args) {
  if (!host::validate_shape(args).ok() || host::has_no_output(args)) return 0;
  return host::LayerLayout(args).bytes;
}

Status fused_moe(const FusedMoeArgs& args, Stream stream) {
  host::GemmCall bound;
  const GemmHelpers* helpers = nullptr;
  KILN_RETURN_IF_ERROR(host::bind_routed(args, bound, helpers));
  if (helpers == nullptr) return {};
  host::Layer layer(args, bound);
  KILN_RETURN_IF_ERROR(layer.choose());
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(bound.device.index));
  return layer.launch(*helpers, stream);
}

std::array<GemmChoice, 2> explain_fused_moe(const FusedMoeArgs& args) {
  host::GemmCall bound;
  const GemmHelpers* helpers = nullptr;
  const Status status = host::bind_routed(args, bound, helpers);
  if (helpers == nullptr) return {GemmChoice{.status = status}, GemmChoice{.status = status}};
  host::Layer layer(args, bound);
  static_cast<void>(layer.choose());  // Each product tells of its own failure.
  return layer.explain();
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)

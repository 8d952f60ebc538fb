// What flatmm(), grouped_flatmm() and moe_flatmm() call: adapt, log, time, and reword a refusal.
// Only the generated flatmm_api.cpp includes this file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "ck_tile/flatmm_adapter.hpp"
#include "ck_tile/flatmm_field_names.hpp"
#include "ck_tile/flatmm_list_adapter.hpp"
#include "ck_tile/flatmm_rotation.hpp"
#include "ck_tile/host/field_names.hpp"
#include "ck_tile/host/launch.hpp"
#include "kiln/gemm_instances.hpp"

namespace kiln::upstream {

// The native functions that serve a kind of call, which becomes one native call or several.
template <class Call>
struct NativeApi {
  using Args = GemmArgs;
  static std::size_t workspace_bytes(const Args& args) { return gemm_workspace_bytes(args); }
  static GemmChoice explain(const Args& args) { return explain_gemm(args); }
  static Status launch(std::span<const Args> calls, Stream stream) {
    return std::is_same_v<Call, ProductList> ? gemm_list(calls, stream) : gemm(calls[0], stream);
  }
};

template <>
struct NativeApi<RoutedProduct> {
  using Args = MoeGemmArgs;
  static std::size_t workspace_bytes(const Args& args) { return moe_gemm_workspace_bytes(args); }
  static GemmChoice explain(const Args& args) { return explain_moe_gemm(args); }
  static Status launch(std::span<const Args> calls, Stream stream) {
    return moe_gemm(calls[0], stream);
  }
};

// For MX × MX, warp_tile names one of gfx1250's two pipelines. It is null on other chips, and if
// that pipeline cannot serve the call.
inline const GemmInstance* named_instance(const flatmm_traits& traits, const GemmArgs& args) {
  Device device;
  if (args.a_scales.scaling != Scaling::kMx || !device_holding(args.c.data, device).ok() ||
      family_of(device.target) != Family::kGfx1250) {
    return nullptr;
  }
  for (const auto& [instance, refusal] : explain_gemm(args).candidates) {
    const GemmConfig& config = instance->config;
    if (refusal == nullptr && config.pipeline == Pipeline::kV3 &&
        config.tensor_copies == (traits.warp_tile == 1)) {
      return instance;
    }
  }
  return nullptr;
}

// In place of NativeApi, for one product on that instance.
struct OnInstance {
  const GemmInstance& instance;

  GemmChoice explain(const GemmArgs& args) const { return {explain_gemm(args).status, &instance}; }
  Status launch(std::span<const GemmArgs> calls, Stream stream) const {
    return gemm(calls[0], instance, stream);
  }
};

// gemm_list() puts "calls[g]." before the field at fault, and "calls[g]: " before other reasons.
inline Status without_call_index(const Status& status) {
  const std::string& text = status.message();
  if (!text.starts_with("calls[")) return status;
  const std::size_t first = text.find('[') + 1;
  const std::size_t end = text.find(']');
  const std::string reason = text.substr(text.find_first_not_of("].: ", end));
  return in_group({status.code(), reason}, text.substr(first, end - first));
}

template <class Api, class Args>
Status run_natives(const Api& api, const std::vector<Args>& calls,
                   const ck_tile::stream_config& config, float& milliseconds) {
  const void* output = nullptr;
  if (config.log_level_ > 0 || config.time_kernel_) {
    for (std::size_t g = 0; g < calls.size(); ++g) {
      const Status status = log_choice(config, api.explain(calls[g]));
      if (!status.ok())
        return std::is_same_v<Api, NativeApi<ProductList>> ? in_group(status, std::to_string(g))
                                                           : status;
      if (output == nullptr) output = calls[g].c.data;
    }
  }
  if (!config.time_kernel_ || CK_TILE_TIME_KERNEL == 0) return api.launch(calls, config.stream_id_);
  Rotation<Args> rotation;
  KILN_RETURN_IF_ERROR(rotation.prepare(calls, config, output));
  const auto launch = [&](Stream stream) { return api.launch(rotation.next(), stream); };
  return time_launch(config, output, launch, milliseconds);
}

template <class Traits, class Call>
float run_flatmm(const Traits& traits, const Call& call, const ck_tile::stream_config& config,
                 Workspace workspace) {
  float milliseconds = 0;
  const Status status = [&] {
    std::vector<typename NativeApi<Call>::Args> natives;
    KILN_RETURN_IF_ERROR(validate_timing(config));
    KILN_RETURN_IF_ERROR(to_native(traits, call, config.stream_id_, natives));
    for (auto& native : natives) native.workspace = workspace;  // They run one after another.
    const auto run = [&](const auto& api) {
      return with_renamed_fields(
          without_call_index(run_natives(api, natives, config, milliseconds)), flatmm_field<Call>);
    };
    if constexpr (std::is_same_v<Call, Product>) {
      if (const auto* named = named_instance(traits, natives[0])) return run(OnInstance{*named});
    }
    return run(NativeApi<Call>{});
  }();
  return result_of(status, milliseconds);
}

template <class Traits, class Call>
std::size_t workspace_bytes_of(const Traits& traits, const Call& call, Stream stream) {
  std::vector<typename NativeApi<Call>::Args> natives;
  if (!to_native(traits, call, stream, natives).ok()) return 0;
  std::size_t bytes = 0;
  for (const auto& native : natives)
    bytes = std::max(bytes, NativeApi<Call>::workspace_bytes(native));
  return bytes;
}

using Config = ck_tile::stream_config;
template float run_flatmm(const flatmm_traits&, const Product&, const Config&, Workspace);
template float run_flatmm(const grouped_flatmm_traits&, const GroupedProduct&, const Config&,
                          Workspace);
template float run_flatmm(const grouped_flatmm_traits&, const ProductList&, const Config&,
                          Workspace);
template float run_flatmm(const moe_flatmm_traits&, const RoutedProduct&, const Config&, Workspace);
template std::size_t workspace_bytes_of(const flatmm_traits&, const Product&, Stream);
template std::size_t workspace_bytes_of(const grouped_flatmm_traits&, const GroupedProduct&,
                                        Stream);
template std::size_t workspace_bytes_of(const grouped_flatmm_traits&, const ProductList&, Stream);
template std::size_t workspace_bytes_of(const moe_flatmm_traits&, const RoutedProduct&, Stream);

}  // namespace kiln::upstream

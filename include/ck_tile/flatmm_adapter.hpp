// Turns upstream's FLATMM calls into native ones. It checks only what the native API cannot see.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ck_tile/flatmm_calls.hpp"
#include "ck_tile/flatmm_formats.hpp"
#include "flatmm.hpp"
#include "kiln/host/checks.hpp"
#include "kiln/moe.hpp"

namespace kiln::upstream {

inline FlatmmFormatName format_name(const flatmm_traits& traits) {
  return {traits.data_type, traits.warp_tile, FlatmmKernel::kDense, traits.native_layout};
}
inline FlatmmFormatName format_name(const grouped_flatmm_traits& traits) {
  return {traits.data_type, traits.warp_tile, FlatmmKernel::kGrouped};
}
inline FlatmmFormatName format_name(const moe_flatmm_traits& traits) {
  return {traits.data_type, traits.warp_tile, kernel_of(traits.kind), traits.native_layout};
}

// Null if there are none. `needed` of them will be read.
inline Status floats_of(const char* name, const ScalePointer& scales, std::int64_t needed,
                        const float*& data) {
  data = nullptr;
  if (scales.rows == -1) return {};
  if (scales.rows != 1 || scales.columns != 0 || !scales.holds_floats) {
    return {StatusCode::kUnsupported,
            std::string(name) + ": must be a FlatmmScalePointer<1> of floats, or <-1> for none"};
  }
  if (needed <= 0) return {};
  if (scales.ptr == nullptr)
    return invalid_argument(name, "is null; FlatmmScalePointer<-1> is none");
  if (scales.length != 1 && scales.length < needed) {
    return invalid_argument(name, "has the length " + std::to_string(scales.length) + ", but " +
                                      std::to_string(needed) + " are read");
  }
  data = static_cast<const float*>(scales.ptr);
  return {};
}

// Upstream's clients point at E8M0 bytes with several types.
inline Status check_mx_scales(const char* name, const ScalePointer& scales, bool is_mx) {
  if (is_mx ? scales.rows == 1 && scales.columns == kMxBlock : scales.rows == -1) return {};
  return invalid_argument(name, is_mx ? "must be a FlatmmScalePointer<1, 32> for an MX type"
                                      : "must be a FlatmmScalePointer<-1>: only B has MX scales");
}

template <class Args>
Status set_mx_scales(const FlatmmFormat& format, const Product& call, Args& native) {
  KILN_RETURN_IF_ERROR(check_mx_scales("scale_m", call.scale_m, format.has_mx_a()));
  KILN_RETURN_IF_ERROR(check_mx_scales("scale_n", call.scale_n, true));
  if (format.has_mx_a()) {
    // Here and below, nvcc 13 needs the type's name to compile such an assignment in a template.
    native.a_scales =
        ActivationScales<const float>{.scaling = Scaling::kMx,
                                      .mx_data = static_cast<const std::uint8_t*>(call.scale_m.ptr),
                                      .mx_layout = format.mx_scale_layout};
  }
  native.weight.format.scaling = Scaling::kMx;
  native.weight.mx_scales = static_cast<std::uint8_t*>(const_cast<void*>(call.scale_n.ptr));
  native.weight.mx_scale_layout = format.mx_scale_layout;
  return {};
}

// Sets the fields that GemmArgs and MoeGemmArgs share.
template <class Args>
Status set_operands(const FlatmmFormat& format, const Product& call, std::int64_t a_rows,
                    index_t groups, Args& native) {
  native.a = {format.a, call.a_ptr, call.stride_A};
  native.weight =
      PackedWeight{.format = {format.b},
                   .n = call.N,
                   .k = call.K,
                   .groups = groups,
                   .data = const_cast<void*>(call.b_ptr),  // A product only reads its weight.
                   .layout = format.layout};
  native.c = {format.c, call.c_ptr, call.stride_C};
  if (format.mx) return set_mx_scales(format, call, native);

  const float* a_scales = nullptr;
  const float* b_scales = nullptr;
  KILN_RETURN_IF_ERROR(floats_of("scale_m", call.scale_m, a_rows, a_scales));
  KILN_RETURN_IF_ERROR(floats_of("scale_n", call.scale_n, std::int64_t{groups} * call.N, b_scales));
  const auto scaling = [](const float* scales) {
    return scales != nullptr ? Scaling::kPerRow : Scaling::kNone;
  };
  native.a_scales = {scaling(a_scales), a_scales};
  native.weight.format.scaling = scaling(b_scales);
  native.weight.scales = const_cast<float*>(b_scales);
  return {};
}

inline Status append_product(const FlatmmFormat& format, const Product& call, Groups groups,
                             index_t group_count, std::vector<GemmArgs>& natives) {
  KILN_RETURN_IF_ERROR(host::check_at_least("k_batch", call.k_batch, 1));
  // Upstream's default of 1 asks for nothing, so it leaves the choice to Kiln.
  natives.push_back(
      {.m = call.M, .groups = groups, .split_k = call.k_batch == 1 ? 0 : call.k_batch});
  const std::int64_t copies = groups.grouping == Grouping::kMasked ? group_count : 1;
  return set_operands(format, call, copies * call.M, group_count, natives.back());
}

inline Status to_native(const flatmm_traits& traits, const Product& call, Stream /*stream*/,
                        std::vector<GemmArgs>& natives) {
  FlatmmFormat format;
  KILN_RETURN_IF_ERROR(resolve_flatmm_format(format_name(traits), call.c_ptr, format));
  KILN_RETURN_IF_ERROR(append_product(format, call, {}, 1, natives));
  if (traits.persistent) natives.back().schedule = GemmSchedule::kPersistent;
  return {};
}

inline Status check_group_count(const grouped_flatmm_traits& traits, index_t group_count) {
  if (traits.group_count == 0 || traits.group_count == group_count) return {};
  return invalid_argument("group_count", "is " + std::to_string(traits.group_count) +
                                             " in the traits, but " + std::to_string(group_count) +
                                             " in the arguments");
}

// What a caller who is used to upstream would leave out, and get a wrong result for.
inline Status check_contiguous(const grouped_flatmm_traits& traits, const GroupedProduct& call) {
  if (traits.group_count < 1) {
    return invalid_argument("group_count",
                            "the contiguous form needs it in the traits, at least 1");
  }
  const ScalePointer& scales = call.product.scale_n;
  if (scales.rows == 1 && scales.columns == 0 && scales.length == 1 && traits.group_count > 1) {
    return invalid_argument("scale_n", "needs its length: each group has N scales of its own");
  }
  return call.group_count == 1 ? Status{} : check_group_count(traits, call.group_count);
}

inline Status to_native(const grouped_flatmm_traits& traits, const GroupedProduct& call,
                        Stream /*stream*/, std::vector<GemmArgs>& natives) {
  const bool masked = call.grouping == Grouping::kMasked;
  KILN_RETURN_IF_ERROR(masked ? check_group_count(traits, call.group_count)
                              : check_contiguous(traits, call));
  FlatmmFormat format;
  KILN_RETURN_IF_ERROR(resolve_flatmm_format(format_name(traits), call.product.c_ptr, format));
  return append_product(format, call.product, {call.grouping, call.M_indices},
                        masked ? call.group_count : traits.group_count, natives);
}

inline Status stage_of(ck_tile::MoeFlatmmKind kind, MoeStage& stage) {
  using enum ck_tile::MoeFlatmmKind;
  switch (kind) {
    case kFFN_gemm1_split_k:
    case kFFN_gemm1_gate_only: stage = MoeStage::kGateOnly; return {};
    case kFFN_gemm1_gate_up: stage = MoeStage::kGateUp; return {};
    case kFFN_gemm2: stage = MoeStage::kDown; return {};
  }
  return invalid_argument("kind",
                          std::to_string(static_cast<int>(kind)) + " is not a MoeFlatmmKind");
}

// The zeros are multiplied like any other element.
inline Status check_padded_zeros(const char* name, index_t zeros, index_t size) {
  if (zeros == 0 || (zeros > 0 && zeros <= size)) return {};
  return invalid_argument(
      name, "must be from 0 to " + std::to_string(size) + ", but is " + std::to_string(zeros));
}

inline Status check_unsplit(index_t k_batch) {
  KILN_RETURN_IF_ERROR(host::check_at_least("k_batch", k_batch, 1));
  if (k_batch == 1) return {};
  return {StatusCode::kUnsupported,
          "k_batch: must be 1, as experts' sums are not split, but is " + std::to_string(k_batch)};
}

inline Status to_native(const moe_flatmm_traits& traits, const RoutedProduct& call,
                        Stream /*stream*/, std::vector<MoeGemmArgs>& natives) {
  const Product& product = call.product;
  MoeGemmArgs& native = natives.emplace_back();
  FlatmmFormat format;
  KILN_RETURN_IF_ERROR(resolve_flatmm_format(format_name(traits), product.c_ptr, format));
  KILN_RETURN_IF_ERROR(stage_of(traits.kind, native.stage));
  KILN_RETURN_IF_ERROR(check_unsplit(product.k_batch));
  KILN_RETURN_IF_ERROR(check_padded_zeros("n_padded_zeros", call.n_padded_zeros, product.N));
  KILN_RETURN_IF_ERROR(check_padded_zeros("k_padded_zeros", call.k_padded_zeros, product.K));
  const float* bias = nullptr;
  const bool bare = traits.kind == ck_tile::MoeFlatmmKind::kFFN_gemm1_split_k;
  if (bare && call.exp_bias.rows != -1 && call.exp_bias.ptr != nullptr) {
    return invalid_argument("exp_bias", "is given, but kFFN_gemm1_split_k adds no bias");
  }
  const std::int64_t biases = bare ? 0 : std::int64_t{call.NumExperts} * product.N;
  KILN_RETURN_IF_ERROR(floats_of("exp_bias", call.exp_bias, biases, bias));
  const bool down = native.stage == MoeStage::kDown;
  const auto* weights = down ? static_cast<const float*>(call.p_sorted_expert_weights) : nullptr;
  if (down && weights == nullptr && product.M > 0) {
    return invalid_argument("p_sorted_expert_weights", "is null");
  }

  native.tokens = call.NumTokens;
  native.top_k = call.TopK;
  native.sorted = {traits.block_m,           product.M,           call.p_sorted_token_ids,
                   call.p_sorted_expert_ids, call.p_max_token_id, weights};
  if (bias != nullptr) native.bias = {DataType::kFp32, bias, product.N};
  if (!down) native.activation = bare ? Activation{ActivationKind::kNone} : traits.activation;
  return set_operands(format, product, std::int64_t{call.NumTokens} * (down ? call.TopK : 1),
                      call.NumExperts, native);
}

}  // namespace kiln::upstream

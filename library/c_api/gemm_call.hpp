// What the C ABI's GEMM and its mixtures of experts share.
#pragma once

#include <cstdint>
#include <string>

#include "boundary.hpp"
#include "call.hpp"
#include "kiln/gemm_instances.hpp"
#include "kiln/kiln.h"

namespace kiln::c_api {

template <class Matrix>
auto to_matrix(const Matrix& matrix) {
  return MatrixView{static_cast<DataType>(matrix.dtype), matrix.data, matrix.row_stride};
}

template <class Float = const float>
ActivationScales<Float> to_scales(const kiln_activation_scales& c, const kiln_mx_options& mx) {
  const bool is_mx = c.scaling == KILN_SCALING_MX;
  ActivationScales<Float> scales{.scaling = static_cast<Scaling>(c.scaling),
                                 .data = is_mx ? nullptr : static_cast<Float*>(c.data),
                                 .row_stride = c.row_stride,
                                 .block_stride = c.block_stride,
                                 .mx_data = is_mx ? static_cast<std::uint8_t*>(c.data) : nullptr};
  if (mx.scale_layout != 0) scales.mx_layout = static_cast<MxScaleLayout>(mx.scale_layout);
  return scales;
}

// For a single product.
inline Status check_no_rule(const kiln_mx_options& mx) {
  if (mx.scale_rule == 0) return {};
  return invalid_argument("mx.scale_rule", "is set, but a product rounds nothing to MX");
}

inline Status to_weight(const char* name, const kiln_packed_weight& c, PackedWeight& weight) {
  const bool is_mx = c.scaling == KILN_SCALING_MX;
  if (c.mx_scale_layout != 0 && !is_mx) {
    return invalid_argument(std::string(name) + ".mx_scale_layout", "is for KILN_SCALING_MX");
  }
  weight = {
      .format = {static_cast<DataType>(c.dtype), static_cast<Scaling>(c.scaling)},
      .n = c.n,
      .k = c.k,
      .groups = c.groups == 0 ? 1 : c.groups,
      .data = c.data,
      .scales = is_mx ? nullptr : static_cast<float*>(c.scales),
      .layout = c.layout == 0 ? WeightLayout::kStripes16 : static_cast<WeightLayout>(c.layout),
      .layout_version = c.layout_version,
      .mx_scales = is_mx ? static_cast<std::uint8_t*>(c.scales) : nullptr};
  if (c.mx_scale_layout != 0)
    weight.mx_scale_layout = static_cast<MxScaleLayout>(c.mx_scale_layout);
  return {};
}

inline Status refuse_general(const std::string& what) {
  return {StatusCode::kUnsupported,
          "pipeline: only a single product can ask for a general instance, not " + what};
}

}  // namespace kiln::c_api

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
ActivationScales<Float> to_scales(const kiln_activation_scales& scales) {
  return {static_cast<Scaling>(scales.scaling), static_cast<Float*>(scales.data), scales.row_stride,
          scales.block_stride};
}

inline Workspace to_workspace(const kiln_workspace& workspace) {
  return {workspace.data, workspace.bytes};
}

inline Pipeline to_pipeline(std::int32_t pipeline) {
  return pipeline == KILN_PIPELINE_GENERAL ? Pipeline::kV2 : static_cast<Pipeline>(pipeline);
}

inline Status to_weight(const char* name, const kiln_packed_weight& c, PackedWeight& weight) {
  if (c.reserved != 0) {
    return {StatusCode::kUnsupported,
            std::string(name) + ": sets a field that is newer than this library"};
  }
  weight = {
      .format = {static_cast<DataType>(c.dtype), static_cast<Scaling>(c.scaling)},
      .n = c.n,
      .k = c.k,
      .groups = c.groups == 0 ? 1 : c.groups,
      .data = c.data,
      .scales = static_cast<float*>(c.scales),
      .layout = c.layout == 0 ? WeightLayout::kStripes16 : static_cast<WeightLayout>(c.layout),
      .layout_version = c.layout_version};
  return {};
}

inline Status refuse_general(const std::string& what) {
  return {StatusCode::kUnsupported,
          "pipeline: only a single product can ask for a general instance, not " + what};
}

}  // namespace kiln::c_api

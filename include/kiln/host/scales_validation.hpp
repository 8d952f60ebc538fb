// Checks the scales of activations, which a product reads and quantize() writes. Every refusal
// starts with the name of the field at fault.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>

#include "kiln/host/pack_validation.hpp"

namespace kiln::host {

inline ActivationScales<const float> as_input(const ActivationScales<float>& scales) {
  return {scales.scaling,      scales.data,    scales.row_stride,
          scales.block_stride, scales.mx_data, scales.mx_layout};
}

struct ScalesOfRows {
  ActivationScales<const float> scales;
  std::int64_t rows;
  int k;
  // What the call knows them by, and their two pointers.
  const char* name;
  const char* data_name;
  const char* mx_data_name;

  bool is_mx() const { return scales.scaling == Scaling::kMx; }
  bool is_tiled() const { return scales.mx_layout != MxScaleLayout::kStrided; }

  int per_row() const {
    if (is_mx()) return k / kMxBlock;
    if (scales.scaling == Scaling::kPerBlock) return ceil_div(k, kScaleBlock);
    return scales.scaling == Scaling::kPerRow ? 1 : 0;
  }

  std::array<Axis, 2> axes() const {
    return {{{"block_stride", scales.block_stride, per_row()},
             {"row_stride", scales.row_stride, rows}}};
  }

  // All but the pointer that the scaling uses.
  Status check_fields() const {
    KILN_RETURN_IF_ERROR(
        within(name, check_unused_scales("data", scales.data, "mx_data", scales.mx_data,
                                         std::string(name) + ".scaling", scales.scaling)));
    KILN_RETURN_IF_ERROR(within(name, check_layout()));
    return within(name, check_strides(axes()));
  }

  NamedPointer pointer(bool required) const {
    if (is_mx()) return {mx_data_name, scales.mx_data, is_tiled() ? 4 : 1, required};
    return {data_name, scales.data, 4, required && scales.scaling != Scaling::kNone};
  }

  // Its runs lie along the finer of the two strides.
  Region region() const {
    const NamedPointer first = pointer(false);
    if (first.pointer == nullptr || rows == 0 || per_row() == 0) return {first.name, nullptr, 0};
    if (is_tiled())
      return {first.name, first.pointer, MxScaleOffsets::of(scales, k).tile_bytes(rows)};
    auto [fine, coarse] = axes();
    if (fine.size > 1 && std::abs(fine.stride) > std::abs(coarse.stride)) std::swap(fine, coarse);
    const int bytes = is_mx() ? 1 : 4;
    Region region = span_region(first.name, first.pointer, 8 * bytes, {&fine, 1});
    region.runs = coarse.size;
    region.stride_bytes = coarse.stride * bytes;
    return region;
  }

 private:
  Status check_layout() const {
    if (!is_tiled()) return {};
    if (!is_mx()) return invalid_argument("mx_layout", "is for MX scales");
    if (!is_tiling(scales.mx_layout)) {
      return invalid_argument("mx_layout", "must be strided, or tiles of 4 or 8 blocks");
    }
    const char* unused = "is given, but tiles of MX scales have no strides";
    if (scales.block_stride != 0) return invalid_argument("block_stride", unused);
    const bool is_blank = scales.row_stride == 0 || scales.row_stride == 1;
    return is_blank ? Status{} : invalid_argument("row_stride", unused);
  }
};

}  // namespace kiln::host

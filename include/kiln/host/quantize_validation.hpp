// Checks a call of quantize(). Every refusal starts with the name of the field at fault.
#pragma once

#include <array>
#include <string>

#include "kiln/host/gemm_validation.hpp"

namespace kiln::host {

// Of one row.
inline int count_scales(const QuantizeArgs& args) {
  if (args.scales.scaling == Scaling::kPerBlock) return ceil_div(args.k, kScaleBlock);
  return args.scales.scaling == Scaling::kPerRow ? 1 : 0;
}

inline bool has_no_output(const QuantizeArgs& args) {
  return args.m == 0 || (args.k == 0 && count_scales(args) == 0);
}

inline std::array<NamedPointer, 3> pointers_of(const QuantizeArgs& args) {
  const bool has_elements = args.m > 0 && args.k > 0;
  return {{{"source.data", args.source.data, bytes_of(args.source.dtype), has_elements},
           {"values.data", args.values.data, 1, has_elements},
           {"scales.data", args.scales.data, 4, args.m > 0 && count_scales(args) > 0}}};
}

inline Status check_outputs(const QuantizeArgs& args) {
  KILN_RETURN_IF_ERROR(check_stride("source.row_stride", args.source.row_stride, args.m));
  KILN_RETURN_IF_ERROR(check_stride("values.row_stride", args.values.row_stride, args.m));
  KILN_RETURN_IF_ERROR(
      check_no_overlap<1>({{{"values.row_stride", args.values.row_stride, args.m}}}, args.k));
  const Region source = matrix_region("source.data", args.source, args.m, args.k);
  const Region values = matrix_region("values.data", args.values, args.m, args.k);
  KILN_RETURN_IF_ERROR(check_apart(values, {source}));
  if (args.scales.scaling == Scaling::kNone) return {};

  const std::array<Axis, 2> axes{
      {{"scales.block_stride", args.scales.block_stride, count_scales(args)},
       {"scales.row_stride", args.scales.row_stride, args.m}}};
  for (const Axis& axis : axes) {
    KILN_RETURN_IF_ERROR(check_stride(axis.name, axis.stride, axis.size));
  }
  KILN_RETURN_IF_ERROR(check_no_overlap(axes, 1));
  const auto& [scaling, data, row_stride, block_stride, mx_data, mx_layout] = args.scales;
  Region scales = scales_region(
      GemmOperands{.a_scales = {scaling, data, row_stride, block_stride, mx_data, mx_layout},
                   .weight = {.k = args.k},
                   .a_rows = args.m});
  scales.name = "scales.data";
  return check_apart(scales, {source, values});
}

inline Status validate(const QuantizeArgs& args) {
  KILN_RETURN_IF_ERROR(check_at_least("m", args.m, 0));
  KILN_RETURN_IF_ERROR(check_at_least("k", args.k, 0));
  KILN_RETURN_IF_ERROR(check_limit("k", args.k, kMaxWeightSize));
  KILN_RETURN_IF_ERROR(check_limit("m", args.m, kMaxSpan / std::max(args.k, 1)));
  KILN_RETURN_IF_ERROR(check_wide_type("source.dtype", args.source.dtype));
  KILN_RETURN_IF_ERROR(check_data_type("values.dtype", args.values.dtype));
  if (bytes_of(args.values.dtype) != 1) {
    return invalid_argument(
        "values.dtype", "must be an 8-bit type, but is " + std::string(name_of(args.values.dtype)));
  }
  KILN_RETURN_IF_ERROR(check_scaling("scales.scaling", args.scales.scaling));
  if (args.scales.scaling == Scaling::kNone && args.scales.data != nullptr) {
    return invalid_argument("scales.data", "is given, but scales.scaling is none");
  }
  if (has_no_output(args)) return {};
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));
  return check_outputs(args);
}

}  // namespace kiln::host

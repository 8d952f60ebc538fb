// Checks a call of quantize(). Every refusal starts with the name of the field at fault.
#pragma once

#include <array>
#include <string>

#include "kiln/host/gemm_validation.hpp"

namespace kiln::host {

inline ScalesOfRows scales_of(const QuantizeArgs& args) {
  return {as_input(args.scales), args.m, args.k, "scales", "scales.data", "scales.mx_data"};
}

inline bool has_no_output(const QuantizeArgs& args) {
  return args.m == 0 || (args.k == 0 && scales_of(args).per_row() == 0);
}

inline std::array<NamedPointer, 3> pointers_of(const QuantizeArgs& args) {
  const bool has_elements = args.m > 0 && args.k > 0;
  return {{{"source.data", args.source.data, bytes_of(args.source.dtype), has_elements},
           {"values.data", args.values.data, 1, has_elements},
           scales_of(args).pointer(!has_no_output(args))}};
}

inline Status check_outputs(const QuantizeArgs& args) {
  const std::int64_t stride = args.values.row_stride;
  KILN_RETURN_IF_ERROR(check_stride("source.row_stride", args.source.row_stride, args.m));
  KILN_RETURN_IF_ERROR(check_stride("values.row_stride", stride, args.m));
  KILN_RETURN_IF_ERROR(check_whole_bytes("values.row_stride", stride, args.values.dtype));
  KILN_RETURN_IF_ERROR(check_no_overlap<1>({{{"values.row_stride", stride, args.m}}}, args.k));
  const Region source = matrix_region("source.data", args.source, args.m, args.k);
  const Region values = matrix_region("values.data", args.values, args.m, args.k);
  KILN_RETURN_IF_ERROR(check_apart(values, {source}));
  if (args.scales.scaling == Scaling::kNone) return {};

  const ScalesOfRows scales = scales_of(args);
  if (!scales.is_tiled())
    KILN_RETURN_IF_ERROR(within("scales", check_no_overlap(scales.axes(), 1)));
  return check_apart(scales.region(), {source, values});
}

inline Status validate(const QuantizeArgs& args) {
  KILN_RETURN_IF_ERROR(check_at_least("m", args.m, 0));
  KILN_RETURN_IF_ERROR(check_at_least("k", args.k, 0));
  KILN_RETURN_IF_ERROR(check_limit("k", args.k, kMaxWeightSize));
  KILN_RETURN_IF_ERROR(check_limit("m", args.m, kMaxSpan / std::max(args.k, 1)));
  KILN_RETURN_IF_ERROR(check_wide_type("source.dtype", args.source.dtype));
  KILN_RETURN_IF_ERROR(check_element_type("values.dtype", args.values.dtype, args.scales.scaling));
  if (bytes_of(args.values.dtype) != 1) {
    return invalid_argument(
        "values.dtype", "must be an 8-bit type, but is " + std::string(name_of(args.values.dtype)));
  }
  KILN_RETURN_IF_ERROR(check_scaling("scales.scaling", args.scales.scaling));
  const ScalesOfRows scales = scales_of(args);
  if (scales.is_mx()) KILN_RETURN_IF_ERROR(check_whole_blocks("k", args.k));
  KILN_RETURN_IF_ERROR(scales.check_fields());
  KILN_RETURN_IF_ERROR(check_scale_rule(args.scale_rule, scales.is_mx()));
  if (has_no_output(args)) return {};
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));
  return check_outputs(args);
}

}  // namespace kiln::host

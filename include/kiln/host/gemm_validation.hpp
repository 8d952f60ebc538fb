// Checks a GEMM call. Every refusal starts with the name of the field at fault.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "kiln/gemm.hpp"
#include "kiln/host/checks.hpp"
#include "kiln/host/pack_validation.hpp"
#include "kiln/host/regions.hpp"
#include "kiln/host/scales_validation.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln::host {

// What a dense, a grouped and a routed product have alike.
struct GemmOperands {
  MatrixView<const void> a{};
  ActivationScales<const float> a_scales{};
  PackedWeight weight{};
  MatrixView<void> c{};
  GemmBias bias{};
  Workspace workspace{};
  std::int64_t a_rows = 0;
  std::int64_t c_rows = 0;
  std::int64_t c_columns = 0;
  // Composable Kernel's mixture of experts scales its tokens and channels in every type.
  bool scales_16_bit_rows = false;
};

inline constexpr std::int32_t kMaxGemmRows = kMaxWeightSize;

inline bool mixes_ocp_and_fnuz(DataType first, DataType second) {
  return bytes_of(first) == 1 && bytes_of(second) == 1 && is_fnuz(first) != is_fnuz(second);
}

// Whether one MX type can multiply another.
inline bool mx_types_pair(DataType a, DataType weight) {
  return (a == DataType::kE2m3) == (weight == DataType::kE2m3);
}

// Of an 8-bit type.
inline std::string name_and_kind(DataType type) {
  return std::string(name_of(type)) + (is_fnuz(type) ? " (FNUZ)" : " (OCP)");
}

// `name` is that of A's type.
inline Status check_type_pair(const char* name, DataType a, DataType weight) {
  KILN_RETURN_IF_ERROR(check_data_type(name, a));
  if (a == weight || (bytes_of(a) == 2 && bytes_of(weight) == 1)) return {};
  const auto spelled = [&](DataType type) {
    return mixes_ocp_and_fnuz(a, weight) ? name_and_kind(type) : std::string(name_of(type));
  };
  return invalid_argument(name, "is " + spelled(a) + ", but a weight of " + spelled(weight) +
                                    " takes its own type" +
                                    (bytes_of(weight) == 1 ? ", fp16 or bf16" : " alone"));
}

// As the docs and the instances call it.
inline std::string format_name(DataType type, Scaling scaling) {
  return scaling == Scaling::kMx ? "mxfp" + std::to_string(bits_of(type))
                                 : std::string(name_of(type));
}

// Of a call in which A or the weight is MX.
inline Status check_mx_pair(const GemmOperands& call) {
  const DataType a = call.a.dtype;
  const Scaling scaling = call.a_scales.scaling;
  const std::string weight = format_name(call.weight.format.dtype, call.weight.format.scaling);
  KILN_RETURN_IF_ERROR(check_element_type("a.dtype", a, scaling));
  if (!is_mx(call.weight)) {
    return invalid_argument("a_scales.scaling", "is MX, but the weight is " + weight + ", not MX");
  }
  if (scaling == Scaling::kMx ? mx_types_pair(a, call.weight.format.dtype) : bytes_of(a) == 2) {
    if (scaling == Scaling::kMx || scaling == Scaling::kNone) return {};
    return invalid_argument("a_scales.scaling", "must be none or MX with a weight of " + weight);
  }
  const bool is_fp6 = call.weight.format.dtype == DataType::kE2m3;
  return invalid_argument("a.dtype", "is " + format_name(a, scaling) + ", but a weight of " +
                                         weight + " takes fp16, bf16" +
                                         (is_fp6 ? " or mxfp6" : ", mxfp8 or mxfp4"));
}

inline Status check_wide_type(const char* name, DataType type) {
  if (bits_of(type) >= 8) KILN_RETURN_IF_ERROR(check_data_type(name, type));
  if (bytes_of(type) > 1) return {};
  return invalid_argument(name, "must be fp16, bf16 or fp32, but is " + std::string(name_of(type)));
}

// What the choice of an instance depends on. The pointers may still be null.
inline Status check_types_and_shape(const GemmOperands& call) {
  const auto needs_8_bits = [&](Scaling scaling) {
    return scaling != Scaling::kNone && !(scaling == Scaling::kPerRow && call.scales_16_bit_rows);
  };
  PackedWeight weight = call.weight;
  if (!needs_8_bits(weight.format.scaling)) weight.format.scaling = Scaling::kNone;
  KILN_RETURN_IF_ERROR(check_weight_shape("weight", weight));
  KILN_RETURN_IF_ERROR(is_mx(weight) || call.a_scales.scaling == Scaling::kMx
                           ? check_mx_pair(call)
                           : check_type_pair("a.dtype", call.a.dtype, weight.format.dtype));
  KILN_RETURN_IF_ERROR(check_scaling("a_scales.scaling", call.a_scales.scaling));
  if (needs_8_bits(call.a_scales.scaling) && bytes_of(call.a.dtype) != 1) {
    return invalid_argument("a_scales.scaling",
                            "is for 8-bit types, but A is " + std::string(name_of(call.a.dtype)));
  }
  KILN_RETURN_IF_ERROR(check_wide_type("c.dtype", call.c.dtype));
  return call.bias.data == nullptr ? Status{} : check_wide_type("bias.dtype", call.bias.dtype);
}

inline ScalesOfRows scales_of(const GemmOperands& call) {
  return {call.a_scales, call.a_rows,     call.weight.k,
          "a_scales",    "a_scales.data", "a_scales.mx_data"};
}

inline Status check_strides(const GemmOperands& call) {
  KILN_RETURN_IF_ERROR(check_stride("a.row_stride", call.a.row_stride, call.a_rows));
  KILN_RETURN_IF_ERROR(check_whole_bytes("a.row_stride", call.a.row_stride, call.a.dtype));
  KILN_RETURN_IF_ERROR(check_stride("bias.row_stride", call.bias.row_stride, call.weight.groups));
  KILN_RETURN_IF_ERROR(check_stride("c.row_stride", call.c.row_stride, call.c_rows));
  return check_no_overlap<1>({{{"c.row_stride", call.c.row_stride, call.c_rows}}},
                             static_cast<double>(call.c_columns));
}

inline std::array<NamedPointer, 7> pointers_of(const GemmOperands& call) {
  const bool reads_a = call.a_rows > 0 && !is_empty(call.weight);
  // Apart from the list, in which it would crash nvcc 13.
  const NamedPointer weight_scales =
      is_mx(call.weight) ? NamedPointer{"weight.mx_scales", call.weight.mx_scales, 16, false}
                         : NamedPointer{"weight.scales", call.weight.scales, 4, false};
  return {{{"a.data", call.a.data, bytes_of(call.a.dtype), reads_a},
           scales_of(call).pointer(reads_a),
           {"weight.data", call.weight.data, 16, false},
           weight_scales,
           {"c.data", call.c.data, bytes_of(call.c.dtype), call.c_rows > 0 && call.c_columns > 0},
           {"bias.data", call.bias.data, bytes_of(call.bias.dtype), false},
           {"workspace.data", call.workspace.data, 16, false}}};
}

inline Region c_region(const GemmOperands& call) {
  return matrix_region("c.data", call.c, call.c_rows, call.c_columns);
}

inline Status check_not_overwritten(const GemmOperands& call,
                                    std::initializer_list<Region> inputs) {
  KILN_RETURN_IF_ERROR(check_apart(c_region(call), inputs));
  return check_apart(workspace_region(call.workspace), inputs);
}

// A workspace that is not required may be empty, but not merely small.
inline Status check_room(const Workspace& workspace, std::size_t needed, bool required) {
  if (workspace.data == nullptr && workspace.bytes > 0) {
    return invalid_argument("workspace.data", "is null, but the size is not zero");
  }
  if (workspace.bytes >= needed || (workspace.bytes == 0 && !required)) return {};
  return invalid_argument("workspace.bytes", "must be at least " + std::to_string(needed) +
                                                 ", but is " + std::to_string(workspace.bytes));
}

inline Status check_operands(const GemmOperands& call) {
  const PackedWeight& weight = call.weight;
  KILN_RETURN_IF_ERROR(check_types_and_shape(call));
  KILN_RETURN_IF_ERROR(check_weight_pointers("weight", weight));
  KILN_RETURN_IF_ERROR(scales_of(call).check_fields());
  KILN_RETURN_IF_ERROR(check_room(call.workspace, 0, false));
  KILN_RETURN_IF_ERROR(check_strides(call));
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(call)));
  KILN_RETURN_IF_ERROR(check_apart(workspace_region(call.workspace), {c_region(call)}));
  return check_not_overwritten(
      call, {matrix_region("a.data", call.a, call.a_rows, weight.k), scales_of(call).region(),
             data_region("weight.data", weight),
             scales_region("weight.scales", "weight.mx_scales", weight),
             matrix_region("bias.data", call.bias, weight.groups, weight.n)});
}

inline bool has_no_output(const GemmArgs& args) { return args.m == 0 || args.weight.n == 0; }

// The rows of A and of C.
inline std::int64_t rows_of(const GemmArgs& args) {
  return std::int64_t{args.m} *
         (args.groups.grouping == Grouping::kMasked ? args.weight.groups : 1);
}

inline GemmOperands operands_of(const GemmArgs& args) {
  return {args.a,         args.a_scales, args.weight,   args.c,       args.bias,
          args.workspace, rows_of(args), rows_of(args), args.weight.n};
}

inline std::array<NamedPointer, 8> pointers_of(const GemmArgs& args) {
  const bool reads_indices = args.groups.grouping != Grouping::kNone && !has_no_output(args);
  return joined<7, 1>(pointers_of(operands_of(args)),
                      {{{"groups.indices", args.groups.indices, 4, reads_indices}}});
}

inline Status check_grouping(const GemmArgs& args) {
  const auto [grouping, indices] = args.groups;
  if (grouping < Grouping::kNone || grouping > Grouping::kMasked) {
    return invalid_argument("groups.grouping", "must be none, ends, row indices or masked");
  }
  if (grouping == Grouping::kMasked)
    return check_limit("m", args.m, kMaxGemmRows / args.weight.groups);
  if (grouping != Grouping::kNone) return {};
  if (args.weight.groups > 1) {
    return invalid_argument("groups.grouping", "is none, but the weight has " +
                                                   std::to_string(args.weight.groups) + " groups");
  }
  if (indices == nullptr) return {};
  return invalid_argument("groups.indices", "is given, but the grouping is none");
}

// All that gemm_workspace_bytes() needs to be right.
inline Status validate_shape(const GemmArgs& args) {
  KILN_RETURN_IF_ERROR(check_at_least("m", args.m, 0));
  KILN_RETURN_IF_ERROR(check_limit("m", args.m, kMaxGemmRows));
  KILN_RETURN_IF_ERROR(check_types_and_shape(operands_of(args)));
  KILN_RETURN_IF_ERROR(check_grouping(args));
  KILN_RETURN_IF_ERROR(check_limit("m", rows_of(args), kMaxSpan / std::max(args.weight.n, 1)));
  KILN_RETURN_IF_ERROR(check_at_least("split_k", args.split_k, 0));
  KILN_RETURN_IF_ERROR(check_limit("split_k", args.split_k, kMaxSplitK));
  if (args.schedule < GemmSchedule::kAuto || args.schedule > GemmSchedule::kPersistent) {
    return invalid_argument("schedule", "must be auto, tile per block or persistent");
  }
  return check_pipeline(args.pipeline);
}

inline Status validate(const GemmArgs& args) {
  KILN_RETURN_IF_ERROR(validate_shape(args));
  const GemmOperands operands = operands_of(args);
  KILN_RETURN_IF_ERROR(check_operands(operands));
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));
  const bool by_rows = args.groups.grouping == Grouping::kRowIndices;
  const std::int64_t indices = by_rows ? args.m : args.weight.groups;
  return check_not_overwritten(operands, {{"groups.indices", args.groups.indices, indices * 4}});
}

}  // namespace kiln::host

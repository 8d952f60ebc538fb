// Checks a packed weight, and a call that packs or unpacks one. Every refusal starts with the name
// of the field at fault.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "kiln/host/checks.hpp"
#include "kiln/host/regions.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln::host {

// Rows and columns, with their padding and a tile more, are counted in 32 bits.
inline constexpr std::int32_t kMaxWeightSize = 1 << 30;

// A refusal of one of the fields of `owner`, under its whole name.
inline Status within(const char* owner, const Status& status) {
  if (status.ok()) return {};
  return {status.code(), std::string(owner) + '.' + status.message()};
}

inline bool is_empty(const PackedWeight& weight) { return weight.n == 0 || weight.k == 0; }

inline Status check_scaling(const char* name, Scaling scaling) {
  if (scaling >= Scaling::kNone && scaling <= Scaling::kPerBlock) return {};
  return invalid_argument(name, std::to_string(static_cast<int>(scaling)) + " is not a scaling");
}

inline Status check_weight_format(const PackedWeight& weight) {
  const auto [dtype, scaling] = weight.format;
  KILN_RETURN_IF_ERROR(check_data_type("format.dtype", dtype));
  KILN_RETURN_IF_ERROR(check_scaling("format.scaling", scaling));
  if (dtype == DataType::kFp32) {
    return invalid_argument("format.dtype", "must be fp16, bf16 or an 8-bit type, but is fp32");
  }
  const auto needs_8_bits = [&](const char* name) {
    return invalid_argument(
        name, "is for 8-bit types, but the weight is " + std::string(name_of(weight.format.dtype)));
  };
  if (bytes_of(dtype) != 1 && scaling != Scaling::kNone) return needs_8_bits("format.scaling");
  if (weight.layout_version != kWeightLayoutVersion) {
    return invalid_argument("layout_version", "is " + std::to_string(weight.layout_version) +
                                                  ", but this build reads version " +
                                                  std::to_string(kWeightLayoutVersion));
  }
  if (weight.layout < WeightLayout::kStripes16 || weight.layout > WeightLayout::kStripes16Narrow) {
    return invalid_argument(
        "layout", std::to_string(static_cast<int>(weight.layout)) + " is not a weight layout");
  }
  if (weight.layout == WeightLayout::kStripes16Narrow && bytes_of(dtype) != 1) {
    return needs_8_bits("layout");
  }
  return {};
}

inline Status check_weight_sizes(const PackedWeight& weight) {
  KILN_RETURN_IF_ERROR(check_at_least("n", weight.n, 0));
  KILN_RETURN_IF_ERROR(check_at_least("k", weight.k, 0));
  KILN_RETURN_IF_ERROR(check_at_least("groups", weight.groups, 1));
  KILN_RETURN_IF_ERROR(check_limit("n", weight.n, kMaxWeightSize));
  KILN_RETURN_IF_ERROR(check_limit("k", weight.k, kMaxWeightSize));
  const PackedLayout layout = PackedLayout::of(weight);
  const std::int64_t rows = std::max<std::int64_t>(layout.rows, 1);
  KILN_RETURN_IF_ERROR(check_limit("k", weight.k, kMaxSpan / rows));
  return check_limit("groups", weight.groups, kMaxSpan / rows / std::max(weight.k, 1));
}

// All but its pointers. `name` is what the call knows the weight by.
inline Status check_weight_shape(const char* name, const PackedWeight& weight) {
  KILN_RETURN_IF_ERROR(within(name, check_weight_format(weight)));
  return within(name, check_weight_sizes(weight));
}

inline std::size_t count_scales(const PackedWeight& weight) {
  return weight.groups * ScaleLayout::of(weight).group_scales();
}

inline Status check_weight_pointers(const char* name, const PackedWeight& weight,
                                    bool needs_scales = true) {
  if (weight.format.scaling == Scaling::kNone && weight.scales != nullptr) {
    return within(name, invalid_argument("scales", "is given, but format.scaling is none"));
  }
  const std::array<NamedPointer, 2> pointers{
      {{"data", weight.data, 16, !is_empty(weight)},
       {"scales", weight.scales, 4, needs_scales && count_scales(weight) > 0}}};
  return within(name, check_pointers(pointers));
}

inline std::size_t count_packed_bytes(const PackedWeight& weight) {
  return weight.groups * PackedLayout::of(weight).group_elements() * bytes_of(weight.format.dtype);
}

inline Region data_region(const char* name, const PackedWeight& weight) {
  return {name, weight.data, static_cast<std::int64_t>(count_packed_bytes(weight))};
}

inline Region scales_region(const char* name, const PackedWeight& weight) {
  return {name, weight.scales, static_cast<std::int64_t>(count_scales(weight) * sizeof(float))};
}

// From an array's lowest element to its highest. No axis is empty.
inline Region span_region(const char* name, const void* data, int element_bytes,
                          std::span<const Axis> axes) {
  const char* lowest = static_cast<const char*>(data);
  std::int64_t bytes = element_bytes;
  for (const Axis& axis : axes) {
    const std::int64_t reach = axis.stride * (axis.size - 1) * element_bytes;
    lowest += std::min<std::int64_t>(reach, 0);
    bytes += std::abs(reach);
  }
  return {name, lowest, bytes};
}

template <class Data>
inline constexpr const char* kPlainData =
    std::is_const_v<Data> ? "source.data" : "destination.data";

// Of a call that packs, or with `Data` void unpacks.
template <class Data>
Status validate(const PlainWeight<Data>& plain, const PackedWeight& packed) {
  const char* name = std::is_const_v<Data> ? "source" : "destination";
  KILN_RETURN_IF_ERROR(check_weight_shape("packed", packed));
  KILN_RETURN_IF_ERROR(within(name, check_data_type("dtype", plain.dtype)));
  const bool converts = plain.dtype != packed.format.dtype;
  if (converts && bytes_of(plain.dtype) == 1) {
    return within(name,
                  invalid_argument("dtype", "must be fp16, bf16, fp32 or packed's own " +
                                                std::string(name_of(packed.format.dtype)) +
                                                ", but is " + std::string(name_of(plain.dtype))));
  }
  KILN_RETURN_IF_ERROR(check_weight_pointers("packed", packed, converts));
  if (is_empty(packed)) return {};
  const NamedPointer data{"data", plain.data, bytes_of(plain.dtype), true};
  KILN_RETURN_IF_ERROR(within(name, check_pointers({&data, 1})));

  const std::array<Axis, 3> axes{{{"column_stride", plain.column_stride, packed.k},
                                  {"row_stride", plain.row_stride, packed.n},
                                  {"group_stride", plain.group_stride, packed.groups}}};
  for (const Axis& axis : axes) {
    KILN_RETURN_IF_ERROR(within(name, check_stride(axis.name, axis.stride, axis.size)));
  }
  const Region elements = span_region(kPlainData<Data>, plain.data, bytes_of(plain.dtype), axes);
  const Region packed_data = data_region("packed.data", packed);
  const Region scales = scales_region("packed.scales", packed);
  if constexpr (std::is_const_v<Data>) {
    KILN_RETURN_IF_ERROR(check_apart(packed_data, {elements, scales}));
    return converts ? check_apart(scales, {elements}) : Status{};
  } else {
    KILN_RETURN_IF_ERROR(within(name, check_no_overlap(axes, 1)));
    return check_apart(elements, {packed_data, scales});
  }
}

}  // namespace kiln::host

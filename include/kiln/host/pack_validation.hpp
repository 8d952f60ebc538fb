// Checks a packed weight, and a call that packs or unpacks one. Every refusal starts with the name
// of the field at fault.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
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

inline bool is_mx(const PackedWeight& weight) { return weight.format.scaling == Scaling::kMx; }

inline bool is_tiling(MxScaleLayout layout) {
  return layout == MxScaleLayout::kTiles4 || layout == MxScaleLayout::kTiles8;
}

inline Status check_scaling(const char* name, Scaling scaling) {
  if (scaling >= Scaling::kNone && scaling <= Scaling::kMx) return {};
  return invalid_argument(name, std::to_string(static_cast<int>(scaling)) + " is not a scaling");
}

// Of elements that have this scaling.
inline Status check_element_type(const char* name, DataType type, Scaling scaling) {
  if (scaling == Scaling::kMx && std::ranges::count(kMxDataTypes, type) > 0) return {};
  KILN_RETURN_IF_ERROR(check_data_type(name, type));
  if (scaling != Scaling::kMx) return {};
  return invalid_argument(
      name, "must be e4m3, e2m3 or e2m1 to have MX scales, but is " + std::string(name_of(type)));
}

inline Status check_whole_blocks(const char* name, std::int32_t k) {
  if (k % kMxBlock == 0) return {};
  return invalid_argument(name, "must be a multiple of 32 for MX, but is " + std::to_string(k));
}

inline Status check_scale_rule(MxScaleRule rule, bool rounds_to_mx) {
  if (rule == MxScaleRule::kOcp) return {};
  if (rule != MxScaleRule::kRoundUp)
    return invalid_argument("scale_rule", "must be OCP or round up");
  if (rounds_to_mx) return {};
  return invalid_argument("scale_rule", "is given, but this call rounds nothing to MX");
}

// Refuses a pointer to scales of a kind that the scaling does not have.
inline Status check_unused_scales(const char* floats_name, const void* floats,
                                  const char* bytes_name, const void* bytes,
                                  const std::string& scaling_name, Scaling scaling) {
  const bool mx = scaling == Scaling::kMx;
  if (floats != nullptr && (mx || scaling == Scaling::kNone)) {
    return invalid_argument(
        floats_name,
        "is given, but " + scaling_name +
            (mx ? " is MX, whose scales go in " + std::string(bytes_name) : " is none"));
  }
  if (bytes == nullptr || mx) return {};
  return invalid_argument(bytes_name, "is given, but " + scaling_name + " is not MX");
}

inline Status needs_8_bits(const char* name, const PackedWeight& weight) {
  return invalid_argument(
      name, "is for 8-bit types, but the weight is " + std::string(name_of(weight.format.dtype)));
}

inline Status check_weight_layout(const PackedWeight& weight) {
  const WeightLayout layout = weight.layout;
  if (weight.layout_version != kWeightLayoutVersion) {
    return invalid_argument("layout_version", "is " + std::to_string(weight.layout_version) +
                                                  ", but this build reads version " +
                                                  std::to_string(kWeightLayoutVersion));
  }
  if (layout < WeightLayout::kStripes16 || layout > WeightLayout::kStripes16Paired) {
    return invalid_argument("layout",
                            std::to_string(static_cast<int>(layout)) + " is not a weight layout");
  }
  const bool is_for_mx =
      layout == WeightLayout::kStripes16GateUp || layout == WeightLayout::kStripes16Paired;
  if (layout != WeightLayout::kStripes16 && is_for_mx != is_mx(weight)) {
    return invalid_argument("layout", is_for_mx ? "is for MX weights" : "is not for MX weights");
  }
  if (layout == WeightLayout::kStripes16Narrow && bytes_of(weight.format.dtype) != 1) {
    return needs_8_bits("layout", weight);
  }
  if (!is_tiling(weight.mx_scale_layout)) {
    return invalid_argument("mx_scale_layout", "must be tiles of 4 or 8 blocks");
  }
  if (weight.mx_scale_layout == MxScaleLayout::kTiles4 || is_mx(weight)) return {};
  return invalid_argument("mx_scale_layout", "is for MX weights");
}

inline Status check_weight_format(const PackedWeight& weight) {
  const auto [dtype, scaling] = weight.format;
  KILN_RETURN_IF_ERROR(check_element_type("format.dtype", dtype, scaling));
  KILN_RETURN_IF_ERROR(check_scaling("format.scaling", scaling));
  if (dtype == DataType::kFp32) {
    return invalid_argument("format.dtype", "must be fp16, bf16 or an 8-bit type, but is fp32");
  }
  if (bytes_of(dtype) != 1 && scaling != Scaling::kNone)
    return needs_8_bits("format.scaling", weight);
  return check_weight_layout(weight);
}

inline Status check_weight_sizes(const PackedWeight& weight) {
  KILN_RETURN_IF_ERROR(check_at_least("n", weight.n, 0));
  KILN_RETURN_IF_ERROR(check_at_least("k", weight.k, 0));
  KILN_RETURN_IF_ERROR(check_at_least("groups", weight.groups, 1));
  KILN_RETURN_IF_ERROR(check_limit("n", weight.n, kMaxWeightSize));
  KILN_RETURN_IF_ERROR(check_limit("k", weight.k, kMaxWeightSize));
  if (is_mx(weight)) KILN_RETURN_IF_ERROR(check_whole_blocks("k", weight.k));
  if (weight.layout == WeightLayout::kStripes16GateUp && weight.n % 32 != 0) {
    return invalid_argument("n",
                            "must be a multiple of 32 if gates and up values take turns, but is " +
                                std::to_string(weight.n));
  }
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
  return weight.groups * (is_mx(weight) ? MxScaleOffsets::of(weight).tile_bytes(weight.n)
                                        : ScaleLayout::of(weight).group_scales());
}

inline Status check_weight_pointers(const char* name, const PackedWeight& weight,
                                    bool needs_floats = true) {
  KILN_RETURN_IF_ERROR(
      within(name, check_unused_scales("scales", weight.scales, "mx_scales", weight.mx_scales,
                                       "format.scaling", weight.format.scaling)));
  const bool has_scales = count_scales(weight) > 0;
  const std::array<NamedPointer, 3> pointers{
      {{"data", weight.data, 16, !is_empty(weight)},
       {"scales", weight.scales, 4, has_scales && !is_mx(weight) && needs_floats},
       {"mx_scales", weight.mx_scales, 16, has_scales && is_mx(weight)}}};
  return within(name, check_pointers(pointers));
}

inline std::size_t count_packed_bytes(const PackedWeight& weight) {
  return bytes_for(weight.groups * PackedLayout::of(weight).group_elements(),
                   bits_of(weight.format.dtype));
}

inline Region data_region(const char* name, const PackedWeight& weight) {
  return {name, weight.data, static_cast<std::int64_t>(count_packed_bytes(weight))};
}

// Under the name of whichever pointer the weight uses.
inline Region scales_region(const char* name, const char* mx_name, const PackedWeight& weight) {
  const auto count = static_cast<std::int64_t>(count_scales(weight));
  return is_mx(weight) ? Region{mx_name, weight.mx_scales, count}
                       : Region{name, weight.scales, 4 * count};
}

template <class Data>
inline constexpr const char* kPlainData =
    std::is_const_v<Data> ? "source.data" : "destination.data";
template <class Data>
inline constexpr const char* kPlainScales =
    std::is_const_v<Data> ? "source.mx_scales.data" : "destination.mx_scales.data";

template <class Data>
Status check_plain_options(const PlainWeight<Data>& plain, const PackedWeight& packed) {
  const bool converts = plain.dtype != packed.format.dtype;
  if (bits_of(plain.dtype) >= 8) KILN_RETURN_IF_ERROR(check_data_type("dtype", plain.dtype));
  if (converts && bytes_of(plain.dtype) == 1) {
    return invalid_argument("dtype", "must be fp16, bf16, fp32 or packed's own " +
                                         std::string(name_of(packed.format.dtype)) + ", but is " +
                                         std::string(name_of(plain.dtype)));
  }
  if (plain.mx_scales.data != nullptr && (converts || !is_mx(packed))) {
    return invalid_argument("mx_scales.data", "is for elements of an MX weight's own type");
  }
  if (plain.interleaved_gates && packed.n % 2 != 0) {
    return invalid_argument("interleaved_gates",
                            "needs an even n, but packed.n is " + std::to_string(packed.n));
  }
  return check_scale_rule(plain.scale_rule, std::is_const_v<Data> && converts && is_mx(packed));
}

// The elements of a plain weight that is not empty, or its MX scales.
struct PlainArray {
  NamedPointer pointer;
  int element_bits;
  std::array<Axis, 3> axes;

  template <class Data>
  static PlainArray elements(const PlainWeight<Data>& plain, const PackedWeight& packed) {
    return {{"data", plain.data, bytes_of(plain.dtype), true},
            bits_of(plain.dtype),
            {{{"column_stride", plain.column_stride, packed.k},
              {"row_stride", plain.row_stride, packed.n},
              {"group_stride", plain.group_stride, packed.groups}}}};
  }

  template <class Byte>
  static PlainArray scales(const PlainMxScales<Byte>& scales, const PackedWeight& packed) {
    return {{"mx_scales.data", scales.data, 1, true},
            8,
            {{{"mx_scales.block_stride", scales.block_stride, packed.k / kMxBlock},
              {"mx_scales.row_stride", scales.row_stride, packed.n},
              {"mx_scales.group_stride", scales.group_stride, packed.groups}}}};
  }

  Status check(bool is_output) const {
    KILN_RETURN_IF_ERROR(check_pointers({&pointer, 1}));
    KILN_RETURN_IF_ERROR(check_strides(axes));
    return is_output ? check_no_overlap(axes, 1) : Status{};
  }

  Region region(const char* name) const {
    return span_region(name, pointer.pointer, element_bits, axes);
  }
};

template <class Data>
Status check_bit_streams(const PlainWeight<Data>& plain) {
  if (bits_of(plain.dtype) < 8 && plain.column_stride != 1) {
    return invalid_argument("column_stride", "must be 1 for " + std::string(name_of(plain.dtype)));
  }
  KILN_RETURN_IF_ERROR(check_whole_bytes("row_stride", plain.row_stride, plain.dtype));
  return check_whole_bytes("group_stride", plain.group_stride, plain.dtype);
}

// Of a call that packs, or with `Data` void unpacks.
template <class Data>
Status validate(const PlainWeight<Data>& plain, const PackedWeight& packed) {
  constexpr bool kPacks = std::is_const_v<Data>;
  const char* name = kPacks ? "source" : "destination";
  const bool converts = plain.dtype != packed.format.dtype;
  KILN_RETURN_IF_ERROR(check_weight_shape("packed", packed));
  KILN_RETURN_IF_ERROR(within(name, check_plain_options(plain, packed)));
  KILN_RETURN_IF_ERROR(check_weight_pointers("packed", packed, converts));
  if (is_empty(packed)) return {};

  const PlainArray elements = PlainArray::elements(plain, packed);
  KILN_RETURN_IF_ERROR(within(name, check_bit_streams(plain)));
  KILN_RETURN_IF_ERROR(within(name, elements.check(!kPacks)));
  Region plain_scales{};
  if (is_mx(packed) && !converts) {
    const PlainArray scales = PlainArray::scales(plain.mx_scales, packed);
    KILN_RETURN_IF_ERROR(within(name, scales.check(!kPacks)));
    plain_scales = scales.region(kPlainScales<Data>);
  }

  const Region plain_data = elements.region(kPlainData<Data>);
  const Region packed_data = data_region("packed.data", packed);
  const Region packed_scales = scales_region("packed.scales", "packed.mx_scales", packed);
  if constexpr (kPacks) {
    KILN_RETURN_IF_ERROR(check_apart(packed_data, {plain_data, plain_scales, packed_scales}));
    const bool writes_scales = converts || is_mx(packed);
    return writes_scales ? check_apart(packed_scales, {plain_data, plain_scales}) : Status{};
  } else {
    KILN_RETURN_IF_ERROR(check_apart(plain_data, {packed_data, packed_scales, plain_scales}));
    return check_apart(plain_scales, {packed_data, packed_scales});
  }
}

}  // namespace kiln::host

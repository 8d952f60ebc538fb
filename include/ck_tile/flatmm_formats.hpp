// What FLATMM's data_type strings and warp_tile numbers mean.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "ck_tile/host/target.hpp"
#include "ck_tile/ops/flatmm/moe_host_args.hpp"
#include "kiln/packed_weight.hpp"

namespace kiln::upstream {

struct FlatmmFormat {
  DataType a{};
  DataType b{};
  DataType c{};
  WeightLayout layout = WeightLayout::kStripes16;
  bool mx = false;  // B has MX scales, and so has A unless its type has 16 bits.
  MxScaleLayout mx_scale_layout = MxScaleLayout::kTiles4;

  bool has_mx_a() const { return mx && bits_of(a) <= 8; }
};

// Upstream's kernels, which differ in their shuffles and in the types that they take.
enum class FlatmmKernel { kDense, kGrouped, kMoe, kMoeGateUp, kMoeSplitK };

// What a call's traits say of its format.
struct FlatmmFormatName {
  std::string data_type;
  int warp_tile;
  FlatmmKernel kernel;
  bool native_layout = false;
};

struct NamedFlatmmFormat {
  std::string_view name;
  FlatmmFormat format;  // With OCP's 8-bit formats.
};

inline constexpr NamedFlatmmFormat kFlatmmFormats[] = {
    {"fp16", {DataType::kFp16, DataType::kFp16, DataType::kFp16}},
    {"bf16", {DataType::kBf16, DataType::kBf16, DataType::kBf16}},
    {"fp8", {DataType::kE4m3, DataType::kE4m3, DataType::kFp16}},
    {"bf8", {DataType::kE5m2, DataType::kE5m2, DataType::kFp16}},
    {"fp8bf16", {DataType::kE4m3, DataType::kE4m3, DataType::kBf16}},
    {"bf8bf16", {DataType::kE5m2, DataType::kE5m2, DataType::kBf16}},
};
inline constexpr char kFlatmmTypeNames[] = "fp16, bf16, fp8, bf8, fp8bf16 or bf8bf16";
inline constexpr int kLastWarpTile = 3;

inline constexpr NamedFlatmmFormat kMxFlatmmFormats[] = {
    {"fp16xfp4", {DataType::kFp16, DataType::kE2m1, DataType::kFp16}},
    {"bf16xfp4", {DataType::kBf16, DataType::kE2m1, DataType::kBf16}},
    {"fp4xfp4", {DataType::kE2m1, DataType::kE2m1, DataType::kFp16}},
    {"fp6xfp6", {DataType::kE2m3, DataType::kE2m3, DataType::kFp16}},
    {"fp8xfp8", {DataType::kE4m3, DataType::kE4m3, DataType::kFp16}},
    {"fp8xfp4", {DataType::kE4m3, DataType::kE2m1, DataType::kFp16}},
    {"fp4xfp8", {DataType::kE2m1, DataType::kE4m3, DataType::kFp16}},
};
inline constexpr char kMixedTypeNames[] = "bf16xfp4 or fp16xfp4";
inline constexpr char kMxTypeNames[] = "fp4xfp4, fp6xfp6, fp8xfp8, fp8xfp4 or fp4xfp8";
inline constexpr int kLastMxWarpTile = 1;

// Null if the name is not among them.
constexpr const FlatmmFormat* find_format(std::span<const NamedFlatmmFormat> formats,
                                          std::string_view name) {
  const auto found = std::ranges::find(formats, name, &NamedFlatmmFormat::name);
  return found != formats.end() ? &found->format : nullptr;
}

constexpr int warp_tile_rows(int warp_tile) { return warp_tile % 2 == 0 ? 16 : 32; }

// The order that upstream's shuffle gives B. Only its dense kernel interleaves rows.
constexpr WeightLayout shuffled_layout(DataType b, int warp_tile, bool dense, Target target) {
  // These chips have one warp tile, whatever the number.
  if (family_of(target) == Family::kGfx1250) return WeightLayout::kStripes16;
  if (family_of(target) == Family::kGfx12) {
    return bytes_of(b) == 1 ? WeightLayout::kStripes16Narrow : WeightLayout::kStripes16;
  }
  if (warp_tile_rows(warp_tile) == 32) return WeightLayout::kStripes32;
  return dense && warp_tile == 2 ? WeightLayout::kStripes16Interleaved : WeightLayout::kStripes16;
}

// MX is OCP's on every target, and warp_tile does not change its shuffle.
inline FlatmmFormat mx_format_on(Family family, FlatmmFormat format, const FlatmmFormatName& name) {
  format.mx = true;
  if (name.native_layout) {
    format.layout = fastest_layout({format.b, Scaling::kMx}, family);
    return format;
  }
  if (name.kernel == FlatmmKernel::kMoeGateUp) format.layout = WeightLayout::kStripes16GateUp;
  if (family != Family::kGfx1250 || !format.has_mx_a())
    format.mx_scale_layout = MxScaleLayout::kTiles8;
  return format;
}

// `mx` is the type's entry in kMxFlatmmFormats, if it has one.
inline Status check_format_name(const FlatmmFormatName& name, const FlatmmFormat* mx) {
  const auto quoted = [&] { return '"' + name.data_type + '"'; };
  if (mx == nullptr && find_format(kFlatmmFormats, name.data_type) == nullptr) {
    return invalid_argument("data_type", quoted() + " is unknown; use " + kFlatmmTypeNames + "; " +
                                             kMixedTypeNames + "; or " + kMxTypeNames);
  }
  if (mx != nullptr && name.kernel != FlatmmKernel::kDense &&
      (name.kernel == FlatmmKernel::kGrouped || bits_of(mx->a) <= 8)) {
    return {StatusCode::kUnsupported,
            "data_type: this call takes " + quoted() + " only in the native API"};
  }
  const int last = mx != nullptr ? kLastMxWarpTile : kLastWarpTile;
  if (name.warp_tile < 0 || name.warp_tile > last) {
    return invalid_argument("warp_tile", "must be from 0 to " + std::to_string(last) + ", but is " +
                                             std::to_string(name.warp_tile));
  }
  if (name.native_layout && mx == nullptr) {
    return invalid_argument("native_layout", "is for MX weights, not " + quoted());
  }
  return {};
}

// The format of a call on the device that holds `tensor`, or else on the current one.
inline Status resolve_flatmm_format(const FlatmmFormatName& name, const void* tensor,
                                    FlatmmFormat& format) {
  const FlatmmFormat* mx = find_format(kMxFlatmmFormats, name.data_type);
  KILN_RETURN_IF_ERROR(check_format_name(name, mx));
  Device device;
  KILN_RETURN_IF_ERROR(device_holding(tensor, device));
  if (mx != nullptr) {
    format = mx_format_on(family_of(device.target), *mx, name);
  } else if (const FlatmmFormat* named = find_format(kFlatmmFormats, name.data_type)) {
    const bool dense = name.kernel == FlatmmKernel::kDense;
    format = {on_target(named->a, device.target), on_target(named->b, device.target), named->c,
              shuffled_layout(named->b, name.warp_tile, dense, device.target)};
  }
  if (name.kernel == FlatmmKernel::kMoeSplitK) format.c = DataType::kFp32;
  return {};
}

constexpr FlatmmKernel kernel_of(ck_tile::MoeFlatmmKind kind) {
  if (kind == ck_tile::MoeFlatmmKind::kFFN_gemm1_gate_up) return FlatmmKernel::kMoeGateUp;
  return kind == ck_tile::MoeFlatmmKind::kFFN_gemm1_split_k ? FlatmmKernel::kMoeSplitK
                                                            : FlatmmKernel::kMoe;
}

}  // namespace kiln::upstream

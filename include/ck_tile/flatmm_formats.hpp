// What FLATMM's data_type strings and warp_tile numbers mean.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "ck_tile/host/target.hpp"
#include "kiln/packed_weight.hpp"

namespace kiln::upstream {

struct FlatmmFormat {
  DataType a{};
  DataType b{};
  DataType c{};
  WeightLayout layout = WeightLayout::kStripes16;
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

// Null if the name is unknown.
constexpr const NamedFlatmmFormat* find_flatmm_format(std::string_view name) {
  const auto* found = std::ranges::find(kFlatmmFormats, name, &NamedFlatmmFormat::name);
  return found != std::ranges::end(kFlatmmFormats) ? found : nullptr;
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

// The format of a call on the device that holds `tensor`, or else on the current one.
inline Status resolve_flatmm_format(const std::string& data_type, int warp_tile, bool dense,
                                    const void* tensor, FlatmmFormat& format) {
  const NamedFlatmmFormat* found = find_flatmm_format(data_type);
  if (found == nullptr) {
    return invalid_argument("data_type",
                            '"' + data_type + "\" is unknown; use " + kFlatmmTypeNames);
  }
  if (warp_tile < 0 || warp_tile > kLastWarpTile) {
    return invalid_argument("warp_tile",
                            "must be from 0 to 3, but is " + std::to_string(warp_tile));
  }
  Device device;
  KILN_RETURN_IF_ERROR(device_holding(tensor, device));
  const FlatmmFormat& named = found->format;
  format = {on_target(named.a, device.target), on_target(named.b, device.target), named.c,
            shuffled_layout(named.b, warp_tile, dense, device.target)};
  return {};
}

}  // namespace kiln::upstream

// What upstream's data_type strings mean.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "kiln/host/runtime.hpp"
#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln::upstream {

#if defined(CK_TILE_USE_OCP_FP8) && CK_TILE_USE_OCP_FP8
inline constexpr bool kAlwaysOcp = true;
#else
inline constexpr bool kAlwaysOcp = false;
#endif

struct ForwardTypes {
  DataType input{};
  DataType output{};

  constexpr bool quantized() const { return bytes_of(input) == 1; }
  constexpr DataType bias() const { return quantized() ? DataType::kFp32 : input; }
};

struct NamedTypes {
  std::string_view name;
  ForwardTypes types;  // With OCP's 8-bit formats.
};

inline constexpr NamedTypes kForwardTypes[] = {
    {"fp16", {DataType::kFp16, DataType::kFp16}},
    {"bf16", {DataType::kBf16, DataType::kBf16}},
    {"fp32", {DataType::kFp32, DataType::kFp32}},
    {"fp8", {DataType::kE4m3, DataType::kE4m3}},
    {"bf8", {DataType::kE5m2, DataType::kE5m2}},
    {"fp8bf16", {DataType::kE4m3, DataType::kBf16}},
    {"fp8fp32", {DataType::kE4m3, DataType::kFp32}},
};
inline constexpr char kForwardTypeNames[] = "fp16, bf16, fp32, fp8, bf8, fp8bf16 or fp8fp32";
inline constexpr char kBackwardTypeNames[] = "fp16, bf16 or fp32";

// Null if the name is unknown.
constexpr const NamedTypes* find_forward_types(std::string_view name) {
  const NamedTypes* found = std::ranges::find(kForwardTypes, name, &NamedTypes::name);
  return found != std::ranges::end(kForwardTypes) ? found : nullptr;
}

// The type that stands for an OCP one on the target: gfx942 and older chips have FNUZ.
constexpr DataType on_target(DataType type, Target target) {
  if (kAlwaysOcp || family_of(target) != Family::kGfx9) return type;
  if (type == DataType::kE4m3) return DataType::kE4m3Fnuz;
  return type == DataType::kE5m2 ? DataType::kE5m2Fnuz : type;
}

// The types of a call on the device that holds `tensor`, or else on the current one.
inline Status resolve_forward_types(const std::string& name, const void* tensor,
                                    ForwardTypes& types) {
  const NamedTypes* found = find_forward_types(name);
  if (found == nullptr) {
    return invalid_argument("data_type", '"' + name + "\" is unknown; use " + kForwardTypeNames);
  }
  types = found->types;
  if (!types.quantized()) return {};

  int current = 0;
  int owner = kEveryDevice;
  Device device;
  KILN_RETURN_IF_ERROR(runtime::current_device(current));
  if (tensor != nullptr) KILN_RETURN_IF_ERROR(runtime::device_of(tensor, owner));
  KILN_RETURN_IF_ERROR(runtime::describe_device(owner >= 0 ? owner : current, device));
  types = {on_target(types.input, device.target), on_target(types.output, device.target)};
  return {};
}

}  // namespace kiln::upstream

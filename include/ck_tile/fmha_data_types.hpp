// What upstream's data_type strings mean.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "ck_tile/host/target.hpp"
#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln::upstream {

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

// The types of a call on the device that holds `tensor`, or else on the current one.
inline Status resolve_forward_types(const std::string& name, const void* tensor,
                                    ForwardTypes& types) {
  const NamedTypes* found = find_forward_types(name);
  if (found == nullptr) {
    return invalid_argument("data_type", '"' + name + "\" is unknown; use " + kForwardTypeNames);
  }
  types = found->types;
  if (!types.quantized()) return {};

  Device device;
  KILN_RETURN_IF_ERROR(device_holding(tensor, device));
  types = {on_target(types.input, device.target), on_target(types.output, device.target)};
  return {};
}

}  // namespace kiln::upstream

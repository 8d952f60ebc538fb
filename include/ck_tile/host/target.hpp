// Upstream is compiled for one chip, on which some of its names depend. Kiln asks at run time.
#pragma once

#include "kiln/host/runtime.hpp"
#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln::upstream {

#if defined(CK_TILE_USE_OCP_FP8) && CK_TILE_USE_OCP_FP8
inline constexpr bool kAlwaysOcp = true;
#else
inline constexpr bool kAlwaysOcp = false;
#endif

// The type that stands for an OCP one on the target: gfx942 and older chips have FNUZ.
constexpr DataType on_target(DataType type, Target target) {
  if (kAlwaysOcp || family_of(target) != Family::kGfx9) return type;
  if (type == DataType::kE4m3) return DataType::kE4m3Fnuz;
  return type == DataType::kE5m2 ? DataType::kE5m2Fnuz : type;
}

// The device that holds `tensor`, or else the current one.
inline Status device_holding(const void* tensor, Device& device) {
  int current = 0;
  int owner = kEveryDevice;
  KILN_RETURN_IF_ERROR(runtime::current_device(current));
  if (tensor != nullptr) KILN_RETURN_IF_ERROR(runtime::device_of(tensor, owner));
  return runtime::describe_device(owner >= 0 ? owner : current, device);
}

}  // namespace kiln::upstream

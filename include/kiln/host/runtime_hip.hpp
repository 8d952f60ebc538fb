// Where the HIP runtime differs from CUDA's. runtime_gpu.hpp holds the rest.
#pragma once

#if !defined(__HIP_PLATFORM_AMD__)
#define __HIP_PLATFORM_AMD__ 1  // NOLINT(bugprone-reserved-identifier): HIP's header asks for it.
#endif
#include <hip/hip_runtime_api.h>

#include <string>
#include <string_view>

#include "kiln/host/device.hpp"
#include "kiln/status.hpp"

#define KILN_GPU(name) hip##name

namespace kiln::runtime {

inline constexpr const char* kBackendName = "hip";
inline constexpr const char* kVendorName = "AMD";

using DeviceProperties = hipDeviceProp_t;

inline Status target_of(const DeviceProperties& properties, Target& target) {
  const std::string_view full_name = properties.gcnArchName;  // Like "gfx942:sramecc+:xnack-".
  const std::string_view name = full_name.substr(0, full_name.find(':'));
  const auto parsed = parse_target(name);
  if (!parsed) return {StatusCode::kUnsupported, std::string(name) + " is not a target of Kiln"};
  target = *parsed;
  return {};
}

inline hipError_t query_pointer(const void* pointer, int& index) {
  hipPointerAttribute_t attributes{};
  const hipError_t error = hipPointerGetAttributes(&attributes, pointer);
#if HIP_VERSION_MAJOR >= 6
  const hipMemoryType type = attributes.type;
#else
  const hipMemoryType type = attributes.memoryType;
#endif
  // Before HIP 6, memory that the runtime does not know is an error.
  if (error == hipErrorInvalidValue || (error == hipSuccess && !attributes.devicePointer)) {
    static_cast<void>(hipGetLastError());
    index = kHostOnly;
    return hipSuccess;
  }
  index = type == hipMemoryTypeDevice && !attributes.isManaged ? attributes.device : kEveryDevice;
  return error;
}

}  // namespace kiln::runtime

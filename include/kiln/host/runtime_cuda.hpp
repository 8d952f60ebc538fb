// Where the CUDA runtime differs from HIP's. runtime_gpu.hpp holds the rest.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "kiln/host/device.hpp"
#include "kiln/status.hpp"

#define KILN_GPU(name) cuda##name

namespace kiln::runtime {

inline constexpr const char* kBackendName = "cuda";
inline constexpr const char* kVendorName = "NVIDIA";

using DeviceProperties = cudaDeviceProp;

inline Status target_of(const DeviceProperties& properties, Target& target) {
  if (properties.major < 8) {
    return {StatusCode::kUnsupported,
            std::string(properties.name) + " is older than sm_80, Kiln's first NVIDIA target"};
  }
  target = properties.major == 9 && properties.minor == 0 ? Target::kSm90a : Target::kSm80;
  return {};
}

inline cudaError_t query_pointer(const void* pointer, int& index) {
  cudaPointerAttributes attributes{};
  const cudaError_t error = cudaPointerGetAttributes(&attributes, pointer);
  switch (attributes.type) {
    case cudaMemoryTypeDevice: index = attributes.device; break;
    case cudaMemoryTypeUnregistered: index = kHostOnly; break;
    default: index = kEveryDevice;
  }
  return error;
}

}  // namespace kiln::runtime

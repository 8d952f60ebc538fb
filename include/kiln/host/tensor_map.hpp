// Describes an input tensor to Hopper's copy engine.
#pragma once

#include <cstdint>
#include <string>

#include "kiln/attention.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/tile/mapped_matrix.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/emulator/instructions.hpp"
#else
#include <cuda.h>
#endif

namespace kiln::host {

#if defined(KILN_BACKEND_EMULATOR)

using emulator::encode_tensor_map;

#else

// The runtime finds the driver's function, so nothing links against the driver.
inline bool encode_tensor_map(arch::TensorMap& map, const arch::TensorMapSpec& spec) {
  static const auto encode = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault,
                                     nullptr);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault, nullptr);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  if (encode == nullptr) return false;
  const auto attempt = [&] {
    constexpr cuuint32_t kElementSteps[arch::TensorMapSpec::kRank]{1, 1, 1, 1};
    return encode(
        reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16,
        arch::TensorMapSpec::kRank, reinterpret_cast<void*>(spec.address), spec.extents,
        spec.stride_bytes, spec.box, kElementSteps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        spec.swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
        spec.swizzled ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  const CUresult result = attempt();
  if (result != CUDA_ERROR_INVALID_CONTEXT) return result == CUDA_SUCCESS;
  // A new thread has no context until the runtime has given it one.
  int device = 0;
  return runtime::current_device(device).ok() && runtime::set_device(device).ok() &&
         attempt() == CUDA_SUCCESS;
}

#endif

inline Status make_tensor_map(arch::TensorMap& map, const char* name,
                              const arch::TensorMapSpec& spec) {
  if (encode_tensor_map(map, spec)) return {};
  return {StatusCode::kDeviceError, std::string(name) + ": the driver refused its tensor map"};
}

inline Status make_tensor_map(arch::TensorMap& map, const char* name,
                              const TensorView<const void>& tensor, int columns, int element_bytes,
                              int box_rows) {
  // A map counts 16-bit elements.
  const auto spec = MappedMatrix::map_spec(tensor.data, columns * element_bytes / 2,
                                           tensor.row_stride * element_bytes, box_rows);
  return make_tensor_map(map, name, spec);
}

}  // namespace kiln::host

// Describes an input tensor to Hopper's copy engine.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "kiln/attention.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/kernel/attention/params.hpp"
#include "kiln/tile/tile_ring.hpp"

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
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault,
                                     nullptr);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  constexpr cuuint32_t kElementSteps[arch::TensorMapSpec::kRank]{1, 1, 1, 1, 1};
  return encode != nullptr &&
         encode(reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16,
                arch::TensorMapSpec::kRank, reinterpret_cast<void*>(spec.address), spec.extents,
                spec.stride_bytes, spec.box, kElementSteps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

#endif

struct TensorShape {
  int batch;
  int heads;
  int columns;
};

inline Status make_sequence_map(SequenceMap& result, const char* name,
                                const TensorView<const void>& tensor, const Sequences& sequences,
                                TensorShape shape, int box_rows) {
  constexpr std::uint64_t kElementBytes = 2;
  constexpr std::uint64_t kLargestMemoryBytes = std::uint64_t{1} << 40;
  const bool packed = sequences.starts != nullptr;
  const bool ragged = is_ragged(sequences);
  const std::uint64_t pitch = tensor.row_stride * kElementBytes;

  // A ragged map starts row_extent rows before the tensor; nothing is read there. The cap keeps
  // that address above zero when the longest length is unknown.
  const std::uint64_t rows =
      std::min<std::uint64_t>(sequences.max_length, kLargestMemoryBytes / pitch);
  result.row_extent = static_cast<int>(rows);
  result.first_end = ragged ? 0 : result.row_extent;
  const arch::TensorMapSpec spec{
      .address = reinterpret_cast<std::uintptr_t>(tensor.data) - (ragged ? rows * pitch : 0),
      .extents = {static_cast<std::uint64_t>(shape.columns), rows, ragged ? 1ULL << 31 : 1,
                  static_cast<std::uint64_t>(shape.heads),
                  static_cast<std::uint64_t>(packed ? 1 : shape.batch)},
      .stride_bytes = {pitch, pitch, tensor.head_stride * kElementBytes,
                       tensor.batch_stride * kElementBytes},
      .box = {64, static_cast<std::uint32_t>(box_rows), 1, 1, 1}};
  if (encode_tensor_map(result.map, spec)) return {};
  return {StatusCode::kDeviceError, std::string(name) + ": the driver refused its tensor map"};
}

}  // namespace kiln::host

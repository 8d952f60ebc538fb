// Launches a Kernel (arch/entry.hpp) on the current device. This needs the back end's compiler.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kiln/arch/entry.hpp"
#include "kiln/host/device_cache.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::runtime {

struct Placement {
  // So many blocks in a row run at the same time, and can reach each other's shared memory.
  int cluster = 1;
  // If not zero, no more blocks share a compute unit, though they would fit. For a Kernel with
  // kMayRunAlone.
  int most_per_cu = 0;
};

#if defined(KILN_BACKEND_EMULATOR)

template <class Kernel>
Status launch(const typename Kernel::Params& params, int blocks, const Device& device,
              Stream /*stream*/, Placement placement = {}) {
  return emulator::launch({.name = Kernel::kName,
                           .target = device.target,
                           .blocks = blocks,
                           .threads = Kernel::kThreads,
                           .cluster = placement.cluster,
                           .shared_bytes = Kernel::kSharedBytes,
                           .body = &arch::entry<Kernel>,
                           .params = &params});
}

#elif defined(KILN_BACKEND_HIP)

template <class Kernel>
Status launch(const typename Kernel::Params& params, int blocks, const Device& /*device*/,
              Stream stream) {
  void* arguments[]{const_cast<typename Kernel::Params*>(&params)};
  return check(hipLaunchKernel(reinterpret_cast<const void*>(&arch::entry<Kernel>), dim3(blocks),
                               dim3(Kernel::kThreads), arguments, 0, native(stream)),
               Kernel::kName);
}

#else

// See kernel/launch_overlap.hpp.
template <class Kernel>
inline constexpr bool kStartsEarly = requires { requires Kernel::kStartsEarly; };

// A block keeps others away by asking for more shared memory than it needs.
template <class Kernel>
constexpr int shared_bytes(int most_per_cu) {
  if constexpr (requires { requires Kernel::kMayRunAlone; }) {
    const int too_much = Kernel::Arch::kMaxSharedBytes / (most_per_cu + 1) + 1024;
    if (most_per_cu != 0) return std::max(Kernel::kSharedBytes, too_much);
  }
  return Kernel::kSharedBytes;
}

template <class Kernel>
Status launch(const typename Kernel::Params& params, int blocks, const Device& device,
              Stream stream, Placement placement = {}) {
  const auto* function = reinterpret_cast<const void*>(&arch::entry<Kernel>);
  static DeviceCache<bool> has_shared_memory;
  bool granted = true;
  KILN_RETURN_IF_ERROR(has_shared_memory.get(device.index, granted, [&](bool& /*granted*/) {
    return check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      shared_bytes<Kernel>(1)),
                 Kernel::kName);
  }));

  void* arguments[]{const_cast<typename Kernel::Params*>(&params)};
  cudaLaunchAttribute attributes[2]{};
  unsigned count = 0;
  if constexpr (kStartsEarly<Kernel>) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (placement.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(placement.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{
      .gridDim = dim3(blocks),
      .blockDim = dim3(Kernel::kThreads),
      .dynamicSmemBytes = static_cast<std::size_t>(shared_bytes<Kernel>(placement.most_per_cu)),
      .stream = native(stream),
      .attrs = attributes,
      .numAttrs = count};
  return check(cudaLaunchKernelExC(&config, function, arguments), Kernel::kName);
}

#endif

// For any number of blocks, in as many launches as that takes. Params::first_block tells them
// apart.
template <class Kernel>
Status launch_blocks(typename Kernel::Params params, std::int64_t blocks, const Device& device,
                     Stream stream) {
  constexpr std::int64_t kMaxBlocks = Kernel::Arch::kMaxBlocks;
  for (std::int64_t first = 0; first < blocks; first += kMaxBlocks) {
    params.first_block = static_cast<decltype(params.first_block)>(first);
    KILN_RETURN_IF_ERROR(launch<Kernel>(
        params, static_cast<int>(std::min(blocks - first, kMaxBlocks)), device, stream));
  }
  return {};
}

}  // namespace kiln::runtime

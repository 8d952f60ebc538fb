// The thin layer over the HIP runtime, the CUDA runtime or the emulator. It needs only the host
// compiler. Each back end defines, in namespace kiln::runtime:
//
//   kBackendName                          "hip", "cuda" or "emulator"
//   Status current_device(int& index)     kNoDevice, with a plain reason, if there is none
//   Status set_device(int index)
//   Status device_of(pointer, int& index) or kEveryDevice, or kHostOnly
//   Status describe_device(index, Device&)
//   Status allocate(void*&, bytes), release(void*)
//   Status copy(to, from, bytes)          either way; returns when it is done
//   Status fill_async(data, byte, bytes, Stream)
//   Status create_stream(Stream&), destroy_stream(Stream), synchronize(Stream)
//   Status is_capturing(Stream, bool&)    whether its work goes into a graph
//   class Timer                           start(Stream), stop(Stream, float& milliseconds)
#pragma once

#include "kiln/config.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/host/runtime_emulator.hpp"
#elif defined(KILN_BACKEND_CUDA) || defined(KILN_BACKEND_HIP)
#include "kiln/host/runtime_gpu.hpp"
#else
#error "Define KILN_BACKEND_HIP, KILN_BACKEND_CUDA or KILN_BACKEND_EMULATOR, or use a GPU compiler"
#endif

namespace kiln::runtime {

// Makes a device current until the guard goes.
class DeviceGuard {
 public:
  DeviceGuard() = default;
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (restore_) static_cast<void>(set_device(outer_));
  }

  Status enter(int index) {
    KILN_RETURN_IF_ERROR(current_device(outer_));
    restore_ = outer_ != index;
    return restore_ ? set_device(index) : Status{};
  }

 private:
  int outer_ = 0;
  bool restore_ = false;
};

}  // namespace kiln::runtime

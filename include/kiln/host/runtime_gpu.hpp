// runtime.hpp on HIP and CUDA, whose runtimes differ in little but their prefix.
#pragma once

#include <cstddef>
#include <string>

#include "kiln/config.hpp"
#include "kiln/host/device.hpp"
#include "kiln/host/device_cache.hpp"
#include "kiln/status.hpp"

#if defined(KILN_BACKEND_HIP)
#include "kiln/host/runtime_hip.hpp"
#else
#include "kiln/host/runtime_cuda.hpp"
#endif

namespace kiln::runtime {

inline KILN_GPU(Stream_t) native(Stream stream) { return static_cast<KILN_GPU(Stream_t)>(stream); }

inline Status check(KILN_GPU(Error_t) error, const char* action) {
  if (error == KILN_GPU(Success)) return {};
  static_cast<void>(KILN_GPU(GetLastError)());  // Or the caller's next check would find it again.
  return {StatusCode::kDeviceError,
          std::string(action) + " failed: " + KILN_GPU(GetErrorString)(error)};
}

inline Status current_device(int& index) {
  static const Status presence = []() -> Status {
    int count = 0;
    const auto error = KILN_GPU(GetDeviceCount)(&count);
    if (error == KILN_GPU(Success) && count > 0) return {};
    return {StatusCode::kNoDevice, std::string("no ") + kVendorName + " GPU was found (" +
                                       KILN_GPU(GetErrorString)(error) +
                                       "); a build with KILN_EMULATE=ON runs on the CPU"};
  }();
  return presence.ok() ? check(KILN_GPU(GetDevice)(&index), "finding the device") : presence;
}

inline Status set_device(int index) {
  return check(KILN_GPU(SetDevice)(index), "choosing the device");
}

inline Status device_of(const void* pointer, int& index) {
  return check(query_pointer(pointer, index), "locating a pointer");
}

inline Status describe_device(int index, Device& device) {
  static DeviceCache<Device> cache;
  return cache.get(index, device, [index](Device& found) -> Status {
    DeviceProperties properties{};
    KILN_RETURN_IF_ERROR(
        check(KILN_GPU(GetDeviceProperties)(&properties, index), "describing the device"));
    found = {.index = index,
             .compute_units = properties.multiProcessorCount,
             .l2_bytes = properties.l2CacheSize};
    return target_of(properties, found.target);
  });
}

inline Status allocate(void*& data, std::size_t bytes) {
  int index = 0;
  KILN_RETURN_IF_ERROR(current_device(index));
  return check(KILN_GPU(Malloc)(&data, bytes), "allocating device memory");
}

inline Status release(void* data) { return check(KILN_GPU(Free)(data), "freeing device memory"); }

inline Status synchronize(Stream stream) {
  return check(KILN_GPU(StreamSynchronize)(native(stream)), "waiting for the stream");
}

inline Status copy(void* to, const void* from, std::size_t bytes) {
  KILN_RETURN_IF_ERROR(
      check(KILN_GPU(Memcpy)(to, from, bytes, KILN_GPU(MemcpyDefault)), "copying memory"));
  return synchronize(nullptr);  // A copy from pageable memory may return before it has landed.
}

inline Status fill_async(void* data, int byte, std::size_t bytes, Stream stream) {
  return check(KILN_GPU(MemsetAsync)(data, byte, bytes, native(stream)), "filling memory");
}

inline Status create_stream(Stream& stream) {
  KILN_GPU(Stream_t) created = nullptr;
  const auto error = KILN_GPU(StreamCreateWithFlags)(&created, KILN_GPU(StreamNonBlocking));
  stream = created;
  return check(error, "creating a stream");
}

inline Status destroy_stream(Stream stream) {
  return check(KILN_GPU(StreamDestroy)(native(stream)), "destroying a stream");
}

inline Status is_capturing(Stream stream, bool& capturing) {
  auto state = KILN_GPU(StreamCaptureStatusNone);
  const auto error = KILN_GPU(StreamIsCapturing)(native(stream), &state);
  capturing = state != KILN_GPU(StreamCaptureStatusNone);
  return check(error, "asking whether the stream is captured");
}

// Measures the device's time between two points of a stream.
class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() {
    for (const Event event : {start_, stop_}) {
      if (event != nullptr) static_cast<void>(KILN_GPU(EventDestroy)(event));
    }
  }

  Status start(Stream stream) { return record(start_, stream); }

  Status stop(Stream stream, float& milliseconds) {
    KILN_RETURN_IF_ERROR(record(stop_, stream));
    KILN_RETURN_IF_ERROR(check(KILN_GPU(EventSynchronize)(stop_), "waiting for the timer"));
    return check(KILN_GPU(EventElapsedTime)(&milliseconds, start_, stop_), "reading the timer");
  }

 private:
  using Event = KILN_GPU(Event_t);

  static Status record(Event& event, Stream stream) {
    if (event == nullptr) {
      KILN_RETURN_IF_ERROR(check(KILN_GPU(EventCreate)(&event), "creating a timer"));
    }
    return check(KILN_GPU(EventRecord)(event, native(stream)), "recording a timer");
  }

  Event start_ = nullptr;
  Event stop_ = nullptr;
};

}  // namespace kiln::runtime

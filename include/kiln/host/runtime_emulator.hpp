// runtime.hpp on the emulator: device memory is host memory, and every call is synchronous.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstring>
#include <string>

#include "kiln/arch/emulator/device.hpp"
#include "kiln/host/device.hpp"
#include "kiln/status.hpp"

namespace kiln::runtime {

inline constexpr const char* kBackendName = "emulator";

inline Status current_device(int& index) {
  index = emulator::current_device();
  return {};
}

inline Status set_device(int index) { return emulator::set_device(index); }

inline Status device_of(const void* pointer, int& index) {
  index = emulator::owner_of(pointer).value_or(kEveryDevice);
  return {};
}

inline Status describe_device(int index, Device& device) {
  // A small chip, so that small calls already give a persistent block several tiles, and the
  // scheduler several sections.
  device = {.index = index, .compute_units = 4, .l2_bytes = 1 << 18};
  return emulator::current_target(device.target);
}

inline Status allocate(void*& data, std::size_t bytes) {
  data = emulator::allocate(bytes);
  if (data != nullptr) return {};
  return {StatusCode::kDeviceError, "cannot allocate " + std::to_string(bytes) + " bytes"};
}

inline Status release(void* data) {
  emulator::release(data);
  return {};
}

inline Status copy(void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
  return {};
}

inline Status fill_async(void* data, int byte, std::size_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memset(data, byte, bytes);
  return {};
}

inline Status create_stream(Stream& stream) {
  stream = nullptr;
  return {};
}

inline Status destroy_stream(Stream /*stream*/) { return {}; }
inline Status synchronize(Stream /*stream*/) { return {}; }

inline Status is_capturing(Stream /*stream*/, bool& capturing) {
  capturing = false;
  return {};
}

class Timer {
 public:
  Status start(Stream /*stream*/) {
    start_ = std::chrono::steady_clock::now();
    return {};
  }

  Status stop(Stream /*stream*/, float& milliseconds) const {
    const auto elapsed = std::chrono::steady_clock::now() - start_;
    milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
    return {};
  }

 private:
  std::chrono::steady_clock::time_point start_;
};

}  // namespace kiln::runtime

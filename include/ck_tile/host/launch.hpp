// Carries out a stream_config, for any operation.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>

#include "ck_tile/core/config.hpp"
#include "ck_tile/host/stream_config.hpp"
#include "ck_tile/host/target.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/status.hpp"

namespace kiln::upstream {

inline Status validate_timing(const ck_tile::stream_config& config) {
  if (!config.time_kernel_) return {};
  if (config.cold_niters_ < 0) return invalid_argument("cold_niters_", "must not be negative");
  if (config.nrepeat_ < 1) return invalid_argument("nrepeat_", "must be at least 1");
  if (config.rotating_count_ < 1) return invalid_argument("rotating_count_", "must be at least 1");
  return {};
}

// For a call that cannot rotate its inputs.
inline Status validate(const ck_tile::stream_config& config) {
  if (config.rotating_count_ != 1) {
    return {StatusCode::kUnsupported,
            "rotating_count_: rotating buffers are not supported; flush_cache_ gives cold inputs"};
  }
  return validate_timing(config);
}

// What an upstream entry point returns. The reason for a failure is kept for last_error().
inline float result_of(const Status& status, float milliseconds) {
  if (status.ok()) return milliseconds;
  if (CK_TILE_DEBUG_LOG != 0) std::fprintf(stderr, "kiln: %s\n", status.message().c_str());
  set_last_error(status);
  return -1;
}

// runtime::Timer's interface on the host's clock.
class HostTimer {
 public:
  Status start(Stream stream) {
    KILN_RETURN_IF_ERROR(runtime::synchronize(stream));
    start_ = std::chrono::steady_clock::now();
    return {};
  }

  Status stop(Stream stream, float& milliseconds) const {
    KILN_RETURN_IF_ERROR(runtime::synchronize(stream));
    const std::chrono::duration<float, std::milli> span = std::chrono::steady_clock::now() - start_;
    milliseconds = span.count();
    return {};
  }

 private:
  std::chrono::steady_clock::time_point start_;
};

struct ReleaseOnDevice {
  void operator()(void* data) const { static_cast<void>(runtime::release(data)); }
};
using DeviceMemory = std::unique_ptr<void, ReleaseOnDevice>;

inline Status allocate(DeviceMemory& memory, std::size_t bytes) {
  void* data = nullptr;
  KILN_RETURN_IF_ERROR(runtime::allocate(data, bytes));
  memory.reset(data);
  return {};
}

// So many bytes push everything else out of the device's caches.
inline std::size_t evicting_bytes(const Device& device) {
  // HIP reports one die's L2, and not the 256 MiB cache that an MI300 or MI350 has behind it.
  constexpr std::size_t kUnreportedCacheBytes =
      std::string_view(runtime::kBackendName) == "hip" ? std::size_t{256} << 20 : 0;
  return 2 * std::max(static_cast<std::size_t>(device.l2_bytes), kUnreportedCacheBytes);
}

// Evicts the current device's caches by writing more than they hold.
class CacheFlusher {
 public:
  Status flush(Stream stream) {
    if (!buffer_) {
      Device device;
      KILN_RETURN_IF_ERROR(device_holding(nullptr, device));
      bytes_ = evicting_bytes(device);
      KILN_RETURN_IF_ERROR(allocate(buffer_, bytes_));
    }
    return runtime::fill_async(buffer_.get(), 0, bytes_, stream);
  }

 private:
  DeviceMemory buffer_;
  std::size_t bytes_ = 0;
};

template <class Timer, class Launch>
Status time_with(const ck_tile::stream_config& config, const Launch& launch, float& milliseconds) {
  Stream stream = config.stream_id_;
  for (int run = 0; run < config.cold_niters_; ++run) KILN_RETURN_IF_ERROR(launch(stream));

  // The clock stops for each flush, so flushed runs are timed one at a time.
  const int runs_per_lap = config.flush_cache_ ? 1 : config.nrepeat_;
  Timer timer;
  CacheFlusher flusher;
  double total = 0;
  for (int done = 0; done < config.nrepeat_; done += runs_per_lap) {
    if (config.flush_cache_) KILN_RETURN_IF_ERROR(flusher.flush(stream));
    KILN_RETURN_IF_ERROR(timer.start(stream));
    for (int run = 0; run < runs_per_lap; ++run) KILN_RETURN_IF_ERROR(launch(stream));
    float lap = 0;
    KILN_RETURN_IF_ERROR(timer.stop(stream, lap));
    total += lap;
  }
  milliseconds = static_cast<float>(total / config.nrepeat_);
  return {};
}

// The mean time of `Status launch(Stream)`. Timers belong to a device: the one that holds `output`.
template <class Launch>
Status time_launch(const ck_tile::stream_config& config, const void* output, const Launch& launch,
                   float& milliseconds) {
  if constexpr (CK_TILE_TIME_KERNEL == 0) {
    milliseconds = 0;
    return launch(config.stream_id_);
  }
  int device = kEveryDevice;
  if (output != nullptr) KILN_RETURN_IF_ERROR(runtime::device_of(output, device));
  runtime::DeviceGuard guard;
  if (device >= 0) KILN_RETURN_IF_ERROR(guard.enter(device));
  return config.is_gpu_timer_ ? time_with<runtime::Timer>(config, launch, milliseconds)
                              : time_with<HostTimer>(config, launch, milliseconds);
}

// Gives a Choice's status, and prints its instance if the config asks for that.
template <class Choice>
Status log_choice(const ck_tile::stream_config& config, const Choice& choice) {
  if (config.log_level_ > 0 && choice.status.ok() && choice.chosen != nullptr) {
    std::cout << ", " << choice.chosen->name << std::flush;
  }
  return choice.status;
}

// Logs, launches and times a call as the config says. `explain()` gives its Choice.
template <class Explain, class Launch>
Status explain_and_run(const ck_tile::stream_config& config, const void* output,
                       const Explain& explain, const Launch& launch, float& milliseconds) {
  if (config.log_level_ > 0 || config.time_kernel_) {
    KILN_RETURN_IF_ERROR(log_choice(config, explain()));
  }
  if (!config.time_kernel_) return launch(config.stream_id_);
  return time_launch(config, output, launch, milliseconds);
}

}  // namespace kiln::upstream

// A value that is worked out once for each device.
#pragma once

#include <map>
#include <mutex>

#include "kiln/status.hpp"

namespace kiln::runtime {

template <class T>
class DeviceCache {
 public:
  // `compute` takes a T& and returns a Status. A failure is not remembered.
  template <class Compute>
  Status get(int device, T& value, Compute compute) {
    const std::lock_guard lock(mutex_);
    if (const auto known = values_.find(device); known != values_.end()) {
      value = known->second;
      return {};
    }
    KILN_RETURN_IF_ERROR(compute(value));
    values_.emplace(device, value);
    return {};
  }

 private:
  std::mutex mutex_;
  std::map<int, T> values_;
};

}  // namespace kiln::runtime

// Owned device memory, for examples and tests. Failures are thrown.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <vector>

#include "kiln/host/runtime.hpp"
#include "kiln/status.hpp"

namespace kiln::reference {

inline void throw_if_error(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

// Aligned to 256 bytes. An empty buffer's data() is null. Every member returns when it is done.
template <class T>
class DeviceBuffer {
 public:
  DeviceBuffer() = default;

  // The contents are undefined.
  explicit DeviceBuffer(std::size_t size) : size_(size) {
    void* data = nullptr;
    if (size > 0) throw_if_error(runtime::allocate(data, bytes()));
    data_.reset(static_cast<T*>(data));
  }

  explicit DeviceBuffer(const std::vector<T>& host) : DeviceBuffer(host.size()) {
    if (size_ > 0) throw_if_error(runtime::copy(data(), host.data(), bytes()));
  }

  T* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  std::size_t bytes() const { return size_ * sizeof(T); }

  void fill_bytes(int byte) {
    if (size_ > 0) throw_if_error(runtime::fill_async(data(), byte, bytes(), nullptr));
    throw_if_error(runtime::synchronize(nullptr));
  }

  // Waits for the default stream only.
  std::vector<T> download() const {
    std::vector<T> host(size_);
    if (size_ > 0) throw_if_error(runtime::copy(host.data(), data(), bytes()));
    return host;
  }

 private:
  struct Release {
    void operator()(T* data) const { static_cast<void>(runtime::release(data)); }
  };

  std::unique_ptr<T, Release> data_;
  std::size_t size_ = 0;
};

}  // namespace kiln::reference

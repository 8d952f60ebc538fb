// Arrays of lengths or indices, each on the host and on the device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "support/guarded_buffer.hpp"

namespace kiln::test {

class IndexArrays {
 public:
  void add(const std::vector<std::int32_t>& values, const std::int32_t*& host,
           const std::int32_t*& device) {
    // It ends at the origin, so that no alignment lies between it and the end of the buffer.
    const ByteRange range{-std::ssize(values) * 4, 0};
    GuardedBuffer& buffer =
        *buffers_.emplace_back(std::make_unique<GuardedBuffer>(std::vector{range}, Role::kInput));
    auto* mirror = reinterpret_cast<std::int32_t*>(buffer.host() + range.begin);
    std::ranges::copy(values, mirror);
    buffer.upload();
    host = mirror;
    device = reinterpret_cast<const std::int32_t*>(buffer.device() + range.begin);
  }

  bool intact() const { return std::ranges::all_of(buffers_, &GuardedBuffer::device_matches_host); }

 private:
  std::vector<std::unique_ptr<GuardedBuffer>> buffers_;
};

// Changes an entry of such an array.
inline void overwrite(const std::int32_t* host, const std::int32_t* device, int index,
                      std::int32_t value) {
  const_cast<std::int32_t*>(host)[index] = value;
  reference::throw_if_error(
      runtime::copy(const_cast<std::int32_t*>(device) + index, &value, sizeof(value)));
}

}  // namespace kiln::test

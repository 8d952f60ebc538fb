// stream_config's rotating_count_: timed runs take turns on copies of A and B, so that they read
// them from memory and not from a cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>

#include "ck_tile/host/launch.hpp"
#include "kiln/host/moe_validation.hpp"

namespace kiln::upstream {

template <class Args>
class Rotation {
 public:
  // The calls are valid. It makes no more copies than there are runs, or than empty the caches.
  Status prepare(const std::vector<Args>& calls, const ck_tile::stream_config& config,
                 const void* output) {
    turns_.push_back(calls);
    const std::int64_t runs = std::int64_t{config.cold_niters_} + config.nrepeat_;
    const std::int64_t count = std::min<std::int64_t>(config.rotating_count_, runs);
    if (count == 1) return {};

    Device device;
    runtime::DeviceGuard guard;
    KILN_RETURN_IF_ERROR(device_holding(output, device));
    KILN_RETURN_IF_ERROR(guard.enter(device.index));
    KILN_RETURN_IF_ERROR(runtime::synchronize(config.stream_id_));
    while (std::ssize(turns_) < count && copied_bytes_ < evicting_bytes(device)) {
      for (Args& call : turns_.emplace_back(calls)) KILN_RETURN_IF_ERROR(move_to_copies(call));
    }
    return {};
  }

  std::span<const Args> next() { return turns_[runs_++ % turns_.size()]; }

 private:
  Status move_to_copies(Args& call) {
    const std::int64_t rows = host::operands_of(call).a_rows;
    if (rows == 0 || call.weight.n == 0 || call.weight.k == 0) return {};
    const int bits = bits_of(call.a.dtype);
    const std::int64_t reach = bytes_for((rows - 1) * call.a.row_stride, bits);
    KILN_RETURN_IF_ERROR(move_to_copy(call.a.data, std::min<std::int64_t>(reach, 0),
                                      std::abs(reach) + bytes_for(call.weight.k, bits)));
    if (call.weight.mx_scales != nullptr) {
      KILN_RETURN_IF_ERROR(move_to_copy(call.weight.mx_scales, 0, scale_count(call.weight)));
    }
    return move_to_copy(call.weight.data, 0, host::count_packed_bytes(call.weight));
  }

  // The bytes start at `pointer + offset`. The copy is aligned as they are, so that the same kernel
  // serves it.
  template <class Data>
  Status move_to_copy(Data*& pointer, std::int64_t offset, std::size_t bytes) {
    const std::byte* source = reinterpret_cast<const std::byte*>(pointer) + offset;
    const std::size_t skew = reinterpret_cast<std::uintptr_t>(source) % 256;
    KILN_RETURN_IF_ERROR(allocate(copies_.emplace_back(), skew + bytes));
    std::byte* copy = static_cast<std::byte*>(copies_.back().get()) + skew;
    pointer = reinterpret_cast<Data*>(copy - offset);
    copied_bytes_ += bytes;
    return runtime::copy(copy, source, bytes);
  }

  std::vector<std::vector<Args>> turns_;
  std::vector<DeviceMemory> copies_;
  std::size_t copied_bytes_ = 0;
  std::size_t runs_ = 0;
};

}  // namespace kiln::upstream

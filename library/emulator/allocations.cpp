// Which emulated device is current, and which one owns an address.
#include <cstdint>
#include <map>
#include <mutex>
#include <new>

#include "kiln/arch/emulator/device.hpp"

namespace kiln::emulator {
namespace {

constexpr std::align_val_t kAllocationAlignment{256};

thread_local int this_threads_device = 0;

struct Allocations {
  struct Span {
    std::uintptr_t first;
    int device;
  };

  // Never destroyed: a static buffer may be released after it would be.
  static Allocations& instance() {
    static auto* const allocations = new Allocations;
    return *allocations;
  }

  std::mutex mutex;
  std::map<std::uintptr_t, Span> by_last_byte;
};

}  // namespace

int current_device() { return this_threads_device; }

Status set_device(int index) {
  if (index < 0 || index >= kDevices) {
    return invalid_argument("device", "the emulator has only devices 0 and 1");
  }
  this_threads_device = index;
  return {};
}

void* allocate(std::size_t bytes) {
  void* const data = ::operator new(bytes, kAllocationAlignment, std::nothrow);
  if (data == nullptr) return nullptr;
  const auto first = reinterpret_cast<std::uintptr_t>(data);
  Allocations& all = Allocations::instance();
  const std::scoped_lock lock(all.mutex);
  all.by_last_byte[first + (bytes == 0 ? 0 : bytes - 1)] = {first, this_threads_device};
  return data;
}

void release(void* data) {
  if (data == nullptr) return;
  Allocations& all = Allocations::instance();
  const std::scoped_lock lock(all.mutex);
  all.by_last_byte.erase(all.by_last_byte.lower_bound(reinterpret_cast<std::uintptr_t>(data)));
  ::operator delete(data, kAllocationAlignment);
}

std::optional<int> owner_of(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  Allocations& all = Allocations::instance();
  const std::scoped_lock lock(all.mutex);
  const auto next = all.by_last_byte.lower_bound(address);
  if (next == all.by_last_byte.end() || address < next->second.first) return std::nullopt;
  return next->second.device;
}

}  // namespace kiln::emulator

// device_memory.h, on Kiln's runtime layer.
#include "device_memory.h"

#include <cstdio>
#include <cstdlib>

#include "kiln/host/runtime.hpp"

namespace {

void must(const kiln::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.message().c_str());
  std::exit(EXIT_FAILURE);
}

}  // namespace

void* to_device(const void* host, size_t bytes) {
  void* device = nullptr;
  must(kiln::runtime::allocate(device, bytes));
  must(kiln::runtime::copy(device, host, bytes));
  return device;
}

void to_host(void* host, const void* device, size_t bytes) {
  must(kiln::runtime::copy(host, device, bytes));
}

void release(void* device) { must(kiln::runtime::release(device)); }

// The C ABI's questions about the library itself: errors, back end and targets.
#include "boundary.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/kiln.h"

kiln_status kiln_last_error_code() { return static_cast<kiln_status>(kiln::last_error().code()); }

const char* kiln_last_error_message() { return kiln::last_error().message().c_str(); }

const char* kiln_backend() { return kiln::runtime::kBackendName; }

const char* kiln_targets() { return KILN_TARGET_LIST; }

kiln_status kiln_current_target(const char** name) {
  return kiln::c_api::guarded([&]() -> kiln::Status {
    KILN_RETURN_IF_ERROR(kiln::c_api::require(name, "name"));
    int index = 0;
    kiln::Device device;
    KILN_RETURN_IF_ERROR(kiln::runtime::current_device(index));
    KILN_RETURN_IF_ERROR(kiln::runtime::describe_device(index, device));
    *name = kiln::name_of(device.target).data();  // NOLINT: a literal, so it is terminated.
    return {};
  });
}

// What every function of the C ABI does at the border: read a struct of any version, and turn a
// Status or an exception into a code.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <string>
#include <utility>

#include "kiln/kiln.h"
#include "kiln/status.hpp"

namespace kiln::c_api {

static_assert(KILN_OK == static_cast<int>(StatusCode::kOk));
static_assert(KILN_INVALID_ARGUMENT == static_cast<int>(StatusCode::kInvalidArgument));
static_assert(KILN_UNSUPPORTED == static_cast<int>(StatusCode::kUnsupported));
static_assert(KILN_NO_DEVICE == static_cast<int>(StatusCode::kNoDevice));
static_assert(KILN_DEVICE_ERROR == static_cast<int>(StatusCode::kDeviceError));

inline kiln_status fail(Status status) noexcept {
  set_last_error(std::move(status));
  return static_cast<kiln_status>(last_error().code());
}

// Runs `body`, which returns a Status.
template <class Body>
kiln_status guarded(const Body& body) noexcept {
  try {
    try {
      Status status = body();
      return status.ok() ? KILN_OK : fail(std::move(status));
    } catch (const std::exception& error) {
      return fail({StatusCode::kDeviceError, error.what()});
    }
  } catch (...) {
    return fail({StatusCode::kDeviceError, "unknown failure"});  // Too short to allocate.
  }
}

template <class T>
Status require(const T* pointer, const char* name) {
  return pointer != nullptr ? Status{} : invalid_argument(name, "is null");
}

inline Status check_struct_size(std::size_t size, std::size_t first_size) {
  constexpr std::size_t kMaxSize = 4096;  // Anything larger was never initialised.
  if (size >= first_size && size <= kMaxSize) return {};
  return invalid_argument("struct_size", std::to_string(size) + " is not the size of the struct");
}

// Copies the caller's struct, whose header may be older or newer than ours. `first_size` is the
// struct's size in its first release.
template <class Struct>
Status read_struct(const Struct* given, std::size_t first_size, Struct& known) {
  KILN_RETURN_IF_ERROR(require(given, "args"));
  const std::size_t size = given->struct_size;
  KILN_RETURN_IF_ERROR(check_struct_size(size, first_size));

  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  const std::size_t shared = std::min(size, sizeof(Struct));
  if (std::any_of(bytes + shared, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    return {StatusCode::kUnsupported, "args: sets a field that is newer than this library"};
  }
  known = {};
  std::memcpy(&known, bytes, shared);
  return {};
}

}  // namespace kiln::c_api

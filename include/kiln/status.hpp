// The result of every native call: success, or a code and a reason.
#pragma once

#include <string>
#include <utility>

namespace kiln {

// The values are part of the C ABI (kiln.h).
enum class StatusCode {
  kOk = 0,
  kInvalidArgument = 1,  // The call is wrong. The message starts with the argument's name.
  kUnsupported = 2,      // The call is right, but this build has no kernel for it.
  kNoDevice = 3,         // There is no GPU, or no driver for it.
  kDeviceError = 4,      // The runtime or the emulator reported a failure.
};

// nvcc takes an assignment to a [[nodiscard]] type for a discarded value.
#if defined(__NVCC__)
class Status {
#else
class [[nodiscard]] Status {
#endif
 public:
  Status() = default;
  Status(StatusCode code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == StatusCode::kOk; }
  StatusCode code() const { return code_; }
  const std::string& message() const { return message_; }

 private:
  StatusCode code_ = StatusCode::kOk;
  std::string message_;
};

inline Status invalid_argument(const std::string& argument, const std::string& reason) {
  return {StatusCode::kInvalidArgument, argument + ": " + reason};
}

namespace detail {
inline thread_local Status last_error;
}

// Why this thread's latest failed call failed, for the surfaces that cannot return a Status:
// fmha_fwd() and the C ABI.
inline const Status& last_error() { return detail::last_error; }
inline void set_last_error(Status status) { detail::last_error = std::move(status); }

}  // namespace kiln

#define KILN_RETURN_IF_ERROR(expression)                                                  \
  do {                                                                                    \
    if (::kiln::Status kiln_status = (expression); !kiln_status.ok()) return kiln_status; \
  } while (false)

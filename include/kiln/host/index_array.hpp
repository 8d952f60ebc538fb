// KILN_CHECK=1: reads a call's lengths and indices back from the device, and names the first that
// is out of range. It waits for the stream, and so does nothing while that is captured in a graph.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kiln/host/environment.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::host {

// The host's copy of an array. One that the call lacks reads as zeros.
class IndexArray {
 public:
  Status read(std::string name, const std::int32_t* data, std::int64_t count,
              std::int64_t first = 0) {
    name_ = std::move(name);
    first_ = first;
    values_.resize(data == nullptr ? 0 : count);
    if (values_.empty()) return {};
    return runtime::copy(values_.data(), data + first, values_.size() * sizeof(std::int32_t));
  }

  bool exists() const { return !values_.empty(); }
  std::int64_t operator[](std::int64_t index) const {
    return exists() ? values_[index - first_] : 0;
  }

  // `why` follows the range in the message.
  Status check(std::int64_t index, std::int64_t least, std::int64_t most,
               const std::string& why = "") const {
    const std::int64_t value = (*this)[index];
    if (!exists() || (value >= least && value <= most)) return {};
    return invalid_argument(name_ + "[" + std::to_string(index) + "]",
                            "is " + std::to_string(value) + ", but must be from " +
                                std::to_string(least) + " to " + std::to_string(most) + why);
  }

 private:
  std::string name_;
  std::int64_t first_ = 0;
  std::vector<std::int32_t> values_;
};

// The device that holds the arrays must be the current one.
template <class Check>
Status run_check_if_asked(Stream stream, const Check& check) {
  if (!environment().check) return {};
  bool capturing = false;
  KILN_RETURN_IF_ERROR(runtime::is_capturing(stream, capturing));
  if (capturing) return {};
  KILN_RETURN_IF_ERROR(runtime::synchronize(stream));
  return check();
}

}  // namespace kiln::host

// Holds an output tensor against its expected values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "common/attention_tensor.hpp"
#include "harness/values.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::example {

inline auto decoder_of(DataType type) {
  return [type](const void* element) { return reference::decode(type, element); };
}

// `decode(element)` and `expected(Place)` give the two values.
template <class Decode, class Expected>
std::string faults_of(const std::string& name, AttentionTensor& actual, Tolerance tolerance,
                      const Decode& decode, const Expected& expected) {
  Mismatches mismatches(name, tolerance);
  actual.for_each_element([&](const Place& place, const std::uint8_t* element) {
    mismatches.check(decode(element), expected(place), [&] { return place.describe(); });
  });
  std::string faults = mismatches.describe();
  if (const std::size_t count = actual.written_padding(); count > 0) {
    faults += name + ": " + std::to_string(count) + " written in the padding\n";
  }
  return faults;
}

}  // namespace kiln::example

// The checks that all operations share. Every refusal starts with the name of the field at fault.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln::host {

inline bool is_aligned(const void* pointer, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

inline Status check_at_least(const char* name, std::int64_t value, std::int64_t least) {
  if (value >= least) return {};
  return invalid_argument(
      name, "must be at least " + std::to_string(least) + ", but is " + std::to_string(value));
}

inline Status check_limit(const char* name, std::int64_t value, std::int64_t limit) {
  if (value <= limit) return {};
  return {StatusCode::kUnsupported, std::string(name) + ": " + std::to_string(value) +
                                        " is over the limit of " + std::to_string(limit)};
}

inline Status check_data_type(const char* name, DataType type) {
  if (std::ranges::count(kDataTypes, type) > 0) return {};
  if (bits_of(type) < 8) {
    return invalid_argument(name, "is " + std::string(name_of(type)) + ", which needs MX scales");
  }
  return invalid_argument(name, std::to_string(static_cast<int>(type)) + " is not a data type");
}

inline Status check_pipeline(Pipeline pipeline) {
  if (pipeline == Pipeline::kAuto || pipeline == Pipeline::kV2 || pipeline == Pipeline::kV3)
    return {};
  return invalid_argument("pipeline", "must be auto, v2 or v3");
}

struct NamedPointer {
  const char* name;
  const void* pointer;
  int alignment;
  bool required;
};

template <std::size_t kFirst, std::size_t kSecond>
std::array<NamedPointer, kFirst + kSecond> joined(const std::array<NamedPointer, kFirst>& first,
                                                  const std::array<NamedPointer, kSecond>& second) {
  std::array<NamedPointer, kFirst + kSecond> all{};
  std::ranges::copy(second, std::ranges::copy(first, all.begin()).out);
  return all;
}

inline Status check_pointers(std::span<const NamedPointer> pointers) {
  for (const auto& [name, pointer, alignment, required] : pointers) {
    if (required && pointer == nullptr) return invalid_argument(name, "is null");
    if (!is_aligned(pointer, alignment)) {
      return invalid_argument(name, "is not aligned to " + std::to_string(alignment) + " bytes");
    }
  }
  return {};
}

struct Axis {
  const char* name;
  std::int64_t stride;
  std::int64_t size;
};

// An output's axes must nest: each steps over all that the finer ones span.
template <std::size_t kCount>
Status check_no_overlap(std::array<Axis, kCount> axes, double span) {
  const auto step = [](const Axis& axis) { return std::abs(static_cast<double>(axis.stride)); };
  std::ranges::stable_sort(axes, {}, step);
  for (const Axis& axis : axes) {
    if (axis.size <= 1) continue;
    if (step(axis) < span) {
      return invalid_argument(
          axis.name, std::to_string(axis.stride) + " makes elements of the output overlap");
    }
    span += step(axis) * static_cast<double>(axis.size - 1);
  }
  return {};
}

}  // namespace kiln::host

// The memory that an argument spans, and whether an output would overwrite another argument.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <span>
#include <string>

#include "kiln/host/checks.hpp"
#include "kiln/packed_layout.hpp"

namespace kiln::host {

// No array has more elements from its first to its last, so no offset in bytes can overflow.
inline constexpr std::int64_t kMaxSpan = std::int64_t{1} << 48;

inline Status check_stride(const char* name, std::int64_t stride, std::int64_t count) {
  const std::int64_t limit = kMaxSpan / std::max<std::int64_t>(count, 1);
  if (stride >= -limit && stride <= limit) return {};
  return invalid_argument(name, std::to_string(stride) + " reaches beyond any device's memory");
}

inline Status check_strides(std::span<const Axis> axes) {
  for (const Axis& axis : axes)
    KILN_RETURN_IF_ERROR(check_stride(axis.name, axis.stride, axis.size));
  return {};
}

// Of a stride of 4- or 6-bit elements. Any other passes.
inline Status check_whole_bytes(const char* name, std::int64_t stride, DataType type) {
  if (stride % 8 * bits_of(type) % 8 == 0) return {};
  return invalid_argument(name, std::to_string(stride) + " elements of " +
                                    std::string(name_of(type)) + " are not whole bytes");
}

// Equal runs of bytes at equal distances, which check_stride() has passed.
struct Region {
  const char* name;
  const void* data;
  std::int64_t run_bytes;
  std::int64_t runs = 1;
  std::int64_t stride_bytes = 0;

  bool empty() const { return data == nullptr || run_bytes == 0 || runs == 0; }
  std::int64_t pitch() const { return runs > 1 ? std::abs(stride_bytes) : 0; }
  std::uintptr_t begin() const {
    return reinterpret_cast<std::uintptr_t>(data) - (stride_bytes < 0 ? pitch() * (runs - 1) : 0);
  }
  std::uintptr_t end() const { return begin() + pitch() * (runs - 1) + run_bytes; }
};

template <class Matrix>
Region matrix_region(const char* name, const Matrix& matrix, std::int64_t rows,
                     std::int64_t columns) {
  const int bits = bits_of(matrix.dtype);
  return {name, matrix.data, bytes_for(columns, bits), rows, bytes_for(matrix.row_stride, bits)};
}

// From an array's lowest element to its highest. No axis is empty.
inline Region span_region(const char* name, const void* data, int element_bits,
                          std::span<const Axis> axes) {
  std::int64_t lowest = 0;
  std::int64_t elements = 1;
  for (const Axis& axis : axes) {
    const std::int64_t reach = axis.stride * (axis.size - 1);
    lowest += std::min<std::int64_t>(reach, 0);
    elements += std::abs(reach);
  }
  return {name, static_cast<const char*>(data) + bytes_for(lowest, element_bits),
          bytes_for(elements, element_bits)};
}

inline Region workspace_region(const Workspace& workspace) {
  const std::size_t bytes = std::min<std::size_t>(workspace.bytes, kMaxSpan);
  return {"workspace.data", workspace.data, static_cast<std::int64_t>(bytes)};
}

// Regions of one pitch may interleave, as two ranges of one buffer's columns do. Any others are
// taken to overlap if their spans do.
inline bool overlap(const Region& first, const Region& second) {
  if (first.empty() || second.empty()) return false;
  const bool rising = first.begin() <= second.begin();
  const Region& low = rising ? first : second;
  const Region& high = rising ? second : first;
  if (high.begin() >= low.end()) return false;
  const std::int64_t pitch = low.pitch();
  if (pitch == 0 || (high.pitch() != 0 && high.pitch() != pitch)) return true;
  const auto offset = static_cast<std::int64_t>(high.begin() - low.begin()) % pitch;
  return offset < low.run_bytes || offset + high.run_bytes > pitch;
}

inline Status check_apart(const Region& output, std::initializer_list<Region> others) {
  for (const Region& other : others) {
    if (overlap(output, other)) {
      return invalid_argument(output.name,
                              std::string("overlaps ") + other.name + ", which it would overwrite");
    }
  }
  return {};
}

}  // namespace kiln::host

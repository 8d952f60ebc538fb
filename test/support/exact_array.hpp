// For the kernels whose every byte is known: a test writes what it expects into an output's mirror,
// and the device must then match it, gaps and guard bands included.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/reference/attention.hpp"
#include "kiln/reference/format.hpp"
#include "support/guarded_buffer.hpp"
#include "support/random.hpp"

namespace kiln::test {

inline constexpr std::array kWideTypes{DataType::kFp16, DataType::kBf16, DataType::kFp32};
inline constexpr std::array kByteTypes{DataType::kE4m3, DataType::kE5m2, DataType::kE4m3Fnuz,
                                       DataType::kE5m2Fnuz};

inline bool is_one_of(DataType type, std::span<const DataType> types) {
  return std::ranges::count(types, type) > 0;
}

// Up to three axes, which start `shift` elements after an aligned address.
class ExactArray {
 public:
  struct Dimension {
    std::int64_t size;
    std::int64_t stride = 1;
  };

  ExactArray(int element_bytes, std::vector<Dimension> axes, Role role, int shift = 0)
      : element_bytes_(element_bytes),
        shift_(shift),
        axes_(std::move(axes)),
        buffer_(ranges(), role) {}

  std::byte* host(std::int64_t i = 0, std::int64_t j = 0, std::int64_t k = 0) const {
    const std::array indices{i, j, k};
    std::int64_t offset = shift_;
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      offset += indices[axis] * axes_[axis].stride;
    }
    return buffer_.host() + offset * element_bytes_;
  }

  template <class T>
  T& at(std::int64_t i = 0, std::int64_t j = 0) const {
    return *reinterpret_cast<T*>(host(i, j));
  }

  template <class T = void>
  T* device() const {
    return reinterpret_cast<T*>(buffer_.device() + shift_ * element_bytes_);
  }

  // From the first element to the end of the last, if no stride is negative.
  std::size_t span_bytes() const {
    std::int64_t span = 1;
    for (const auto& [size, stride] : axes_) span += (size - 1) * stride;
    return span * element_bytes_;
  }

  // So many bytes of the mirror, from the first element on.
  std::vector<std::byte> snapshot(std::size_t bytes) const {
    const std::int64_t first = shift_ * element_bytes_;
    return buffer_.snapshot({first, first + static_cast<std::int64_t>(bytes)});
  }

  void upload() { buffer_.upload(); }
  void download() { buffer_.download(); }
  bool is_as_expected() const { return buffer_.device_matches_host(); }

 private:
  // A first axis of a megabyte or more leaves the memory between its steps untouched.
  std::vector<ByteRange> ranges() const {
    const bool apart = std::abs(axes_[0].stride) >= 1 << 20;
    ByteRange range{shift_, shift_ + 1};
    for (const auto& [size, stride] : std::span(axes_).subspan(apart ? 1 : 0)) {
      (stride < 0 ? range.begin : range.end) += stride * std::max<std::int64_t>(size - 1, 0);
    }
    std::vector<ByteRange> all;
    for (std::int64_t i = 0; i < (apart ? axes_[0].size : 1); ++i) {
      all.push_back({(range.begin + i * axes_[0].stride) * element_bytes_,
                     (range.end + i * axes_[0].stride) * element_bytes_});
    }
    return all;
  }

  std::int64_t element_bytes_;
  std::int64_t shift_;
  std::vector<Dimension> axes_;
  GuardedBuffer buffer_;
};

// For a function of the host: poison, which must come to equal the start of an array's mirror.
class HostOutput {
 public:
  HostOutput(const ExactArray& expected, std::size_t bytes)
      : expected_(expected.snapshot(bytes)), bytes_(bytes, std::byte{kPoisonByte}) {}

  std::byte* data() { return bytes_.data(); }
  bool is_as_expected() const { return bytes_ == expected_; }

 private:
  std::vector<std::byte> expected_;
  std::vector<std::byte> bytes_;
};

// Of a call that should have filled these outputs.
template <class Output = ExactArray>
reference::Verdict judge_exact(
    const Status& launch,
    std::type_identity_t<std::initializer_list<std::pair<const char*, const Output*>>> outputs) {
  if (!launch.ok()) return {.failure = launch.message()};
  for (const auto& [name, output] : outputs) {
    if (!output->is_as_expected())
      return {.failure = std::string(name) + ": not the expected bytes"};
  }
  return {};
}

// Mostly ordinary numbers of about that size. The others are signed zeros, infinities and NaN.
inline float awkward_value(Random& random, float size) {
  if (random.one_in(40)) return random.pick({0.F, -0.F, INFINITY, -INFINITY, NAN});
  return random.normal() * size;
}

// The size of a row's or a block's numbers: now and then zero, tiny or huge.
inline float awkward_size(Random& random) {
  return random.one_in(4) ? random.pick({0.F, 1e-38F, 1e-6F, 1e38F}) : 0.1F + 9 * random.uniform();
}

// The documented rule, written apart from the library's.
inline float expected_scale(std::span<const float> values, DataType type) {
  float largest = 0;
  for (const float value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest == 0 ? 1 : std::max(largest / reference::format_of(type).largest, 0x1p-126F);
}

inline std::byte expected_byte(float value, float scale, DataType type) {
  const bool fnuz = type == DataType::kE4m3Fnuz || type == DataType::kE5m2Fnuz;
  if (!std::isfinite(value)) return static_cast<std::byte>(fnuz ? 0x80 : 0x7f);
  std::byte byte{};
  reference::encode(type, value / scale, &byte);
  return byte;
}

// A NaN gets the one code that the library gives it: quiet, and with `sign` only in fp16.
inline void encode_wide(DataType type, float value, bool sign, std::byte* element) {
  if (!std::isnan(value)) return reference::encode(type, value, element);
  const std::uint32_t half = type == DataType::kBf16 ? 0x7fff : (sign ? 0xfe00 : 0x7e00);
  const std::uint32_t bits = type == DataType::kFp32 ? 0x7fc00000 : half;
  std::memcpy(element, &bits, bytes_of(type));
}

}  // namespace kiln::test

// Device memory between guard bands, with a mirror on the host. Both start as poison.
//
// Only the given ranges and their guards are ever touched, so they may lie gigabytes apart: the
// host and the emulator merely reserve the addresses between them, and a GPU allocates them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "kiln/reference/device_buffer.hpp"
#include "support/targets.hpp"

namespace kiln::test {

// A NaN in every type but the FNUZ ones.
inline constexpr int kPoisonByte = 0xff;

// Host memory that costs nothing until it is touched, and ends at a page that must not be.
class ReservedMemory {
 public:
  explicit ReservedMemory(std::size_t bytes);
  ~ReservedMemory();
  ReservedMemory(const ReservedMemory&) = delete;
  ReservedMemory& operator=(const ReservedMemory&) = delete;

  std::byte* data() const { return data_; }

 private:
  void* mapping_;
  std::size_t mapped_bytes_;
  std::byte* data_;
};

// Bytes from the buffer's origin, which is aligned to 16 and need not lie in any range.
struct ByteRange {
  std::int64_t begin;
  std::int64_t end;

  std::size_t size() const { return static_cast<std::size_t>(end - begin); }
};

// On the emulator an input has no guard band behind it, so that a read past its end crashes even
// if the value goes unused.
enum class Role { kInput, kOutput };

class GuardedBuffer {
 public:
  GuardedBuffer(const std::vector<ByteRange>& ranges, Role role, int poison_byte = kPoisonByte);

  std::byte* host() const { return host_.data() - whole_.begin; }
  std::byte* device() const { return device_.data() - whole_.begin; }

  void upload();
  void download();
  void poison();

  // The first byte of the mirror that is not poison.
  std::optional<std::int64_t> first_written() const;
  bool device_matches_host() const;
  // A stretch of the mirror, with poison between the ranges.
  std::vector<std::byte> snapshot(ByteRange wanted) const;

 private:
  using DeviceMemory =
      std::conditional_t<kEmulated, ReservedMemory, reference::DeviceBuffer<std::byte>>;

  std::vector<ByteRange> ranges_;  // With their guards.
  ByteRange whole_;
  int poison_;
  ReservedMemory host_;
  DeviceMemory device_;
};

}  // namespace kiln::test

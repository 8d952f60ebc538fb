// One block's shared memory, and the race check: every 16 bytes remember their latest write and
// each reader's latest read. An access faults if it conflicts with one that its clock has not
// heard of, in whichever order the two happened to run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "clock.hpp"

namespace kiln::emulator {

// Not zero, so that an address that leaves the base out is caught.
inline constexpr std::uint32_t kSharedBase = 1024;

// A NaN in fp32, and twice one in fp16 and in bf16. It is a signalling one, so arithmetic on it
// changes its bits.
inline constexpr std::uint32_t kPoison = 0x7fbf7fbf;

// The time of a write that nobody has waited for.
inline constexpr Time kInFlight = std::numeric_limits<Time>::max();

struct Access {
  const Clock& knows;
  Actor actor;
  Time time;
  int reader = 0;  // For a read: the actor's number among the block's readers, below 64.
};

class SharedMemory {
 public:
  static constexpr std::uint32_t kGranule = 16;

  void reset(int bytes, int readers);

  // Each takes 1, 2, 4, 8 or 16 bytes at a multiple of that, and returns where they are kept.
  const std::byte* read(std::uint32_t address, std::uint32_t bytes, const Access& access);
  std::byte* write(std::uint32_t address, std::uint32_t bytes, const Access& access);
  // A read that later writes need not wait for.
  const std::byte* peek(std::uint32_t address, std::uint32_t bytes, const Clock& knows);

  // An asynchronous copy: a write that leaves poison, and later the data.
  void begin_copy(std::uint32_t address, std::uint32_t bytes, const Access& access);
  void date_copy(std::uint32_t address, Actor actor, Time time) {
    Stamp& write = granule_at(address).write;
    write = {time, actor, write.bytes};
  }

  // Unchecked: for an access that was checked when it was issued.
  std::byte* at(std::uint32_t address) { return bytes_.data() + (address - kSharedBase); }

 private:
  struct Stamp {
    Time time = 0;
    Actor actor = 0;
    std::uint16_t bytes = 0;  // A bit for each byte of the granule.

    bool races_with(std::uint16_t other_bytes, const Clock& knows) const {
      return (bytes & other_bytes) != 0 && time > knows[actor];
    }

    void record(const Access& access, std::uint16_t new_bytes) {
      const bool extends = time == access.time && actor == access.actor;
      *this = {access.time, access.actor,
               static_cast<std::uint16_t>(extends ? bytes | new_bytes : new_bytes)};
    }
  };

  struct Granule {
    Stamp write;
    std::uint64_t readers = 0;  // Those whose entry in reads_ is valid.
  };

  static std::uint16_t byte_mask(std::uint32_t address, std::uint32_t bytes) {
    return static_cast<std::uint16_t>(((1U << bytes) - 1) << (address % kGranule));
  }

  Granule& granule_at(std::uint32_t address) {
    return granules_[(address - kSharedBase) / kGranule];
  }

  Stamp& read_at(std::uint32_t address, int reader) {
    return reads_[reader * granules_.size() + (address - kSharedBase) / kGranule];
  }

  void check_address(std::uint32_t address, std::uint32_t bytes) const {
    const std::uint64_t end = std::uint64_t{address - kSharedBase} + bytes;
    if ((address & (bytes - 1)) != 0 || end > size_) report_address(address, bytes);
  }

  [[noreturn]] void report_address(std::uint32_t address, std::uint32_t bytes) const;
  [[noreturn]] static void report_race(const char* access, std::uint32_t address,
                                       const char* earlier_access, Stamp earlier);

  std::uint32_t size_ = 0;
  std::vector<std::byte> bytes_;
  std::vector<Granule> granules_;
  std::vector<Stamp> reads_;  // [reader][granule]
};

inline const std::byte* SharedMemory::peek(std::uint32_t address, std::uint32_t bytes,
                                           const Clock& knows) {
  check_address(address, bytes);
  const Stamp& write = granule_at(address).write;
  if (write.races_with(byte_mask(address, bytes), knows)) {
    report_race("read", address, "write", write);
  }
  return at(address);
}

inline const std::byte* SharedMemory::read(std::uint32_t address, std::uint32_t bytes,
                                           const Access& access) {
  const std::byte* data = peek(address, bytes, access.knows);
  std::uint64_t& readers = granule_at(address).readers;
  Stamp& stamp = read_at(address, access.reader);
  if ((readers >> access.reader & 1) == 0) stamp = {};
  readers |= std::uint64_t{1} << access.reader;
  stamp.record(access, byte_mask(address, bytes));
  return data;
}

}  // namespace kiln::emulator

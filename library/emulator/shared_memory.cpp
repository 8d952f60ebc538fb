// Writes to shared memory, and the messages of its faults.
#include "shared_memory.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cluster.hpp"
#include "fault.hpp"

namespace kiln::emulator {
namespace {

void fill_with_poison(std::byte* data, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes; i += sizeof(kPoison)) {
    std::memcpy(data + i, &kPoison, sizeof(kPoison));
  }
}

}  // namespace

void SharedMemory::reset(int bytes, int readers) {
  size_ = bytes;
  granules_.assign((size_ + kGranule - 1) / kGranule, {});
  if (reads_.size() < granules_.size() * readers) reads_.resize(granules_.size() * readers);
  bytes_.resize(granules_.size() * kGranule);
  fill_with_poison(bytes_.data(), bytes_.size());
}

std::byte* SharedMemory::write(std::uint32_t address, std::uint32_t bytes, const Access& access) {
  check_address(address, bytes);
  const std::uint16_t written = byte_mask(address, bytes);
  Granule& granule = granule_at(address);
  if (granule.write.races_with(written, access.knows)) {
    report_race("write", address, "write", granule.write);
  }
  for (std::uint64_t rest = granule.readers; rest != 0; rest &= rest - 1) {
    const int reader = std::countr_zero(rest);
    Stamp& read = read_at(address, reader);
    if (read.races_with(written, access.knows)) report_race("write", address, "read", read);
    read.bytes &= ~written;
    if (read.bytes == 0) granule.readers &= ~(std::uint64_t{1} << reader);
  }
  granule.write.record(access, written);
  return at(address);
}

void SharedMemory::begin_copy(std::uint32_t address, std::uint32_t bytes, const Access& access) {
  const std::uint32_t piece = std::min(bytes, kGranule);
  for (std::uint32_t offset = 0; offset < bytes; offset += piece) {
    fill_with_poison(write(address + offset, piece, access), piece);
  }
}

void SharedMemory::report_address(std::uint32_t address, std::uint32_t bytes) const {
  const std::int64_t offset = std::int64_t{address} - kSharedBase;
  if (address % bytes != 0) {
    fault("misaligned access of ", bytes, " bytes at shared offset ", offset);
  }
  fault("access of ", bytes, " bytes at offset ", offset, " is outside the ", size_,
        " bytes of shared memory");
}

void SharedMemory::report_race(const char* access, std::uint32_t address,
                               const char* earlier_access, Stamp earlier) {
  const std::string actor = running_lane->cluster().describe(earlier.actor);
  const std::string what = join("race: a ", access, " at shared offset ", address - kSharedBase);
  if (earlier.time == kInFlight) fault(what, " meets a copy of ", actor, " still in flight");
  fault(what, " is not ordered after a ", earlier_access, " by ", actor);
}

}  // namespace kiln::emulator

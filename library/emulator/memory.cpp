// The loads, stores and copies that a lane makes by itself.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kLoadShared{"load_shared", kEveryTarget};
constexpr Instruction kStoreShared{"store_shared", kEveryTarget};
constexpr Instruction kBufferLoad{"buffer_load_b128", kCdna};
constexpr Instruction kCpAsync{"cp_async", kNvidia};

constexpr std::uint32_t kCopyBytes = 16;

void check_width(int bytes) {
  if (bytes < 1 || bytes > 16 || (bytes & (bytes - 1)) != 0) {
    fault("no instruction moves ", bytes, " bytes of shared memory");
  }
}

// A memcpy of a size that the compiler knows is one move, not a call.
void move_bytes(void* to, const void* from, int bytes) {
  switch (bytes) {
    case 16: std::memcpy(to, from, 16); break;
    case 8: std::memcpy(to, from, 8); break;
    case 4: std::memcpy(to, from, 4); break;
    default: std::memcpy(to, from, bytes);
  }
}

void deliver(const AsyncCopy& copy, const Wave& wave) {
  static constexpr std::array<std::byte, kCopyBytes> kZeros{};
  SharedMemory& shared = wave.block->shared;
  std::memcpy(shared.at(copy.address), copy.source != nullptr ? copy.source : kZeros.data(),
              kCopyBytes);
  shared.date_copy(copy.address, wave.clock[wave.actor]);
}

}  // namespace

std::uint32_t shared_base() { return kSharedBase; }

void load_shared(void* registers, std::uint32_t address, int bytes) {
  const Lane& lane = issue(kLoadShared);
  check_width(bytes);
  lane.wave->log.add(lane.index, Direction::kLoad, address, bytes);
  move_bytes(registers, lane.block().shared.read(address, bytes, lane.wave->access()), bytes);
}

void store_shared(std::uint32_t address, const void* registers, int bytes) {
  const Lane& lane = issue(kStoreShared);
  check_width(bytes);
  lane.wave->log.add(lane.index, Direction::kStore, address, bytes);
  move_bytes(lane.block().shared.write(address, bytes, lane.wave->access()), registers, bytes);
}

// NOLINTNEXTLINE(readability-non-const-parameter): atomic_ref writes through it.
std::uint32_t atomic_add(std::uint32_t* counter, std::uint32_t amount) {
  return std::atomic_ref(*counter).fetch_add(amount, std::memory_order_relaxed);
}

void buffer_load_b128(std::uint32_t* d, const std::uint32_t* resource, std::uint32_t voffset) {
  issue(kBufferLoad);
  if (resource[1] >> 16 != 0 || (resource[3] != 0x00020000 && resource[3] != 0x00027000)) {
    fault(
        "the buffer resource is not a raw one: its stride must be 0, and its flags 0x00020000 "
        "or 0x00027000");
  }
  const std::uint64_t address = (std::uint64_t{resource[1]} << 32 | resource[0]) + voffset;
  const std::uint32_t bytes_left = resource[2] - std::min(voffset, resource[2]);
  const std::uint32_t dwords = std::min(bytes_left / 4, 4U);
  std::fill_n(d, 4, 0);
  if (dwords == 0) return;
  if (address % 4 != 0) fault("misaligned buffer load at offset ", voffset);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a resource holds an integer.
  move_bytes(d, reinterpret_cast<const void*>(address), static_cast<int>(dwords * 4));
}

void cp_async_16(std::uint32_t address, const void* source, int source_bytes) {
  Lane& lane = issue(kCpAsync);
  if (source_bytes != 0 && source_bytes != kCopyBytes) {
    fault("cp_async_16 copies 0 or 16 bytes, not ", source_bytes);
  }
  if (source_bytes == 0) {
    source = nullptr;
  } else if (source == nullptr || reinterpret_cast<std::uintptr_t>(source) % kCopyBytes != 0) {
    fault("null or misaligned source of a cp.async: ", source);
  }
  Wave& wave = *lane.wave;
  wave.log.add(lane.index, Direction::kStore, address, kCopyBytes);
  lane.block().shared.begin_copy(address, kCopyBytes,
                                 {.knows = wave.clock, .actor = wave.actor, .time = kInFlight});
  lane.copies.push_back({source, address, lane.copy_groups});
}

void cp_async_commit_group() { ++issue(kCpAsync).copy_groups; }

void cp_async_wait_group(int pending) {
  Lane& lane = issue(kCpAsync);
  if (pending < 0) fault("cp_async_wait_group cannot leave ", pending, " groups pending");
  auto copy = lane.copies.begin();
  for (; copy != lane.copies.end() && copy->group < lane.copy_groups - pending; ++copy) {
    deliver(*copy, *lane.wave);
  }
  lane.copies.erase(lane.copies.begin(), copy);
}

}  // namespace kiln::emulator

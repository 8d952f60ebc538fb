// The loads, stores and copies that a lane makes by itself.
#include <atomic>
#include <cstring>

#include "buffer.hpp"
#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kLoadShared{"load_shared", kEveryTarget};
constexpr Instruction kStoreShared{"store_shared", kEveryTarget};
constexpr Instruction kLoadAsync{"global_load_async_to_lds_b128", only(Target::kGfx1250)};
constexpr Instruction kWaitAsync{"s_wait_asynccnt", only(Target::kGfx1250)};
constexpr Instruction kLoadToLds{"buffer_load_b128_to_lds", only(Target::kGfx950)};
constexpr Instruction kGlobalToLds{"global_load_b128_to_lds", only(Target::kGfx950)};
constexpr Instruction kWaitCount{"s_waitcnt", kCdna};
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

void deliver_all_but(Lane& lane, int pending_groups) {
  const Wave& wave = *lane.wave;
  auto copy = lane.copies.begin();
  for (; copy != lane.copies.end() && copy->group < lane.copy_groups - pending_groups; ++copy) {
    copy->deliver(lane.block().shared, wave.actor, wave.clock[wave.actor]);
  }
  lane.copies.erase(lane.copies.begin(), copy);
}

void begin_copy(Lane& lane, std::uint32_t address, const void* source,
                std::uint32_t bytes = kCopyBytes) {
  Wave& wave = *lane.wave;
  wave.log.add(lane.index, Direction::kStore, address, static_cast<int>(bytes));
  lane.block().shared.begin_copy(address, bytes,
                                 {.knows = wave.clock, .actor = wave.actor, .time = kInFlight});
  lane.copies.push_back({source, address, bytes, lane.copy_groups});
}

}  // namespace

void AsyncCopy::deliver(SharedMemory& shared, Actor actor, Time time) const {
  static constexpr std::array<std::byte, kCopyBytes> kZeros{};
  move_bytes(shared.at(address), source != nullptr ? source : kZeros.data(),
             static_cast<int>(bytes));
  shared.date_copy(address, actor, time);
}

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

// NOLINTNEXTLINE(readability-non-const-parameter): likewise.
void atomic_add_f32(float* sum, float value) {
  std::atomic_ref(*sum).fetch_add(value, std::memory_order_relaxed);
}

// The chip counts instructions, so each is a group by itself.
void global_load_async_to_lds_b128(std::uint32_t address, const void* source) {
  Lane& lane = issue(kLoadAsync);
  check_address(kLoadAsync, source, kCopyBytes);
  begin_copy(lane, address, source);
  ++lane.copy_groups;
}

void s_wait_asynccnt(int pending) {
  Lane& lane = issue(kWaitAsync);
  if (pending < 0 || pending > 63) fault("s_wait_asynccnt counts from 0 to 63, not ", pending);
  deliver_all_but(lane, pending);
}

void buffer_load_b128_to_lds(std::uint32_t m0, const std::uint32_t* resource,
                             std::uint32_t voffset) {
  Lane& lane = issue(kLoadToLds);
  // The chip would take the first lane's m0 for all.
  if (gather(lane, kLoadToLds, static_cast<int>(m0))) finish(lane);
  const BufferSpan span = span_of(Target::kGfx950, resource, voffset);
  if (span.bytes % kCopyBytes != 0) fault("a load to LDS straddles the range's end");
  begin_copy(lane, m0 + lane.index * kCopyBytes, span.data);
  ++lane.copy_groups;
}

void global_load_b128_to_lds(std::uint32_t m0, const void* source) {
  Lane& lane = issue(kGlobalToLds);
  if (gather(lane, kGlobalToLds, static_cast<int>(m0))) finish(lane);
  check_address(kGlobalToLds, source, kCopyBytes);
  begin_copy(lane, m0 + lane.index * kCopyBytes, source);
  ++lane.copy_groups;
}

// The chip counts loads from plain pointers too, and so can only deliver sooner than this.
void s_waitcnt(int counts) {
  const int vmcnt = (counts & 0xf) | (counts >> 14 & 3) << 4;
  deliver_all_but(issue(kWaitCount), vmcnt);
}

void cp_async_16(std::uint32_t address, const void* source, int source_bytes) {
  Lane& lane = issue(kCpAsync);
  if (source_bytes != 0 && source_bytes != kCopyBytes) {
    fault("cp_async_16 copies 0 or 16 bytes, not ", source_bytes);
  }
  if (source_bytes == 0) {
    source = nullptr;
  } else {
    check_address(kCpAsync, source, kCopyBytes);
  }
  begin_copy(lane, address, source);
}

void cp_async_4(std::uint32_t address, const void* source) {
  Lane& lane = issue(kCpAsync);
  check_address(kCpAsync, source, 4);
  begin_copy(lane, address, source, 4);
}

void cp_async_commit_group() { ++issue(kCpAsync).copy_groups; }

void cp_async_wait_group(int pending) {
  Lane& lane = issue(kCpAsync);
  if (pending < 0) fault("cp_async_wait_group cannot leave ", pending, " groups pending");
  deliver_all_but(lane, pending);
}

}  // namespace kiln::emulator

// gfx1250's tensor data mover: loads of two dimensions to shared memory.
#include "tdm.hpp"

#include <algorithm>
#include <cstring>

#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kTdmLoad{"tensor_load_to_lds", only(Target::kGfx1250)};
constexpr Instruction kTdmWait{"s_wait_tensorcnt", only(Target::kGfx1250)};

std::uint64_t field_of(const std::uint32_t* group, int first_bit, int width) {
  std::uint64_t value = 0;
  for (int i = 0; i < width; ++i) {
    value |= std::uint64_t{group[(first_bit + i) / 32] >> (first_bit + i) % 32 & 1} << i;
  }
  return value;
}

TdmCopy copy_described_by(const std::uint32_t* group0, const std::uint32_t* group1) {
  if (field_of(group0, 0, 2) != 1 || field_of(group0, 126, 2) != 2) {
    fault("a tensor descriptor's count must be 1, and its type 2");
  }
  if (field_of(group0, 2, 30) != 0 || field_of(group1, 0, 16) != 0 ||
      field_of(group1, 18, 2) != 0 || field_of(group1, 144, 16) != 0) {
    fault(
        "a tensor load's gathering, multicast, barrier, iteration and third dimension are not "
        "emulated");
  }
  const auto bytes = [&](int first_bit, int width) {
    return field_of(group1, first_bit, width) << field_of(group1, 16, 2);
  };
  const bool has_gaps = field_of(group1, 20, 1) != 0;
  const TdmCopy copy{
      .address = group0[1],
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a descriptor holds an integer.
      .source = reinterpret_cast<const std::byte*>(field_of(group0, 64, 57)),
      .stride = bytes(160, 48),
      .source_width = bytes(48, 32),
      .source_rows = field_of(group1, 80, 32),
      .width = static_cast<std::uint32_t>(bytes(112, 16)),
      .rows = static_cast<std::uint32_t>(field_of(group1, 128, 16)),
      .gap_interval = has_gaps ? 8U << field_of(group1, 22, 3) : SharedMemory::kGranule,
      .gap = has_gaps ? 4 * static_cast<std::uint32_t>(field_of(group1, 25, 7) + 1) : 0};
  if ((copy.width | copy.gap_interval | copy.gap) % SharedMemory::kGranule != 0) {
    fault("a tensor load is emulated only if its rows and gaps are multiples of 16 bytes");
  }
  return copy;
}

// Calls visit(address in shared memory, row, byte of the row) for each 16 bytes.
template <class Visit>
void for_each_granule(const TdmCopy& copy, Visit visit) {
  for (std::uint32_t at = 0; at < copy.rows * copy.width; at += SharedMemory::kGranule) {
    visit(copy.address + at + at / copy.gap_interval * copy.gap, at / copy.width, at % copy.width);
  }
}

void deliver_rows(const TdmCopy& copy, Wave& wave) {
  SharedMemory& shared = wave.block->shared;
  for_each_granule(copy, [&](std::uint32_t address, std::uint32_t row, std::uint32_t byte) {
    std::memset(shared.at(address), 0, SharedMemory::kGranule);
    if (row < copy.source_rows && byte < copy.source_width) {
      std::memcpy(shared.at(address), copy.source + row * copy.stride + byte,
                  std::min<std::uint64_t>(copy.source_width - byte, SharedMemory::kGranule));
    }
    shared.date_copy(address, wave.actor, wave.clock[wave.actor]);
  });
}

}  // namespace

void tensor_load_to_lds(const std::uint32_t* group0, const std::uint32_t* group1) {
  constexpr int kWords = 12;
  Lane& lane = issue(kTdmLoad);
  Wave& wave = *lane.wave;
  std::uint32_t* const words = wave.operands.a.data();
  std::copy_n(group1, 8, std::copy_n(group0, 4, words + lane.index * kWords));
  if (!gather(lane, kTdmLoad)) return;
  if (!std::equal(words + kWords, words + wave.lanes.size() * kWords, words)) {
    fault("the lanes disagree on a tensor descriptor");
  }
  const TdmCopy& copy = wave.tdm_copies.emplace_back(copy_described_by(group0, group1));
  const Access access{.knows = wave.clock, .actor = wave.actor, .time = kInFlight};
  for_each_granule(copy, [&](std::uint32_t address, std::uint32_t /*row*/, std::uint32_t /*byte*/) {
    lane.block().shared.begin_copy(address, SharedMemory::kGranule, access);
  });
  finish(lane);
}

void s_wait_tensorcnt(int pending) {
  Lane& lane = issue(kTdmWait);
  if (pending < 0 || pending > 63) fault("s_wait_tensorcnt counts from 0 to 63, not ", pending);
  if (!gather(lane, kTdmWait, pending)) return;
  std::vector<TdmCopy>& copies = lane.wave->tdm_copies;
  for (; std::ssize(copies) > pending; copies.erase(copies.begin())) {
    deliver_rows(copies.front(), *lane.wave);
  }
  finish(lane);
}

}  // namespace kiln::emulator

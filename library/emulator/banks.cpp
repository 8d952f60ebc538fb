// Each target's rule for bank conflicts. Shared memory serves a wave in phases, a fixed set of
// lanes in each. A phase takes as many cycles as its busiest four-byte bank has different words.
#include "banks.hpp"

#include <algorithm>
#include <bit>

namespace kiln::emulator {
namespace {

// The phases of 32 lanes; the upper half of a wave of 64 repeats them. Unused ones are empty.
using Phases = std::array<std::uint32_t, 4>;

constexpr Phases kRunsOf32{0xffffffff};
constexpr Phases kRunsOf16{0x0000ffff, 0xffff0000};
constexpr Phases kRunsOf8{0x000000ff, 0x0000ff00, 0x00ff0000, 0xff000000};
// ds_read_b128. The first phase is lanes 0-3 and 20-23, or on gfx950 0-3, 12-15 and 20-27.
constexpr Phases kGfx9WideLoad{0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000};
constexpr Phases kGfx950WideLoad{0x0ff0f00f, 0xf00f0ff0};

struct Rule {
  std::uint32_t banks;
  Phases phases;
};

Rule rule_of(Target target, Direction direction, std::uint32_t bytes) {
  if (target == Target::kGfx1250) return {64, bytes == 16 ? kRunsOf16 : kRunsOf32};
  if (direction == Direction::kLoad) {
    if (family_of(target) == Family::kGfx9 && bytes == 16) return {32, kGfx9WideLoad};
    if (target == Target::kGfx950 && bytes == 16) return {64, kGfx950WideLoad};
    if (target == Target::kGfx950 && bytes == 8) return {64, kRunsOf32};
  }
  if (bytes == 16) return {32, kRunsOf8};
  return {32, bytes == 8 ? kRunsOf16 : kRunsOf32};
}

// Accesses are aligned, so two lanes share all their banks or none: the first bank stands for all.
int conflicts_in_phase(const WaveAccess& access, LaneMask lanes, std::uint32_t banks) {
  std::array<std::uint32_t, 32> words;
  auto* end = words.begin();
  std::uint64_t busy = 0;
  std::uint64_t shared = 0;
  for (; lanes != 0; lanes &= lanes - 1) {
    const std::uint32_t word = access.addresses[std::countr_zero(lanes)] / 4;
    const std::uint64_t bank = std::uint64_t{1} << (word & (banks - 1));
    shared |= busy & bank;
    busy |= bank;
    *end++ = word;
  }
  if (shared == 0) return 0;

  std::sort(words.begin(), end);
  std::array<int, 64> cycles{};
  std::for_each(words.begin(), std::unique(words.begin(), end),
                [&](std::uint32_t word) { ++cycles[word & (banks - 1)]; });
  return *std::max_element(cycles.begin(), cycles.end()) - 1;
}

}  // namespace

void count_access(Target target, const WaveAccess& access, Statistics& statistics) {
  const Rule rule = rule_of(target, access.direction, access.bytes);
  ++statistics.shared_accesses;
  for (const int first_lane : {0, 32}) {
    for (const LaneMask phase : rule.phases) {
      const LaneMask lanes = access.lanes & (phase << first_lane);
      if (lanes != 0) statistics.bank_conflicts += conflicts_in_phase(access, lanes, rule.banks);
    }
  }
}

void AccessLog::append(Direction direction, std::uint32_t bytes) {
  if (size_ == log_.size()) log_.emplace_back();
  WaveAccess& access = log_[size_++];
  access.direction = direction;
  access.bytes = bytes;
  access.lanes = 0;
}

void AccessLog::drain(Target target, Statistics& statistics) {
  for (std::uint32_t i = 0; i < size_; ++i) count_access(target, log_[i], statistics);
  clear();
}

void AccessLog::clear() {
  size_ = 0;
  next_ = {};
}

}  // namespace kiln::emulator

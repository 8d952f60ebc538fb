// What the emulator knows about each target: its limits, and which instructions it has.
#pragma once

#include "kiln/types.hpp"

namespace kiln::emulator {

inline constexpr int kMaxWaveSize = 64;
inline constexpr int kMaxThreads = 1024;

struct Chip {
  int wave_size;
  int max_shared_bytes;
  int max_cluster;
};

constexpr Chip chip_of(Target target) {
  switch (target) {
    case Target::kGfx908:
    case Target::kGfx90a:
    case Target::kGfx942: return {.wave_size = 64, .max_shared_bytes = 64 << 10, .max_cluster = 1};
    case Target::kGfx950: return {.wave_size = 64, .max_shared_bytes = 160 << 10, .max_cluster = 1};
    case Target::kGfx1200:
    case Target::kGfx1201: return {.wave_size = 32, .max_shared_bytes = 64 << 10, .max_cluster = 1};
    case Target::kGfx1250:
      return {.wave_size = 32, .max_shared_bytes = 320 << 10, .max_cluster = 1};
    // sm_80 code also runs on later cards, and the smallest of those has 99 KB.
    case Target::kSm80: return {.wave_size = 32, .max_shared_bytes = 99 << 10, .max_cluster = 1};
    case Target::kSm90a: break;
  }
  return {.wave_size = 32, .max_shared_bytes = 227 << 10, .max_cluster = 8};
}

using TargetSet = unsigned;

constexpr TargetSet only(Target target) { return 1U << static_cast<unsigned>(target); }

inline constexpr TargetSet kEarlyCdna = only(Target::kGfx908) | only(Target::kGfx90a);
inline constexpr TargetSet kCdna = kEarlyCdna | only(Target::kGfx942) | only(Target::kGfx950);
inline constexpr TargetSet kRdna4 = only(Target::kGfx1200) | only(Target::kGfx1201);
inline constexpr TargetSet kAmd = kCdna | kRdna4 | only(Target::kGfx1250);
inline constexpr TargetSet kHopper = only(Target::kSm90a);
inline constexpr TargetSet kNvidia = only(Target::kSm80) | kHopper;
inline constexpr TargetSet kEveryTarget = ~0U;

// Each has one constant, whose address tells it from the others.
struct Instruction {
  const char* name;
  TargetSet targets;
};

}  // namespace kiln::emulator

// The vocabulary that every operation shares: data types, targets, streams and workspaces.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace kiln {

// The values are part of the C ABI (kiln.h). Zero is no type, so that one must be chosen.
enum class DataType {
  kFp16 = 1,
  kBf16 = 2,
  kFp32 = 3,
  kE4m3 = 4,  // OCP's FP8 and BF8.
  kE5m2 = 5,
  kE4m3Fnuz = 6,  // gfx942's: another bias, and no −0 or infinity.
  kE5m2Fnuz = 7,
  kE2m3 = 8,  // OCP's FP6 and FP4. They occur only in MX blocks.
  kE2m1 = 9,
};
// Those whose elements are whole bytes.
inline constexpr std::array kDataTypes{DataType::kFp16,    DataType::kBf16, DataType::kFp32,
                                       DataType::kE4m3,    DataType::kE5m2, DataType::kE4m3Fnuz,
                                       DataType::kE5m2Fnuz};
// The elements of mxfp8, mxfp6 and mxfp4.
inline constexpr std::array kMxDataTypes{DataType::kE4m3, DataType::kE2m3, DataType::kE2m1};

// A chip that Kiln is built for, or that the emulator plays.
enum class Target {
  kGfx942,
  kGfx950,
  kSm80,
  kSm90a,
  kGfx908,
  kGfx90a,
  kGfx1200,
  kGfx1201,
  kGfx1250
};
inline constexpr std::array kTargets{Target::kGfx942,  Target::kGfx950,  Target::kSm80,
                                     Target::kSm90a,   Target::kGfx908,  Target::kGfx90a,
                                     Target::kGfx1200, Target::kGfx1201, Target::kGfx1250};

// The targets that share one kernel source and one list of instances.
enum class Family { kGfx9, kGfx950, kSm80, kSm90, kGfx12, kGfx1250 };

// v2 is the portable pipeline; v3 is a chip's own schedule. kAuto obeys KILN_PIPELINE if that is
// set, and otherwise takes v3 wherever it applies. The values are part of the C ABI.
enum class Pipeline { kAuto = 0, kV2 = 2, kV3 = 3 };

// A hipStream_t or cudaStream_t. The emulator finishes each launch before it returns.
using Stream = void*;

// Device memory that a call may overwrite. It needs no initial contents, and serves one call at a
// time.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

// Rounded up.
constexpr int bytes_of(DataType type) {
  if (type == DataType::kFp32) return 4;
  return type == DataType::kFp16 || type == DataType::kBf16 ? 2 : 1;
}

constexpr int bits_of(DataType type) {
  if (type == DataType::kE2m1) return 4;
  return type == DataType::kE2m3 ? 6 : 8 * bytes_of(type);
}

constexpr bool is_fnuz(DataType type) {
  return type == DataType::kE4m3Fnuz || type == DataType::kE5m2Fnuz;
}

constexpr std::string_view name_of(DataType type) {
  switch (type) {
    case DataType::kFp16: return "fp16";
    case DataType::kBf16: return "bf16";
    case DataType::kFp32: return "fp32";
    case DataType::kE4m3: return "e4m3";
    case DataType::kE5m2: return "e5m2";
    case DataType::kE4m3Fnuz: return "e4m3fnuz";
    case DataType::kE5m2Fnuz: return "e5m2fnuz";
    case DataType::kE2m3: return "e2m3";
    case DataType::kE2m1: return "e2m1";
  }
  return "unknown";
}

constexpr std::string_view name_of(Target target) {
  switch (target) {
    case Target::kGfx942: return "gfx942";
    case Target::kGfx950: return "gfx950";
    case Target::kSm80: return "sm_80";
    case Target::kSm90a: return "sm_90a";
    case Target::kGfx908: return "gfx908";
    case Target::kGfx90a: return "gfx90a";
    case Target::kGfx1200: return "gfx1200";
    case Target::kGfx1201: return "gfx1201";
    case Target::kGfx1250: return "gfx1250";
  }
  return "unknown";
}

constexpr Family family_of(Target target) {
  switch (target) {
    case Target::kGfx908:
    case Target::kGfx90a:
    case Target::kGfx942: return Family::kGfx9;
    case Target::kGfx950: return Family::kGfx950;
    case Target::kGfx1200:
    case Target::kGfx1201: return Family::kGfx12;
    case Target::kGfx1250: return Family::kGfx1250;
    case Target::kSm80: return Family::kSm80;
    case Target::kSm90a: break;
  }
  return Family::kSm90;
}

constexpr std::optional<DataType> parse_data_type(std::string_view name) {
  for (const DataType type : kDataTypes) {
    if (name == name_of(type)) return type;
  }
  for (const DataType type : kMxDataTypes) {
    if (name == name_of(type)) return type;
  }
  return std::nullopt;
}

constexpr std::optional<Target> parse_target(std::string_view name) {
  for (const Target target : kTargets) {
    if (name == name_of(target)) return target;
  }
  return std::nullopt;
}

}  // namespace kiln

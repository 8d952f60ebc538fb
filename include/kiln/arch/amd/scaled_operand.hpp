// A lane's part of an operand of the scaled matrix instructions: 16 rows by 128 MX elements.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/wave.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/types.hpp"

namespace kiln::arch::amdgcn {

template <DataType kType>
inline constexpr int kFormatCode =
    kType == DataType::kE4m3 ? 0 : (kType == DataType::kE2m3 ? 2 : 4);

// The lanes of a row take turns at its runs. Unlike in an unscaled product, that order of k is
// binding: it says which scale covers an element, and which element of another width it meets.
template <DataType kType, int kLanes>
struct ScaledOperand {
  static constexpr int kRunElements = kType == DataType::kE4m3 ? 16 : 32;
  static constexpr int kRunWords = kRunElements * bits_of(kType) / 32;
  static constexpr int kRuns = 16 * 128 / kLanes / kRunElements;

  Words<kRunWords> runs[kRuns];
  std::uint32_t scales;

#if defined(KILN_BACKEND_EMULATOR)
  emulator::ScaledOperand emulated() const { return {kType, runs[0].data, scales}; }
#else
  // The builtins take as many words as FP8 has. The compiler drops those that are not used.
  KILN_DEVICE auto native() const {
    Native<int, 512 / kLanes> words{};
    KILN_UNROLL
    for (int i = 0; i < kRuns * kRunWords; ++i) words[i] = runs[i / kRunWords][i % kRunWords];
    return words;
  }
#endif
};

}  // namespace kiln::arch::amdgcn

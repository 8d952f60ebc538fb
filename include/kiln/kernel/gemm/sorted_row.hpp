// One word of SortedRoutes::rows.
#pragma once

#include <cstdint>

#include "kiln/config.hpp"
#include "kiln/moe.hpp"

namespace kiln {

struct SortedRow {
  static constexpr int kTokenBits = 24;
  static_assert(kMaxTokens == (1 << kTokenBits) - 1);

  int token;
  int slot;

  KILN_HOST_DEVICE static SortedRow of(std::int32_t word) {
    return {word & kMaxTokens, static_cast<int>(static_cast<std::uint32_t>(word) >> kTokenBits)};
  }

  KILN_HOST_DEVICE std::int32_t word() const {
    return static_cast<std::int32_t>(token | static_cast<std::uint32_t>(slot) << kTokenBits);
  }
};

}  // namespace kiln

// What gfx1250's tensor data mover is told of a copy of rows of bytes.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"

namespace kiln::arch::amdgcn {

// The part of a tile that lies within its matrix.
struct TensorRows {
  const void* data;
  std::uint32_t rows;
  std::uint32_t row_bytes;
  std::uint32_t stride_bytes;
};

struct TensorDescriptor {
  Words<4> group0;
  Words<8> group1;

  // The mover can leave a gap only after a power of two. Other rows are made as wide as the pitch,
  // and so end in zeros.
  template <int kRows, int kRowBytes, int kPitchBytes>
  KILN_DEVICE static TensorDescriptor of(std::uint32_t address, const TensorRows& source) {
    constexpr bool kHasGaps = (kRowBytes & (kRowBytes - 1)) == 0 && kPitchBytes > kRowBytes;
    static_assert(kRowBytes <= 1024 && kPitchBytes - kRowBytes <= 512, "the fields are too narrow");
    constexpr std::uint32_t kInterval = __builtin_ctz(kRowBytes / 8);
    constexpr std::uint32_t kAmount = (kPitchBytes - kRowBytes) / 4 - 1;
    constexpr std::uint32_t kGaps = kHasGaps ? 1U << 20 | kInterval << 22 | kAmount << 25 : 0;
    constexpr std::uint32_t kWidth = kHasGaps ? kRowBytes : kPitchBytes;
    constexpr std::uint32_t kCount = 1;
    constexpr std::uint32_t kType = 2U << 30;

    const auto data = bit_cast<Words<2>>(reinterpret_cast<std::uintptr_t>(source.data));
    return {{kCount, address, data[0], data[1] | kType},
            {kGaps, source.row_bytes << 16, source.rows << 16, kWidth << 16, kRows,
             source.stride_bytes, 0, 0}};
  }
};

}  // namespace kiln::arch::amdgcn

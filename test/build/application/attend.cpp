// One query attends to two equal keys, whose values are 1 and 3, so its output is 2. The structs
// are filled by position, as flash-attention fills them. Host memory suits only the emulator.
#include <array>
#include <cstdint>
#include <cstdio>

#include "fmha_fwd.hpp"

int main() {
  constexpr int kDim = 32;
  using Row = std::array<std::uint16_t, kDim>;  // Of fp16.
  alignas(16) std::array<Row, 2> zeros{};
  alignas(16) std::array<Row, 2> v{};
  alignas(16) Row o{};
  v[0].fill(0x3c00);
  v[1].fill(0x4200);

  // clang-format off
  const fmha_fwd_traits traits{kDim, kDim, "fp16", false, true, false, mask_enum::no_mask,
                               bias_enum::no_bias, false, false, quant_scale_enum::no_scale};
  const fmha_fwd_args args{
      zeros.data(), zeros.data(), v.data(), nullptr,          // Q, K, V and the bias
      nullptr, nullptr, nullptr,                              // Descales
      nullptr, nullptr, o.data(),                             // Outputs
      nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,   // Arrays of lengths
      1, 2, 1, 1, kDim, kDim, 1, 1,                           // Sizes
      1.0F, 0.0F,                                             // Scale and cap
      kDim, kDim, kDim, 0, 0, kDim,                           // Strides of rows,
      kDim, 2 * kDim, 2 * kDim, 0, 0, 0, kDim,                // of heads,
      kDim, 2 * kDim, 2 * kDim, 0, 0, 0, kDim,                // and of sequences
      -1, -1, 0, 0,                                           // The mask
      0.0F, false, std::pair<std::uint64_t*, std::uint64_t*>{}};
  // clang-format on

  if (fmha_fwd(traits, args, ck_tile::stream_config{}) < 0) {
    std::puts(kiln::last_error().message().c_str());
    return 1;
  }
  std::printf("o = %#x ... %#x\n", o.front(), o.back());
}

// Every MX code times every scale, as each family's kernels decode it in registers.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "kiln/arch/cdna/gfx9.hpp"
#include "kiln/arch/cdna/gfx950.hpp"
#include "kiln/arch/rdna/gfx1250.hpp"
#include "kiln/arch/sm90/sm90.hpp"
#include "kiln/reference/format.hpp"
#include "kiln/tile/mx_block_decode.hpp"

namespace kiln {
namespace {

// Exact in T's normal range, and within a step of its subnormals below that.
template <class T>
bool is_right(T decoded, DataType format, std::uint8_t code, int scale) {
  constexpr bool kFp16 = T::kType == DataType::kFp16;
  const double value = decoded.to_float();
  const double exact = std::ldexp(double{reference::decode(format, &code)}, scale - E8m0::kOne);
  if (scale == E8m0::kNan || std::isnan(exact)) return std::isnan(value);
  if (kFp16 && scale > E8m0::kOne + 15 && !std::isfinite(value)) return true;
  if (std::abs(exact) >= (kFp16 ? 0x1p16 : 0x1p128)) return value == exact * kInfinity;
  if (std::abs(exact) >= (kFp16 ? 0x1p-14 : 0x1p-126)) return value == exact;
  return std::abs(value - exact) < (kFp16 ? 0x1p-24 : 0x1p-133);
}

template <class Arch, class T, DataType kFormat>
void expect_every_code() {
  constexpr int kBits = bits_of(kFormat);
  for (int first = 0; first < 1 << kBits; first += kBits == 4 ? 1 : 15) {
    MxBlock<kBits> plain{};
    for (int i = 0; i < kMxBlock; ++i) plain.set_code(i, (first + i) % (1 << kBits));
    for (const bool paired : {false, true}) {
      const Words<kBits> words = paired ? plain.to_paired().words : plain.words;
      for (int scale = 0; scale < 256; ++scale) {
        const auto decoded = bit_cast<Array<T, kMxBlock>>(decode_blocks<Arch, T>(
            Array<LoadedBlock<kFormat>, 1>{{{words, scale}}}, kFormat, paired));
        for (int i = 0; i < kMxBlock; ++i) {
          if (is_right(decoded[i], kFormat, plain.code(i), scale)) continue;
          FAIL() << kBits << " bits, " << (paired ? "paired" : "plain") << ", element " << i
                 << ", code " << int{plain.code(i)} << ", scale " << scale;
        }
      }
    }
  }
}

template <class Arch>
class MxDecode : public testing::Test {};
using Families = testing::Types<arch::Gfx9, arch::Gfx950, arch::Gfx1250, arch::Sm80, arch::Sm90>;
TYPED_TEST_SUITE(MxDecode, Families);

TYPED_TEST(MxDecode, GivesEveryCodeTimesEveryScale) {
  expect_every_code<TypeParam, Bf16, DataType::kE2m1>();
  expect_every_code<TypeParam, Bf16, DataType::kE2m3>();
  expect_every_code<TypeParam, Bf16, DataType::kE4m3>();
  expect_every_code<TypeParam, Fp16, DataType::kE2m1>();
  expect_every_code<TypeParam, Fp16, DataType::kE2m3>();
  expect_every_code<TypeParam, Fp16, DataType::kE4m3>();
}

}  // namespace
}  // namespace kiln

// MX's numbers, the orders of a block's bits, and where blocks and scales lie.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "kiln/numeric/elements.hpp"
#include "kiln/numeric/mx_block.hpp"
#include "kiln/packed_layout.hpp"
#include "kiln/reference/format.hpp"

namespace kiln {
namespace {

template <class T>
void expect_the_references_codes() {
  for (int number = 0; number < 1 << bits_of(T::kType); ++number) {
    const auto code = static_cast<std::uint8_t>(number);
    EXPECT_EQ(bit_cast<std::uint32_t>(T{code}.to_float()),
              bit_cast<std::uint32_t>(reference::decode(T::kType, &code)));
  }
  for (int step = -600; step <= 600; ++step) {
    const float value = static_cast<float>(step) / 64;
    std::uint8_t code = 0;
    reference::encode(T::kType, value, &code);
    EXPECT_EQ(T::from_float(value).bits, code) << value;
  }
}

TEST(MxFormat, ElementsRoundAndDecodeAsTheReferenceDoes) {
  expect_the_references_codes<E2m1>();
  expect_the_references_codes<E2m3>();
}

TEST(MxFormat, ScalesFollowTheirRules) {
  const auto scale = [](float largest, MxScaleRule rule) {
    return E8m0::for_block<E2m1>(E8m0::magnitude_bits(largest), rule).bits;
  };
  EXPECT_EQ(scale(7.9F, MxScaleRule::kOcp), 127);
  EXPECT_EQ(scale(-8, MxScaleRule::kOcp), 128);
  EXPECT_EQ(scale(6, MxScaleRule::kRoundUp), 127);
  EXPECT_EQ(scale(6.1F, MxScaleRule::kRoundUp), 128);
  EXPECT_EQ(scale(0, MxScaleRule::kRoundUp), 0);
  EXPECT_EQ(scale(kInfinity, MxScaleRule::kOcp), E8m0::kNan);
  EXPECT_EQ(E8m0{0}.to_float(), 0x1p-127F);
  EXPECT_TRUE(std::isnan(E8m0{E8m0::kNan}.to_float()));
  EXPECT_EQ(E8m0{125}.quantize<E2m1>(-0.75F).to_float(), -3);
}

template <int kCodeBits>
float paired_value(const Words<kCodeBits>& words, int element) {
  const int pair = element / 8;
  const int quarter = element / 2 % 4;
  if constexpr (kCodeBits == 8) {
    const int byte = pair % 2 * 2 + element % 2;
    return E4m3{static_cast<std::uint8_t>(words[pair / 2 * 4 + quarter] >> 8 * byte)}.to_float();
  } else {
    std::uint32_t both = e2m1_pair(words[quarter], pair);
    if constexpr (kCodeBits == 6) {
      const std::uint32_t low = words[4 + quarter / 2] >> quarter % 2 * 16;
      both = e2m3_pair(words[quarter], (low & 0xffU) | (low & 0xff00U) << 8, pair);
    }
    return std::ldexp(bit_cast<float>(both >> element % 2 * 16 << 16), kTinyPairGain);
  }
}

template <class T>
void expect_each_bit_in_its_place() {
  constexpr int kBits = bits_of(T::kType);
  for (int bit = 0; bit < kMxBlock * kBits; ++bit) {
    MxBlock<kBits> plain{};
    plain.set_code(bit / kBits, 1U << bit % kBits);
    ASSERT_EQ(plain.words[bit / 32], 1U << bit % 32);
    const MxBlock<kBits> paired = plain.to_paired();
    const MxBlock<kBits> back = paired.to_plain();
    for (int element = 0; element < kMxBlock; ++element) {
      ASSERT_EQ(back.code(element), plain.code(element));
      ASSERT_EQ(bit_cast<std::uint32_t>(paired_value(paired.words, element)),
                bit_cast<std::uint32_t>(T{plain.code(element)}.to_float()));
    }
  }
}

TEST(MxFormat, ThePairedOrderDecodesToThePlainOnesValues) {
  expect_each_bit_in_its_place<E2m1>();
  expect_each_bit_in_its_place<E2m3>();
  expect_each_bit_in_its_place<E4m3>();
}

TEST(MxFormat, OffsetsAreComposableKernels) {
  const PackedWeight weight{.format = {DataType::kE2m1, Scaling::kMx}, .n = 512, .k = 256};
  EXPECT_EQ(PackedLayout::of(weight).offset(17, 37), 4645);
  EXPECT_EQ(MxScaleOffsets::of_tiles(MxScaleLayout::kTiles8, 512).offset(49, 13), 839);
  EXPECT_EQ(MxScaleOffsets::of_tiles(MxScaleLayout::kTiles4, 512).offset(49, 13), 965);
  EXPECT_EQ(row_among_gates(273, 256), 49);
}

}  // namespace
}  // namespace kiln

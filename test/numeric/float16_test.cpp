// Fp16 and Bf16 against the formats' definitions (kiln/reference/format.hpp): every code, and both
// sides of every rounding boundary.
#include "kiln/numeric/float16.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>

#include "kiln/reference/format.hpp"

namespace kiln {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class T>
class Float16 : public testing::Test {
 protected:
  static constexpr int kInfinityCode = T::kType == DataType::kFp16 ? 0x7c00 : 0x7f80;

  static float value_of(int code) { return reference::values_of(T::kType)[code]; }

  static testing::AssertionResult rounds_to(float magnitude, int code) {
    if (T::from_float(magnitude).bits == code && T::from_float(-magnitude).bits == code + 0x8000) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "±" << magnitude << " does not round to code " << code;
  }
};

using Types = testing::Types<Fp16, Bf16>;
TYPED_TEST_SUITE(Float16, Types);

TEST(Float16Definition, HasTheKnownLandmarks) {
  const auto fp16 = reference::values_of(DataType::kFp16);
  EXPECT_EQ(fp16[0x0001], 0x1p-24F);
  EXPECT_EQ(fp16[0x3c00], 1);
  EXPECT_EQ(fp16[0xfbff], -65504);
  const auto bf16 = reference::values_of(DataType::kBf16);
  EXPECT_EQ(bf16[0x0001], 0x1p-133F);
  EXPECT_EQ(bf16[0x3f80], 1);
  EXPECT_EQ(bf16[0xff7f], -0x1.fep127F);
  EXPECT_EQ(reference::unit_in_last_place(DataType::kFp16, 0), 0x1p-24);
  EXPECT_EQ(reference::unit_in_last_place(DataType::kBf16, -1.9), 0x1p-7);
}

TYPED_TEST(Float16, EveryCodeWidensExactly) {
  for (int code = 0; code < 0x10000; ++code) {
    const float actual = TypeParam{static_cast<std::uint16_t>(code)}.to_float();
    const float expected = this->value_of(code);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual) : actual == expected) << code;
    ASSERT_EQ(std::signbit(actual), code >= 0x8000) << code;
  }
}

TYPED_TEST(Float16, EveryValueNarrowsToItsOwnCode) {
  for (int code = 0; code <= this->kInfinityCode; ++code) {
    ASSERT_TRUE(this->rounds_to(this->value_of(code), code));
  }
}

// The last boundary, between the largest value and infinity, is like the others.
TYPED_TEST(Float16, EveryBoundaryRoundsToNearestEven) {
  for (int code = 0; code < this->kInfinityCode; ++code) {
    const float below = this->value_of(code);
    const auto middle =
        static_cast<float>(below + reference::unit_in_last_place(TypeParam::kType, below) / 2);
    ASSERT_TRUE(this->rounds_to(std::nextafter(below, kInfinity), code));
    ASSERT_TRUE(this->rounds_to(std::nextafter(middle, 0.F), code));
    ASSERT_TRUE(this->rounds_to(middle, code + code % 2));
    ASSERT_TRUE(this->rounds_to(std::nextafter(middle, kInfinity), code + 1));
    ASSERT_TRUE(this->rounds_to(std::nextafter(this->value_of(code + 1), 0.F), code + 1));
  }
}

TYPED_TEST(Float16, NanStaysNanWhateverItsPayload) {
  for (std::uint32_t bit = 1; bit <= 0x400000; bit *= 2) {
    for (const std::uint32_t payload : {bit, 2 * bit - 1, 0x800000 - bit}) {
      for (const std::uint32_t top : {0x7f800000U, 0xff800000U}) {
        const TypeParam narrowed = TypeParam::from_float(bit_cast<float>(top | payload));
        ASSERT_TRUE(std::isnan(this->value_of(narrowed.bits))) << (top | payload);
      }
    }
  }
}

TEST(PackPair, PutsTheFirstValueInTheLowHalf) {
  EXPECT_EQ(pack_pair<Fp16>(1, -2), 0xc0003c00U);
  EXPECT_EQ(pack_pair<Bf16>(1, -2), 0xc0003f80U);
}

}  // namespace
}  // namespace kiln

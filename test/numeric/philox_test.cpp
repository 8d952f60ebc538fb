// Philox against the known answers that Random123 publishes (tests/kat_vectors).
#include "kiln/numeric/philox.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>

namespace kiln {
namespace {

using testing::ElementsAre;

constexpr Words<4> kZeros{};
constexpr Words<4> kOnes{~0U, ~0U, ~0U, ~0U};
constexpr Words<4> kPi{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
constexpr std::uint64_t kPiKey = 0x299f31d0a4093822;  // The first word is the low one.

TEST(Philox, SevenRoundsGiveTheKnownAnswers) {
  EXPECT_THAT(philox<7>(kZeros, 0).data,
              ElementsAre(0x5f6fb709, 0x0d893f64, 0x4f121f81, 0x4f730a48));
  EXPECT_THAT(philox<7>(kOnes, UINT64_MAX).data,
              ElementsAre(0x5207ddc2, 0x45165e59, 0x4d8ee751, 0x8c52f662));
  EXPECT_THAT(philox<7>(kPi, kPiKey).data,
              ElementsAre(0x4dfccaba, 0x190a87f0, 0xc47362ba, 0xb6b5242a));
}

TEST(Philox, TenRoundsGiveTheKnownAnswers) {
  EXPECT_THAT(philox<10>(kZeros, 0).data,
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox<10>(kOnes, UINT64_MAX).data,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox<10>(kPi, kPiKey).data,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

}  // namespace
}  // namespace kiln

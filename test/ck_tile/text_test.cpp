// The text forms of masks, biases and scales, and the area of a mask.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <sstream>
#include <stdexcept>
#include <string>

#include "bias.hpp"
#include "mask.hpp"
#include "quant.hpp"

namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string printed(const auto& info) { return (std::ostringstream() << info).str(); }

template <class Visible>
std::size_t count_pairs(int queries, int keys, const Visible& visible) {
  std::size_t count = 0;
  for (int i = 0; i < queries; ++i) {
    for (int j = 0; j < keys; ++j) count += visible(i, j) ? 1 : 0;
  }
  return count;
}

TEST(MaskText, DecodesAndPrintsEveryForm) {
  using enum mask_enum;
  const struct {
    const char* text;
    mask_enum type;
    int left, right, y, x;
    const char* prints;
  } cases[] = {
      {"0", no_mask, -1, -1, 10, 30, "n"},
      {"1", mask_top_left, -1, 0, 10, 1, "t(-1:0)"},
      {"t", mask_top_left, -1, 0, 10, 1, "t(-1:0)"},
      {"2", mask_bottom_right, -1, 0, 10, 21, "b(-1:0)"},
      {"b", mask_bottom_right, -1, 0, 10, 21, "b(-1:0)"},
      {"t:4,35", mask_top_left, 4, 35, 5, 36, "t(4:35)"},
      {"b:4,35", mask_bottom_right, 4, 35, -15, 56, "b(4:35)"},
      {"b:7,-1", mask_bottom_right, 7, -1, -12, 30, "b(7:-1)"},
      {"t:4,0,2", mask_top_left, 4, 0, 5, 1, "t(4:0:2)"},
      {"xt:8", mask_top_left, 4, 3, 5, 4, "t(4:3)"},
      {"xb:5", mask_bottom_right, 2, 2, -17, 23, "b(2:2)"},
      {"xb:-1", mask_bottom_right, -1, 0, 10, 21, "b(-1:0)"},
      {"xt:0", mask_top_left, -1, 0, 10, 1, "t(-1:0)"},
      {"g:3,6", window_generic, 2, 5, 3, 6, "g(3:6)"},
  };
  for (const auto& expected : cases) {
    SCOPED_TRACE(expected.text);
    const mask_info mask = mask_info::decode(expected.text, 10, 30);
    EXPECT_EQ(mask.type, expected.type);
    EXPECT_THAT(
        (std::array{mask.seqlen_q, mask.seqlen_k, mask.left, mask.right, mask.y, mask.x}),
        testing::ElementsAre(10, 30, expected.left, expected.right, expected.y, expected.x));
    EXPECT_EQ(printed(mask), expected.prints);
  }
}

TEST(MaskText, QuotesBadText) {
  for (const std::string text :
       {"",          "3",        "causal",  "t:",     "t:1",       "t:1,",           "t:1,x",
        "t:1,2,3,4", "t:1,2,-3", "b:1.5,2", "b: 1,2", "b:1,2junk", "b:2147483648,0", "xt",
        "xt:1,2",    "g:4",      "g:0,4",   "g:4,-1", "0:1,2",     "q:1,2"}) {
    EXPECT_THAT([&] { mask_info::decode(text, 8, 8); },
                ThrowsMessage<std::invalid_argument>(HasSubstr('"' + text + '"')));
  }
}

void expect_window_areas(int queries, int keys, char alignment) {
  const int offset = alignment == 'b' ? keys - queries : 0;
  for (const int left : {-1, 0, 1, 5, 40}) {
    for (const int right : {-1, 0, 2, 40}) {
      for (const int sink : {0, 3}) {
        const std::string text =
            (std::ostringstream() << alignment << ':' << left << ',' << right << ',' << sink).str();
        const auto visible = [&](int i, int j) {
          return (left < 0 || j >= i + offset - left || j < sink) &&
                 (right < 0 || j <= i + offset + right);
        };
        EXPECT_EQ(mask_info::decode(text, queries, keys).get_unmaskarea(),
                  count_pairs(queries, keys, visible))
            << text;
      }
    }
  }
}

TEST(MaskArea, MatchesBruteForce) {
  for (const int queries : {0, 1, 7, 19}) {
    for (const int keys : {0, 1, 7, 23}) {
      SCOPED_TRACE(testing::Message() << queries << " by " << keys);
      expect_window_areas(queries, keys, 't');
      expect_window_areas(queries, keys, 'b');
      EXPECT_EQ(mask_info::decode("0", queries, keys).get_unmaskarea(),
                static_cast<std::size_t>(queries) * keys);
      EXPECT_EQ(mask_info::decode("g:3,5", queries, keys).get_unmaskarea(),
                count_pairs(queries, keys, [](int i, int j) { return i - 3 < j && j < i + 5; }));
    }
  }
}

TEST(MaskArea, DoesNotOverflow) {
  constexpr int kLength = 1 << 17;
  constexpr std::size_t kSquare = std::size_t{kLength} * kLength;
  EXPECT_EQ(mask_info::decode("t", kLength, kLength).get_unmaskarea(), (kSquare + kLength) / 2);
  EXPECT_EQ(mask_info::decode("b:2147483647,2147483647", kLength, kLength).get_unmaskarea(),
            kSquare);
}

TEST(BiasText, DecodesAndPrintsEveryForm) {
  using enum bias_enum;
  const struct {
    const char* text;
    bias_enum type;
    int rank;
    const char* prints;
  } cases[] = {
      {"n", no_bias, 0, "n"},
      {"0", no_bias, 0, "n"},
      {"e", elementwise_bias, 0, "e"},
      {"1", elementwise_bias, 0, "e"},
      {"e:1", elementwise_bias, 1, "e[1]"},
      {"elementwise:2", elementwise_bias, 2, "e[2]"},
      {"a", alibi, 0, "alibi"},
      {"2", alibi, 0, "alibi"},
      {"alibi:1", alibi, 1, "alibi[1]"},
  };
  for (const auto& expected : cases) {
    SCOPED_TRACE(expected.text);
    const bias_info bias = bias_info::decode(expected.text);
    EXPECT_EQ(bias.type, expected.type);
    EXPECT_EQ(bias.rank_info, expected.rank);
    EXPECT_EQ(printed(bias), expected.prints);
  }
}

TEST(BiasText, QuotesBadText) {
  for (const std::string text : {"", "3", "x", "e:", "e:3", "e:-1", "e:one", "a:2", "n:1"}) {
    EXPECT_THAT([&] { bias_info::decode(text); },
                ThrowsMessage<std::invalid_argument>(HasSubstr('"' + text + '"')));
  }
}

TEST(QuantText, DecodesAndPrintsEveryForm) {
  for (const char* text : {"n", "0"}) {
    EXPECT_EQ(quant_scale_info::decode(text).type, quant_scale_enum::no_scale);
    EXPECT_EQ(printed(quant_scale_info::decode(text)), "n");
  }
  for (const char* text : {"pt", "1"}) {
    EXPECT_EQ(quant_scale_info::decode(text).type, quant_scale_enum::pertensor);
    EXPECT_EQ(printed(quant_scale_info::decode(text)), "pt");
  }
  EXPECT_THROW(quant_scale_info::decode("tensor"), std::invalid_argument);
}

}  // namespace

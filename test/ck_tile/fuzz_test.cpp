// Seeded damage to mask texts and to the forward example's flags. Each is read rightly, or refused
// by name.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "forward/options.hpp"
#include "support/random.hpp"

namespace kiln::test {
namespace {

std::string damaged(std::string text, Random& random) {
  for (int edits = random.between(0, 2); edits > 0; --edits) {
    text.replace(random.between(0, static_cast<int>(text.size())), random.between(0, 2),
                 random.pick({"", ",", ":", "-", "-1", "0", "1", "3", "16", "2147483647",
                              "-2147483648", "4294967297", " ", "t", ".", "e9", "nan", "\xff"}));
  }
  return text;
}

std::size_t visible_pairs(const mask_info& mask) {
  const int offset = mask.type == mask_enum::mask_bottom_right ? mask.seqlen_k - mask.seqlen_q : 0;
  std::size_t pairs = 0;
  for (std::int64_t i = 0; i < mask.seqlen_q; ++i) {
    for (std::int64_t j = 0; j < mask.seqlen_k; ++j) {
      const bool after_left = mask.left < 0 || j >= i + offset - mask.left || j < mask.sink;
      pairs += after_left && (mask.right < 0 || j <= i + offset + mask.right) ? 1 : 0;
    }
  }
  return pairs;
}

TEST(FuzzedText, AMaskHasItsDefinitionsAreaOrIsQuoted) {
  Random random(0);
  int read = 0;
  for (int round = 0; round < 20000; ++round) {
    const std::string text =
        damaged(random.pick({"0", "t", "2", "t:3,0", "b:-1,2", "b:2,1,3", "xt:4", "xb:5", "g:2,3"}),
                random);
    try {
      const auto mask = mask_info::decode(text, random.between(0, 9), random.between(0, 9));
      ASSERT_EQ(mask.get_unmaskarea(), visible_pairs(mask)) << text;
      ++read;
    } catch (const std::invalid_argument& error) {
      ASSERT_THAT(error.what(), testing::StartsWith('"' + text + "\" is not a mask"));
    }
  }
  EXPECT_THAT(read, testing::AllOf(testing::Gt(5000), testing::Lt(15000)));
}

std::vector<std::string> draw_flags(Random& random) {
  std::vector<std::string> words{"-b=3", random.pick({"-mode=0", "-mode=1"})};
  const auto flags = example::forward_flags();
  for (int count = random.between(1, 4); count > 0; --count) {
    const example::Flag& flag = flags[random.bits() % flags.size()];
    const std::string_view start = random.pick<std::string_view>({flag.default_value, "1", "32"});
    if (flag.name != "b") {  // A valid one may take a second to read.
      words.push_back('-' + std::string(flag.name) + '=' + damaged(std::string(start), random));
    }
  }
  return words;
}

void expect_consistent(const example::ForwardOptions& options) {
  const example::AttentionShape& shape = options.shape;
  EXPECT_EQ(shape.num_heads_q % shape.num_heads_kv, 0);
  EXPECT_GT(shape.head_dim_v, 0);
  for (const example::Side& side : {shape.queries, shape.keys}) {
    EXPECT_THAT(side.lengths, testing::AllOf(testing::SizeIs(3), testing::Each(testing::Ge(0))));
    EXPECT_THAT(side.lengths, testing::Pointwise(testing::Le(), side.capacities));
  }
  EXPECT_LE(options.cache.new_keys, shape.keys.capacities.front());
  EXPECT_LE(options.cache.rotary_dim, shape.head_dim_qk);
  EXPECT_LT(options.dropout.probability, 1);
}

TEST(FuzzedText, ForwardsFlagsGiveAConsistentCallOrOneIsNamed) {
  Random random(0);
  int read = 0;
  testing::internal::CaptureStderr();  // Of flags that are ignored.
  for (int round = 0; round < 5000 && !HasFailure(); ++round) {
    const std::vector<std::string> words = draw_flags(random);
    SCOPED_TRACE(testing::PrintToString(words));
    try {
      const example::CommandLine line(example::forward_flags(),
                                      std::vector<std::string_view>(words.begin(), words.end()));
      example::Random lengths = example::read_random(line);
      expect_consistent(example::read_forward_options(line, lengths));
      ++read;
    } catch (const std::exception& error) {
      EXPECT_THAT(std::string(error.what()).substr(0, 20), testing::ContainsRegex("^-[a-z_]+="));
    }
  }
  testing::internal::GetCapturedStderr();
  EXPECT_THAT(read, testing::AllOf(testing::Gt(500), testing::Lt(4500)));
}

}  // namespace
}  // namespace kiln::test

// kiln_sweep's flags and fields are obeyed, or refused by name.
#include "sweep/options.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "support/attention_case.hpp"

namespace kiln::test {
namespace {

using Words = std::vector<std::string>;

auto refuses(const std::string& word) {
  return testing::ThrowsMessage<std::invalid_argument>(
      testing::StartsWith(word.substr(0, word.find('=')) + ": "));
}

TEST(SweepOptions, FlagsAreRead) {
  const SweepOptions options = parse_options(
      Words{"--seed=5", "--count=7", "--max-length=9", "--seconds=1.5", "--max-failures=2"});
  EXPECT_EQ(options.seed, 5U);
  EXPECT_EQ(options.count, 7);
  EXPECT_EQ(options.max_length, 9);
  EXPECT_EQ(options.seconds, 1.5);
  EXPECT_EQ(options.max_failures, 2);
}

TEST(SweepOptions, WrongFlagsAreNamed) {
  for (const std::string word :
       {"--count=0", "--count=many", "--count", "--seed=-1", "--seconds=nan", "--target=gfx1",
        "--max-length=2000000000", "--instance", "--colour=red"}) {
    EXPECT_THAT([&] { parse_options(Words{word}); }, refuses(word));
  }
  EXPECT_THAT([] { parse_options(Words{"--seed=1", "attention"}); }, refuses("--seed"));
}

TEST(SweepOptions, WrongFieldsAreNamed) {
  for (const std::string word : {"dtype=fp64", "batch=1.5", "batch=99999999999", "batch", "lse=2",
                                 "keys.lengths=1,,2", "keys.lengths=", "q.colour=red"}) {
    EXPECT_THAT([&] { parse_record<AttentionCase>(Words{word}); }, refuses(word));
  }
}

}  // namespace
}  // namespace kiln::test

// The generator draws valid calls, repeats itself, and leaves no option out.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "sweep/draw_attention.hpp"

namespace kiln::test {
namespace {

std::vector<AttentionCase> draw_cases(std::uint64_t seed, int max_length) {
  std::vector<AttentionCase> cases;
  for (int index = 0; index < 2000; ++index) {
    Random random(seed, index);
    cases.push_back(AttentionOperation::draw(random, max_length));
  }
  return cases;
}

TEST(Draw, CasesAreValidAndWithinTheLimit) {
  for (const int max_length : {1, 300, 4000}) {
    for (const AttentionCase& c : draw_cases(1, max_length)) {
      ASSERT_EQ(flaw_of(c), "") << print_record(c);
      ASSERT_LE(std::ranges::max(c.queries.lengths), max_length);
      ASSERT_LE(std::ranges::max(c.keys.lengths), max_length);
    }
  }
}

TEST(Draw, NearlyEveryCallAimedAtAnInstanceReachesIt) {
  int calls = 0;
  int reached = 0;
  for (const Target target : targets()) {
    const ScopedOptions scope({.target = target});
    for (int index = 0; index < 150; ++index) {
      Random random(5, index);
      const ForwardInstance* aim = AttentionOperation::aim(random, target, "");
      if (aim == nullptr) continue;
      const AttentionCall call(AttentionOperation::draw(random, 40, aim));
      ++calls;
      reached += std::ranges::count(call.servers(), aim) != 0;
    }
  }
  EXPECT_GT(reached, calls * 3 / 4);
}

TEST(Draw, TheSeedDecidesTheCases) {
  const std::vector<std::string> words = words_of(draw_cases(1, 300).back());
  EXPECT_EQ(words_of(draw_cases(1, 300).back()), words);
  EXPECT_NE(words_of(draw_cases(2, 300).back()), words);
}

TEST(Draw, EveryCaseSurvivesPrintingAndParsing) {
  for (const AttentionCase& c : draw_cases(3, 300)) {
    ASSERT_EQ(words_of(parse_record<AttentionCase>(words_of(c))), words_of(c));
  }
}

TEST(Draw, EveryFieldVariesThatMay) {
  const std::vector<std::string> defaults = words_of(AttentionCase{});
  std::set<std::string> constant(defaults.begin(), defaults.end());
  for (const AttentionCase& c : draw_cases(4, 300)) {
    const std::vector<std::string> words = words_of(c);
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (words[i] != defaults[i]) constant.erase(defaults[i]);
    }
  }
  std::erase_if(constant, [](const std::string& word) {
    const bool of_output =
        word.starts_with("o.") || word.starts_with("lse.") || word.starts_with("dropout.store.");
    for (const char* field :
         {"cache.", "kv_dtype", "latent", "num_splits", "partials", "batch_i"}) {
      if (word.starts_with(field)) return true;  // No kernel takes these yet.
    }
    return (of_output && word.ends_with(".step=forward")) || word == "lse.row.gap=0";
  });
  EXPECT_THAT(constant, testing::IsEmpty());
}

}  // namespace
}  // namespace kiln::test

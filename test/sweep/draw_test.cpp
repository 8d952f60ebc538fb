// The generator draws valid calls, repeats itself, and leaves no option out.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "sweep/draw_attention.hpp"
#include "sweep/draw_serving.hpp"

namespace kiln::test {
namespace {

template <class Operation = AttentionOperation>
auto draw_cases(std::uint64_t seed, int max_length) {
  const ScopedOptions scope({.target = targets().front()});
  std::vector<typename Operation::Case> cases;
  for (int index = 0; index < 2000; ++index) {
    Random random(seed, index);
    cases.push_back(Operation::draw(random, max_length));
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

TEST(Draw, ACallForADecodeInstanceIsNoWiderThanIt) {
  for (const ForwardInstance& aim : attention_forward_instances()) {
    for (int index = 0; aim.config.decode && index < 200; ++index) {
      Random random(7, index);
      const AttentionCase c = AttentionOperation::draw(random, 40, &aim);
      ASSERT_LE(c.head_dim_qk, aim.config.head_dim_qk) << aim.name << print_record(c);
      ASSERT_LE(c.head_dim_v, aim.config.head_dim_v) << aim.name << print_record(c);
    }
  }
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

// The fields that keep their default in every case.
template <class Case>
std::set<std::string> constant_words(const std::vector<Case>& cases) {
  const std::vector<std::string> defaults = words_of(Case{});
  std::set<std::string> constant(defaults.begin(), defaults.end());
  for (const Case& c : cases) {
    const std::vector<std::string> words = words_of(c);
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (words[i] != defaults[i]) constant.erase(defaults[i]);
    }
  }
  return constant;
}

TEST(Draw, EveryFieldVariesThatMay) {
  std::set<std::string> constant = constant_words(draw_cases(4, 300));
  std::erase_if(constant, [](const std::string& word) {
    const bool of_output = word.starts_with("o.") || word.starts_with("lse.") ||
                           word.starts_with("dropout.store.") || word.starts_with("partials.");
    return (of_output && word.ends_with(".step=forward")) || word == "lse.row.gap=0";
  });
  EXPECT_THAT(constant, testing::IsEmpty());
}

template <class Operation>
void expect_valid_and_varied() {
  const auto cases = draw_cases<Operation>(6, 300);
  for (const auto& c : cases) ASSERT_EQ(flaw_of(c), "") << print_record(c);
  EXPECT_THAT(constant_words(cases),
              testing::Each(testing::AnyOf(testing::EndsWith(".step=forward"), "cache.appended=0",
                                           "cache.no_starts=off")));
}

TEST(Draw, AppendAndMergeAreValidAndVaryToo) {
  expect_valid_and_varied<AppendOperation>();
  expect_valid_and_varied<MergeOperation>();
}

}  // namespace
}  // namespace kiln::test

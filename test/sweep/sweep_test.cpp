// The sweep from end to end, on an operation with a planted fault.
#include "sweep/sweep.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "sweep/draw_attention.hpp"

namespace kiln::test {
namespace {

using testing::HasSubstr;

struct Instance {
  const char* name;
};

constexpr Instance kSound{"sound"};
constexpr Instance kFaulty{"faulty"};

struct FaultyOperation : AttentionOperation {
  struct Call {
    explicit Call(const Case& c) : trips(c.lse && c.head_ratio > 1) {}

    static std::vector<const Instance*> servers() { return {&kSound, &kFaulty}; }

    Verdict run(const Instance* instance) const {
      return {.failure = trips && instance == &kFaulty ? "planted" : ""};
    }

    bool trips;
  };
};

struct Outcome {
  bool passed;
  std::string text;
};

Outcome sweep_faulty(const SweepOptions& options) {
  std::ostringstream out;
  Sweep sweep(options, out);
  for (int index = 0; index < options.count && !sweep.should_stop(); ++index) {
    sweep.draw_and_run<FaultyOperation>(index, Target::kSm80);
  }
  return {sweep.finish(), out.str()};
}

TEST(Sweep, FindsAFaultAndShrinksItToACommandThatReplaysIt) {
  const Outcome outcome = sweep_faulty({.max_failures = 1});
  EXPECT_FALSE(outcome.passed);
  EXPECT_THAT(outcome.text, HasSubstr(", 1 failed"));
  const std::string fields = "head_ratio=2 lse=on";
  EXPECT_THAT(
      outcome.text,
      HasSubstr("SHRUNK: planted\n  kiln_sweep --target=sm_80 --instance=faulty attention " +
                fields + "\n"));

  std::istringstream line(fields);
  const std::vector<std::string> words{std::istream_iterator<std::string>(line), {}};
  std::ostringstream out;
  EXPECT_EQ(Sweep({}, out).run<FaultyOperation>(parse_record<AttentionCase>(words), Target::kSm80),
            "faulty");
}

TEST(Sweep, RunsOnlyTheChosenInstance) {
  const Outcome outcome = sweep_faulty({.instance = "sound"});
  EXPECT_TRUE(outcome.passed);
  EXPECT_THAT(outcome.text, HasSubstr("100 calls, 0 failed"));
  EXPECT_THAT(outcome.text, testing::Not(HasSubstr("faulty")));
}

TEST(Sweep, DoesNotPassWithoutARun) {
  EXPECT_FALSE(sweep_faulty({.instance = "absent"}).passed);
  EXPECT_FALSE(sweep_faulty({.seconds = 1e-12, .instance = "sound"}).passed);
}

}  // namespace
}  // namespace kiln::test
